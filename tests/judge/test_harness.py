"""big-ann's rule for recall, and the names of its result files."""

from pathlib import Path

import numpy as np
import pytest

from nearproof.data.truth import TruthFile, tie_ends
from nearproof.neighbours.judge import harness

TRUTH = np.array([[10, 11, 12, 13, 14]])


def hits(ids, truth, distances, k):
    return harness.hits(ids, TruthFile(None, truth, None, ties=tie_ends(distances, k)).counted, k)


@pytest.mark.parametrize(
    ("ids", "distances", "expected"),
    [
        ([11, 10], [1, 2, 3, 4, 5], 2),
        ([10, 12], [1, 2, 3, 4, 5], 1),
        ([13, 12], [1, 2, 2, 2, 5], 2),  # two ties may even take the place of the nearest
        ([14, 12], [1, 2, 2, 3, 2], 1),  # the run of ties has ended
        ([12, 13], [1, 0.5, 0.5000005, 0.500002, 0], 1),  # the margin is absolute
        ([12, 10], [1, 1e7, 1e7 + 1, 2e7, 3e7], 1),
        ([10, 10], [1, 2, 3, 4, 5], 1),
        ([-1, -1], [1, 2, 3, 4, 5], 0),
        ([99, 98, 10, 11], [1, 2, 3, 4, 5], 0),  # only k columns count
    ],
)
def test_hits_are_distinct_ids_among_the_first_k_and_their_ties(ids, distances, expected):
    assert hits(np.array([ids]), TRUTH, np.float32([distances]), 2) == [expected]


def test_each_query_has_its_own_ties():
    truth, distances = np.array([[0, 1, 2]] * 3), np.float32([[1, 1, 1], [1, 1, 2], [1, 2, 2]])
    assert hits(np.array([[2], [2], [1]]), truth, distances, 1).tolist() == [1, 0, 0]


def test_a_truth_of_k_columns_credits_no_tie():
    assert hits(np.array([[12, 10]]), TRUTH[:, :2], np.float32([[1, 1]]), 2) == [1]


def test_padding_is_one_hit_only_where_the_truth_is_short():
    truth, distances = np.array([[7, -1, -1, -1], [7, 8, 9, 6]]), np.float32([[1, 2, 3, 4]] * 2)
    assert hits(np.array([[7, -1, -1]] * 2), truth, distances, 3).tolist() == [2, 1]


def test_a_file_is_named_after_its_arguments_and_no_two_alike():
    path = harness.result_path(Path("r"), 10, "../a b", 3, {"R": 64}, {"ef": 1.5, "by": "a/b"})
    assert path == Path("r/10/_._a_b/3_R_64_by_a_b_ef_1_5.hdf5")
    first, second = (harness.result_path(Path(), 10, "a", n, n, "é" * 99) for n in (1, 2))
    assert first != second and len(first.name) < 160

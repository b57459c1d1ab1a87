import math

import numpy as np
import pytest

from nearproof import Index
from nearproof.errors import InputError
from tests.index.reference import clustered, scores


def as_matrix(found, rows):
    """Each query's distances to the rows that it found, and infinity for the others."""
    limits, distances, ids = found
    assert (limits[0], limits[-1]) == (0, len(ids))
    matrix = np.full((len(limits) - 1, rows), np.inf)
    matrix[np.repeat(np.arange(len(matrix)), np.diff(limits)), ids] = distances
    assert np.isfinite(matrix).sum() == len(ids), "an id is repeated"
    assert all((np.diff(own) >= 0).all() for own in np.split(distances, limits[1:-1]))
    return matrix


@pytest.mark.parametrize("share", [0.0005, 0.02, 0.4])
def test_it_finds_the_rows_within_the_radius_and_no_others(index, base, queries, share):
    queries = queries[: round(10 / share**0.5)]
    true = scores(base, queries, index.metric) + (index.metric == "ip")
    radius = np.quantile(true, share)
    for effort, promised in [(None, 0.995), (index.effort_for(0.9), 0.9), (math.inf, 1)]:
        found = as_matrix(index.range_search(queries, radius, effort), len(base))
        is_found = np.isfinite(found)
        np.testing.assert_allclose(found[is_found], true[is_found], atol=1e-4)
        assert (found[is_found] < radius).all()
        assert is_found[true < radius - 1e-4].mean() >= promised


def test_the_radius_itself_is_out_of_range_as_in_faiss():
    index = Index(1)
    index.add([[3], [1], [2], [0]], ids=[30, 10, 20, 0])
    limits, distances, ids = index.range_search([[0], [9], [3]], 2)
    assert limits.tolist() == [0, 2, 2, 4]
    assert (distances.tolist(), ids.tolist()) == ([0, 1, 0, 1], [0, 10, 30, 20])
    assert index.range_search([0], 2 + 1e-12)[2].tolist() == [0, 10, 20]
    assert index.range_search([0], 0)[0].tolist() == [0, 0]
    assert index.range_search(np.empty((0, 1)), 1)[0].tolist() == [0]
    index.remove([0, 10, 20, 30])
    assert index.range_search([0], math.inf)[0].tolist() == [0, 0]


def test_a_query_may_have_more_answers_than_the_largest_k():
    index = Index(1, recall=0.3)
    index.add(np.arange(101_000, dtype=np.float32)[:, None])
    assert index.range_search([0], 100_500, math.inf)[2].tolist() == list(range(100_500))


def test_it_takes_filters():
    base, index = clustered(2000, 16), Index(16)
    index.add(base, tags=[[row % 2] for row in range(2000)])
    found = index.range_search(base[:2], math.inf, tags=[[1], [0]], allowed=range(600))
    is_found = np.isfinite(as_matrix(found, 2000))
    assert [np.flatnonzero(own).tolist() for own in is_found] == [
        list(range(first, 600, 2)) for first in (1, 0)
    ]


def test_bad_arguments_are_refused(index, queries):
    with pytest.raises(InputError, match="radius must be a number"):
        index.range_search(queries, math.nan)
    with pytest.raises(InputError, match="effort must be"):
        index.range_search(queries, 1, 0)
    with pytest.raises(InputError, match="Row 1 of the queries holds NaN"):
        index.range_search([queries[0], queries[1] * np.nan], 1)

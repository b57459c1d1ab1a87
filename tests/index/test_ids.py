"""Own ids, `remove` and `vectors`. test_model.py tries them in every order."""

import pickle
import warnings
from math import inf

import numpy as np
import pytest

from nearproof import Index
from nearproof.errors import InputError
from nearproof.index import RecallWarning, knn_graph
from tests.index.reference import assert_exact, assert_same, built, clustered, exact_ids, recall


def test_default_ids_go_on_from_the_highest_that_there_ever_was():
    index = Index(2)
    index.add([0, 0])
    index.add([[1, 0], [2, 0]], [70, 5])
    index.remove(70)
    index = pickle.loads(pickle.dumps(index))
    index.add([3, 0])
    assert index.search([3, 0], 4)[1].tolist() == [71, 5, 0, -1]
    assert [each in index for each in (5, np.uint8(0), 70, -1, 2**70, "5")] == [1, 1, 0, 0, 0, 0]
    assert index.vectors(71).tolist() == [3, 0]
    assert index.vectors([]).shape == (0, 2)


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([1, 2], "2 ids for 3 vectors"),
        ([7, 1, 7], "id 7 is given to more than one"),
        ([1, -2, 3], "one is -2"),
        (np.array([1, 2**63, 3], np.uint64), f"one is {2**63}"),
        ([1.0, 2.0, 3.0], "not float64"),
        ([True, 5, 6], "not bool"),
        ({4, 5, 6}, "no order"),
        (np.ma.masked_equal([4, 5, 6], 5), "masked"),
        ([[1, 2, 3]], r"shape \(1, 3\)"),
        (None, "No 3 ids follow"),
    ],
)
def test_bad_ids_are_named_and_change_nothing(ids, message):
    index = Index(1)
    index.add([[1], [2]], [1, 2**63 - 2])
    with pytest.raises(InputError, match=message):
        index.add([[7], [8], [9]], ids)
    assert index.vectors(index.ids).tolist() == [[1], [2]]


def test_ids_may_be_a_dictionarys_keys_or_objects_and_a_set_is_removed():
    index, table = Index(1), {9: [0], 4: [1], 6: [2]}
    index.add(list(table.values()), table.keys())
    assert index.vectors(table.keys()).tolist() == [[0], [1], [2]]
    index.remove({9})
    index.remove(np.array([6], object))
    assert index.ids.tolist() == [4]


@pytest.mark.filterwarnings("error")
def test_codes_alone_keep_their_training_through_being_emptied():
    base, queries = clustered(3000, 32), clustered(100, 32, seed=1)
    index = built(base, originals=False, recall=0.5)
    before, order = index.search(queries, 10, 3), np.argsort(base[:, base.std(0).argmax()])
    index.remove(order[:2000])
    kept = np.sort(order[2000:])
    with warnings.catch_warnings(action="ignore", category=RecallWarning):
        ids = index.search(queries, 10, index.effort_for(0.5))[1]
    assert recall(base[kept], queries, np.searchsorted(kept, ids)) >= 0.5
    index.remove(kept)
    index.add(base[0], 0)
    index.add(base[1:], np.arange(1, 3000))
    assert_same(index.search(queries, 10, 3), before)


def test_the_caller_may_reuse_the_ids_that_were_added():
    index, ids = Index(1), np.array([4, 2])
    index.add([[0], [1]], ids)
    ids[:] = 0
    assert index.ids.tolist() == [2, 4]


@pytest.mark.parametrize("originals", [True, False])
def test_equal_rows_come_in_the_order_of_their_ids_as_they_go(originals):
    rng, base = np.random.default_rng(0), clustered(1500, 16)
    base[::3] = base[0]
    ids, index = rng.permutation(1500), Index(16, originals=originals, recall=0.5)
    index.add(base, ids)
    equal = np.sort(ids[::3])
    for gone in (0, 3, 490):
        index.remove(equal[:gone])
        equal = equal[gone:]
        assert index.search(base[0], 7, 5)[1].tolist() == equal[:7].tolist()


def test_vectors_come_back_from_a_frame_with_all_their_digits():
    times = 1.7e15 + np.arange(300.0)[:, None] * [1, 3]
    index = built(times)
    index.add(times[5] + 0.5, 5)
    index.remove(range(100, 200))
    assert (index.vectors([299, 5]) == [times[299], times[5] + 0.5]).all()
    assert index.search(times[250], 2)[1].tolist() == [250, 249]


def test_nanosecond_timestamps_come_back_whole():
    times = 1_700_000_000_000_000_003 + 7 * np.arange(50)[:, None]
    assert (built(times).vectors(range(50)).astype(np.int64) == times).all()


def test_an_index_without_originals_has_no_vectors_to_give():
    with pytest.raises(InputError, match="vectors needs the original vectors"):
        built(clustered(50, 8), originals=False).vectors(0)


@pytest.mark.filterwarnings("ignore::nearproof.index.RecallWarning")
def test_rows_are_removed_from_an_index_whose_vectors_stay_in_their_file(tmp_path):
    base, queries = clustered(4000, 72), clustered(100, 72, seed=1)
    np.save(tmp_path / "base.npy", base)
    index = Index(72, originals="auto", recall=0.8, threads=1)
    index.add(np.load(tmp_path / "base.npy", mmap_mode="r"), 10 * np.arange(4000))
    kept, gone = np.split(np.random.default_rng(0).permutation(4000), [500])
    index.remove(10 * gone)
    index.save(tmp_path)
    kept.sort()
    for each in (index, Index.load(tmp_path, mmap=True), Index.load(tmp_path, base)):
        assert (each.vectors(10 * kept) == base[kept]).all()
        distances, ids = each.search(queries, 5, inf)
        assert_exact(base[kept], queries, (distances, np.searchsorted(10 * kept, ids)))
    ids = index.search(queries, 10, index.effort_for(0.8))[1]
    assert recall(base[kept], queries, np.searchsorted(10 * kept, ids)) >= 0.8


def test_the_graph_has_the_rows_in_the_order_of_their_ids():
    rng = np.random.default_rng(0)
    base, ids, index = rng.integers(5, size=(300, 3)), 3 * rng.permutation(300), Index(3)
    index.add(base, ids)
    index.remove(ids[:50])
    distances, rows = knn_graph(index.vectors(index.ids), 6, recall=1)
    assert_same(index.knn_graph(6, 1), (distances, index.ids[rows]))


def test_a_removed_row_leaves_no_trace_in_a_saved_file(tmp_path):
    base = clustered(1300, 16)
    index = built(base)
    index.remove([7, 1299])
    index.save(tmp_path)
    saved = (tmp_path / "index.nearproof").read_bytes()
    assert [base[row].tobytes() in saved for row in (7, 8, 1299)] == [False, True, False]
    assert (Index.load(tmp_path).search(base[8:20], 1)[1] == exact_ids(base, base[8:20], 1)).all()

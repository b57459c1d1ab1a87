"""What a user of faiss or scikit-learn reaches for first."""

import copy
import pickle
from math import inf

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from nearproof import Index
from nearproof.errors import InputError
from tests.index.reference import assert_exact, assert_same, built, clustered, recall, unit


def pickled(index):
    return pickle.loads(pickle.dumps(index))


@pytest.mark.parametrize("form", ["array", "file", "later add"])
def test_the_cosine_ignores_lengths(form, tmp_path):
    rng = np.random.default_rng(0)
    rows = (clustered(3100, 80) * rng.lognormal(0, 2, (3100, 1))).astype(np.float32)
    base, queries = np.split(rows, [3000])
    np.save(tmp_path / "base.npy", base)
    mapped = np.load(tmp_path / "base.npy", mmap_mode="r")
    parts = {"array": [base], "file": [mapped], "later add": np.split(base, [2500])}[form]
    built(*parts, metric="cosine", originals="auto", recall=0.8).save(tmp_path)
    index, true = Index.load(tmp_path, mapped), cdist(queries, base, "cosine")
    for effort, least in [(None, 0.8), (inf, 1)]:
        distances, ids = index.search(queries, 10, effort)
        assert recall(unit(base), unit(queries), ids, "ip") >= least
        np.testing.assert_allclose(distances, np.take_along_axis(true, ids, 1), atol=1e-6)


def test_a_vector_of_zeros_has_the_cosine_0_with_any_other():
    index = built(np.array([[0, 0], [3, 0], [-1, 0]]), metric="cosine")
    distances, ids = index.search([[5, 0], [0, 0]], 3)
    assert (distances.tolist(), ids.tolist()) == ([[0, 1, 2], [1, 1, 1]], [[1, 0, 2], [0, 1, 2]])


@pytest.mark.filterwarnings("ignore::nearproof.index.RecallWarning")
@pytest.mark.parametrize("metric", ["ip", "cosine"])
@pytest.mark.parametrize(("dtype", "originals"), [("f4", True), ("f2", True), ("f4", False)])
def test_unit_vectors_are_never_nearer_than_0(metric, dtype, originals):
    base = unit(clustered(1500, 80)).astype(dtype)
    index = built(base, metric=metric, originals=originals, recall=0.8)
    for effort in (1, None, inf):
        assert index.search(base, 2, effort)[0].min() == 0


def test_a_longer_row_that_is_added_later_may_be_nearer_than_0():
    base = unit(clustered(1500, 80))
    distances, ids = built(base, 3 * base[:1], metric="ip").search(base[0], 1)
    assert (ids[0], distances[0]) == (1500, pytest.approx(-2))


def test_a_single_query_gets_one_row_of_answers(index, queries):
    distances, ids = index.search(queries[:1], 5)
    assert_same(index.search(queries[0].tolist(), 5), (distances[0], ids[0]))
    assert index.search(queries[0], 5)[1].shape == (5,)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickled])
def test_a_copy_answers_alike_and_grows_by_itself(duplicate):
    rows, queries = clustered(1700, 80), clustered(50, 80, seed=1)
    # The second add leaves spare room, which both could write to.
    first = built(rows[:1200], rows[1200:1400], progress=lambda *_: None)
    second = duplicate(first)
    assert_same(second.search(queries, 10, 2), first.search(queries, 10, 2))
    first.add(rows[1400:1550])
    second.add(rows[1550:])
    for index, base in [(first, rows[:1550]), (second, np.delete(rows, range(1400, 1550), 0))]:
        assert_exact(base, queries, index.search(queries, 10, inf))
        assert (index.search(base[1400:], 1)[1][:, 0] == np.arange(1400, 1550)).all()


def test_an_empty_index_is_pickled_with_its_settings():
    index = pickled(Index(4, "cosine", threads=3, kernel="portable"))
    assert (len(index), index.metric, index.threads, index.kernel) == (0, "cosine", 3, "portable")


def test_a_pickle_names_the_file_of_its_vectors_and_does_not_hold_them(tmp_path):
    base, queries = unit(clustered(2000, 256)), clustered(20, 256, seed=1)
    np.save(tmp_path / "base.npy", base)
    mapped = np.load(tmp_path / "base.npy", mmap_mode="r")
    data = pickle.dumps(built(mapped, metric="ip", originals="auto", recall=0.8))
    assert len(data) < base.nbytes / 2
    assert_exact(base, queries, pickle.loads(data).search(queries, 5, inf), "ip")
    (tmp_path / "base.npy").unlink()
    with pytest.raises(InputError, match=r"reads its vectors from .*base\.npy"):
        pickle.loads(data)

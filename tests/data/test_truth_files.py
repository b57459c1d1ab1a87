"""Truth is found beside the vectors, read in every format and checked against them."""

import numpy as np
import pytest

from nearproof.errors import InputError
from tests.data.files import (
    ANN,
    BASE,
    DISTANCES,
    QUERIES,
    TABLE,
    TRUTH,
    big_ann,
    hdf5,
    load,
    npy,
    vecs,
)

pytestmark = pytest.mark.usefixtures("saved_vectors")


def test_a_sisap_file_finds_its_queries_and_gold_unless_that_is_ambiguous(tmp_path):
    hdf5("clip-n=300K.h5", {"emb": BASE})
    hdf5("public-queries-n=10k.h5", {"emb": QUERIES})
    hdf5("private-queries-n=10k.h5", {"emb": QUERIES[::-1]})
    with pytest.raises(InputError, match=r"private-queries-n=10k\.h5, public-.*--queries"):
        load("clip-n=300K.h5", None)
    hdf5("gold-standard-dbsize=300K--public-queries-n=10k.h5", {"knns": TRUTH + 1})
    dataset = load("clip-n=300K.h5", None)
    assert (dataset.label, dataset.size) == ("clip", "300K")
    np.testing.assert_array_equal(dataset.truth.ids, TRUTH)


def test_other_queries_do_not_get_the_datasets_own_truth():
    dataset = load(hdf5("all.hdf5", ANN), npy("other.npy", QUERIES[::-1]))
    np.testing.assert_array_equal(dataset.truth.ids[:, :10], TRUTH[::-1])


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize(
    "write",
    [
        lambda ids: vecs("t.ivecs", np.int32(ids)),
        lambda ids: npy("t.npy", ids[:, :1]),
        lambda ids: big_ann("t.bin", np.int32(ids), np.float32(DISTANCES)),
        lambda ids: hdf5("t.h5", {"knns": ids, "dists": DISTANCES**2}),
        lambda ids: hdf5("t.h5", {"knns": ids, "dists": np.float16(DISTANCES)}),
    ],
    ids=["ivecs", "one column", "big-ann", "squares", "coarse distances"],
)
def test_the_vectors_decide_whether_truth_counts_from_0_or_1(write, first):
    assert 0 < TRUTH[:, 0].min() < TRUTH[:, 0].max() < len(BASE) - 1
    truth = load(truth=write(TRUTH + first), k=1).truth
    width = truth.ids.shape[1]
    np.testing.assert_array_equal(truth.ids, TRUTH[:, :width])
    np.testing.assert_allclose(truth.distances, DISTANCES[:, :width], rtol=1e-6)


@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        (TRUTH[::-1], "not in order of distance"),
        (TRUTH[:30], "30 rows for 40 queries"),
        (TRUTH + 5000, "there are 2,000 vectors"),
        (TRUTH[:, :3], "3 neighbours a query, and k is 5"),
        (TRUTH[:, [0, 0, 1, 2, 3]], "an id twice"),
        (np.argsort(TABLE[:, :1500], axis=1)[:, :10], r"row 1,[5-9]\d\d is nearer"),
        (DISTANCES, "expected the neighbours' integer ids"),
    ],
)
def test_truth_of_other_data_is_refused(ids, cause):
    with pytest.raises(InputError, match=cause):
        load(truth=npy("t.npy", ids))


def test_a_datasets_own_wrong_truth_is_refused_and_exact_replaces_it():
    hdf5("all.hdf5", ANN | {"neighbors": TRUTH[::-1]}, {"distance": "euclidean"})
    with pytest.raises(InputError, match="--truth exact"):
        load("all.hdf5", None)
    np.testing.assert_array_equal(load("all.hdf5", None, "exact").truth.ids[:, :10], TRUTH)


@pytest.mark.parametrize(
    ("name", "arrays"),
    [("query_gt100", 2), ("gt100.fbin", 2), ("bigann-10M", 2), ("GT.1B.ibin", 2), ("gt_1.0", 1)],
)
def test_big_anns_truth_is_read_under_any_name(name, arrays):
    big_ann(name, *[np.int32(TRUTH), np.float32(DISTANCES**2)][:arrays])
    np.testing.assert_array_equal(load(truth=name).truth.ids, TRUTH)

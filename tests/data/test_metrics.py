"""A file's own metric, under each task's."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from nearproof.errors import InputError
from tests.data.files import ANN, BASE, IN_PLACE, QUERIES, TRUTH, hdf5, load, mapped, npy

pytestmark = pytest.mark.usefixtures("saved_vectors")


def test_angular_vectors_are_scaled_for_a_dot_product_task():
    cosine = np.argsort(cdist(QUERIES, BASE, "cosine"), axis=1)[:, :10]
    dataset = load(
        hdf5("a.h5", ANN | {"neighbors": cosine}, {"distance": "angular"}), None, metric="ip"
    )
    np.testing.assert_allclose(np.linalg.norm(mapped(dataset.base), axis=1), 1, rtol=1e-6)
    np.testing.assert_array_equal(dataset.truth.ids, cosine)
    assert "scaled to unit length" in dataset.notes[0]


def test_other_long_vectors_are_ranked_by_their_dot_product_with_a_note():
    dataset = load(hdf5("all.hdf5", ANN, {"distance": "euclidean"}), None, metric="ip")
    np.testing.assert_array_equal(dataset.truth.ids[:, 0], (QUERIES @ BASE.T).argmax(axis=1))
    assert "not of unit length" in dataset.notes[0]
    assert "another metric" in dataset.notes[1]


COSINE = np.argsort(cdist(QUERIES, BASE, "cosine"), axis=1)[:, :10]


@pytest.mark.parametrize(
    "word",
    ["cosine", "Angular ", "normalized", np.bytes_("cosine"), np.array([b"angular"]), ["cosine"]],
    ids=str,
)
def test_cosine_is_understood_however_it_is_stored(word):
    dataset = load(hdf5("a.h5", ANN | {"neighbors": COSINE}, {"distance": word}), None, metric="ip")
    np.testing.assert_array_equal(dataset.truth.ids, COSINE)


def test_a_metric_may_be_a_dataset():
    dataset = load(hdf5("a.h5", ANN | {"neighbors": COSINE, "metric": "cosine"}), None, metric="ip")
    np.testing.assert_array_equal(dataset.truth.ids, COSINE)


@pytest.mark.parametrize("word", ["ip", np.bytes_("dot")], ids=str)
def test_truth_by_dot_product_serves_that_task_and_is_replaced_for_cosine(word):
    by_dot = np.argsort(-QUERIES @ BASE.T, axis=1, kind="stable")[:, :10]
    hdf5("a.h5", ANN | {"neighbors": by_dot}, {"distance": word})
    np.testing.assert_array_equal(load("a.h5", None, metric="ip").truth.ids, by_dot)
    np.testing.assert_array_equal(load("a.h5", None, metric="cosine").truth.ids[:, :10], COSINE)


@pytest.mark.parametrize("form", ["fvecs", "u8bin", "only matrix"])
def test_cosine_is_the_dot_product_of_unit_vectors_for_any_file(form):
    dataset = load(IN_PLACE[form](), metric="cosine")
    assert dataset.metric == "ip"
    for rows in (mapped(dataset.base), dataset.queries):
        np.testing.assert_allclose(np.linalg.norm(rows, axis=1), 1, rtol=1e-6)
    np.testing.assert_array_equal(dataset.truth.ids[:, :10], COSINE)
    expected = np.sort(cdist(QUERIES, BASE, "cosine"), axis=1)[:, :25]
    np.testing.assert_allclose(dataset.truth.distances, expected, atol=1e-6)


def test_cosine_copies_a_file_only_if_some_row_is_not_of_unit_length(tmp_path):
    rows = BASE / np.linalg.norm(BASE, axis=1, keepdims=True)
    assert load(npy("unit.npy", rows), metric="cosine").base.path == tmp_path / "unit.npy"
    rows[500] *= 1.005
    scaled = mapped(load(npy("nearly.npy", rows), metric="cosine").base)
    np.testing.assert_allclose(np.linalg.norm(scaled, axis=1), 1, rtol=1e-6)


def test_cosine_truth_under_a_dot_product_task_is_refused_with_the_way_to_ask_for_it():
    with pytest.raises(InputError, match="metric: cosine"):
        load(truth=npy("t.npy", COSINE), metric="ip")
    np.testing.assert_array_equal(load(truth="t.npy", metric="cosine").truth.ids, COSINE)


def test_a_metric_that_we_lack_is_named():
    dataset = load(hdf5("a.h5", ANN | {"neighbors": COSINE}, {"distance": "manhattan"}), None)
    assert "'manhattan'" in dataset.notes[0] and "ranked by L2" in dataset.notes[0]
    np.testing.assert_array_equal(dataset.truth.ids[:, :10], TRUTH)
    with pytest.raises(InputError, match="'hamming', and nearproof has only l2, ip and cosine"):
        load(hdf5("b.h5", {"train": BASE > 9}, {"distance": "hamming"}))

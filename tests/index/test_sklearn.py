import pickle

import numpy as np
import pytest
from sklearn.cluster import DBSCAN
from sklearn.manifold import Isomap
from sklearn.neighbors import KNeighborsClassifier, KNeighborsTransformer
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from nearproof.sklearn import NeighborsTransformer
from tests.index.reference import topics
from tests.index.write_samples import SAMPLES, sample_vectors

ROWS = topics(np.random.default_rng(0), 5000, 24).astype(np.float64)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_it_passes_the_estimator_checks():
    check_estimator(NeighborsTransformer(n_jobs=1))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_exact_graphs_are_those_of_scikit_learn(mode, metric):
    fitted, new = ROWS[:500], ROWS[500:550]
    ours = NeighborsTransformer(mode=mode, metric=metric, recall=1)
    theirs = KNeighborsTransformer(mode=mode, metric=metric)
    for graph in (lambda t: t.fit_transform(fitted), lambda t: t.transform(new)):
        np.testing.assert_array_equal(graph(ours).indices, graph(theirs).indices)
        np.testing.assert_allclose(graph(ours).data, graph(theirs).data, atol=1e-5)


def test_a_large_graph_far_from_the_origin_has_its_recall():
    ours = NeighborsTransformer(n_neighbors=10, mode="connectivity").fit_transform(ROWS + 1e9)
    theirs = KNeighborsTransformer(n_neighbors=10, mode="connectivity").fit_transform(ROWS)
    assert ours.multiply(theirs).sum() / theirs.sum() >= 0.95


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_one_wild_value_costs_the_other_samples_no_digit(dtype):
    samples = np.array([[0], [1], [3], [2**55]], dtype)
    ours = NeighborsTransformer(n_neighbors=1, recall=1)
    for graph in (ours.fit_transform(samples), ours.transform(samples)):
        assert graph.data[1:6:2].tolist() == [1, 1, 2]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_transformer_that_was_pickled_with_format_2_still_transforms():
    ours = pickle.loads((SAMPLES / "format-2" / "transformer.pickle").read_bytes())
    fitted = sample_vectors(60, 3) + 1e6
    expected = KNeighborsTransformer().fit(fitted).transform(fitted[:9] + 0.5)
    np.testing.assert_allclose(ours.transform(fitted[:9] + 0.5).data, expected.data, atol=1e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("last", "method"),
    [
        (KNeighborsClassifier(metric="precomputed"), "predict"),
        (Isomap(metric="precomputed", n_neighbors=20, eigen_solver="dense"), "transform"),
        (DBSCAN(eps=5, metric="precomputed"), "fit_predict"),
    ],
)
def test_a_pipeline_gives_what_it_gives_with_scikit_learns_own(last, method):
    def result(first):
        pipeline = make_pipeline(first, last).fit(ROWS[:300], ROWS[:300, 0] > 0)
        return abs(getattr(pipeline, method)(ROWS[300:400]).astype(float))

    expected = result(KNeighborsTransformer(n_neighbors=20))
    np.testing.assert_allclose(result(NeighborsTransformer(n_neighbors=20)), expected, atol=1e-3)

"""Seeded vectors, and exact search in float64 to hold the index to."""

import numpy as np
from scipy.spatial.distance import cdist

from nearproof import Index


def clustered(rows, dim, seed=0):
    """Overlapping clusters with a decaying spectrum. Every seed draws from the same clusters."""
    shared, rng = np.random.default_rng(dim), np.random.default_rng([seed, rows])
    centres = shared.standard_normal((40, dim), np.float32)
    spread = shared.permutation(1 / np.arange(1, dim + 1, dtype=np.float32) ** 0.7)
    return (
        centres[rng.integers(40, size=rows)] + rng.standard_normal((rows, dim), np.float32)
    ) * spread


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def topics(rng, rows, dim, count=200):
    """Clusters in a space of 24 dimensions. Each call has a space and clusters of its own."""
    mix, centres = rng.normal(size=(24, dim)) / 24**0.5, rng.normal(size=(count, 24))
    latent = centres[rng.integers(count, size=rows)] + 0.7 * rng.normal(size=(rows, 24))
    return (latent @ mix + 0.15 * rng.normal(size=(rows, dim))).astype(np.float32)


def keys_and_queries(rng, rows, count, sinks, dim=96):
    """Like attention: keys of uneven length in a cone, and queries that point away from it.

    `sinks` short keys, close together, answer nearly all the queries.
    """
    cone, away = unit(rng.normal(size=(2, dim)))
    keys = (topics(rng, rows, dim) + 11 * cone) * rng.lognormal(0, 0.1, (rows, 1))
    keys[rng.choice(rows, sinks, replace=False)] = 7 * away + 0.3 * rng.normal(size=(sinks, dim))
    queries = topics(rng, count, dim) + 9 * away - 4 * cone
    return keys.astype(np.float32), queries.astype(np.float32)


def pictures_and_captions(rng, rows, count, dim=128):
    """Unit vectors of two modalities: they share a little meaning, and lie in different cones."""
    meaning, gaps = unit(topics(rng, rows + count, dim)), unit(rng.normal(size=(2, dim)))
    captions = 0.5 * meaning[rows:] + 0.85 * unit(topics(rng, count, dim)) + gaps[1]
    return unit(meaning[:rows] + gaps[0]).astype(np.float32), unit(captions).astype(np.float32)


def built(*parts, metric="l2", threads=1, **options):
    index = Index(parts[0].shape[1], metric, threads=threads, **options)
    for part in parts:
        index.add(part)
    return index


def scores(base, queries, metric):
    """Shape (queries, rows): the L2 distance, or minus the dot product."""
    base, queries = np.asarray(base, np.float64), np.asarray(queries, np.float64)
    return cdist(queries, base) if metric == "l2" else -queries @ base.T


def exact_ids(base, queries, k, metric="l2"):
    return np.argsort(scores(base, queries, metric), axis=1, kind="stable")[:, :k]


def rounding(base, queries, ids, metric):
    """How far float32 may be off in the scores of these ids."""
    base, queries = np.asarray(base, np.float64), np.asarray(queries, np.float64)
    if metric == "l2":
        return 2e-6 * np.linalg.norm(base[ids] - queries[:, None], axis=2)
    return 2e-6 * np.einsum("qkd,qd->qk", abs(base[ids]), abs(queries))


def recall(base, queries, ids, metric="l2"):
    """The share of ids that are as near as the true k-th, so that a tie is no miss."""
    assert ids.min() >= 0
    assert (np.diff(np.sort(ids), axis=1) > 0).all(), "an id is repeated"
    every = scores(base, queries, metric)
    kth = np.partition(every, ids.shape[1] - 1, axis=1)[:, ids.shape[1] - 1, None]
    return (np.take_along_axis(every, ids, 1) <= kth + rounding(base, queries, ids, metric)).mean()


def assert_true_distances(base, queries, found, metric="l2"):
    distances, ids = found
    true = np.take_along_axis(scores(base, queries, metric), ids, 1) + (metric == "ip")
    assert (abs(distances - true) <= rounding(base, queries, ids, metric) + 2e-7 * abs(true)).all()
    assert (np.diff(distances, axis=1) >= 0).all()


def assert_exact(base, queries, found, metric="l2"):
    assert recall(base, queries, found[1], metric) == 1
    assert_true_distances(base, queries, found, metric)


def assert_same(found, expected):
    np.testing.assert_array_equal(found[1], expected[1])
    np.testing.assert_array_equal(found[0], expected[0])

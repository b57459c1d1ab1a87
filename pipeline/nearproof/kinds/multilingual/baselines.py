"""The task's four baselines. They use no labels, and treat queries as they treat documents."""

from collections.abc import Iterator

import numpy as np
from scipy import linalg

from nearproof.kinds.multilingual.pools import Floats

COMPONENTS_REMOVED = (1, 2, 4, 8, 16, 32)
WHITENING_RIDGES = (0.01, 0.1, 1.0, 10.0)  # times the mean variance

Params = dict[str, str | float]
"""A method's name under "method", and its settings."""


def baseline_maps(documents: Floats, means: Floats) -> Iterator[tuple[Params, Floats, Floats]]:
    """Every setting of the four, the simplest first, for unit vectors and their languages' means.

    Each subtracts a centre, of which every language has its own row, and multiplies by a matrix.
    """
    dim, mean = documents.shape[1], documents.mean(axis=0)
    identity, common = np.eye(dim, dtype=np.float32), np.zeros_like(means) + mean
    yield {"method": "identity"}, np.zeros_like(means), identity
    yield {"method": "centering"}, means, identity
    centred = documents - mean
    variances, directions = linalg.eigh(centred.T @ centred / len(centred), driver="evd")
    variances = np.maximum(variances, 1e-12)
    for removed in (count for count in COMPONENTS_REMOVED if count < dim):
        kept = directions * (np.arange(dim) < dim - removed)
        yield {"method": "components", "removed": removed}, common, kept
    for ridge in WHITENING_RIDGES:
        whitening = directions / np.sqrt(variances + ridge * variances.mean())
        yield {"method": "whitening", "ridge": ridge}, common, whitening

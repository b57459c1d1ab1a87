"""The task's four baselines. They use no labels, and treat queries as they treat documents."""

from collections.abc import Iterator

import numpy as np

from nearproof.align.frozen import Floats, Weights
from nearproof.align.statistics import Corpus, second_moment, spectrum

COMPONENTS_REMOVED = (1, 2, 4, 8, 16, 32)
WHITENING_RIDGES = (0.01, 0.1, 1.0, 10.0)  # times the mean variance

Params = dict[str, str | float]
"""A method's name under "method", and its settings."""
Baseline = tuple[Params, Weights]


def baselines(corpus: Corpus) -> Iterator[Baseline]:
    """Every setting of the four, the simplest first."""
    dim = len(corpus.mean)
    zeros = np.zeros_like(corpus.means)

    def baseline(means: Floats, matrix: Floats, **params: str | float) -> Baseline:
        maps, shut_gate = matrix[None], np.zeros(dim + 1, np.float32)
        return params, Weights(corpus.languages, zeros + means, maps, maps, zeros, shut_gate)

    identity = np.eye(dim, dtype=np.float32)
    yield baseline(zeros, identity, method="identity")
    yield baseline(corpus.means, identity, method="centering")
    variances, directions = spectrum(second_moment(corpus.vectors - corpus.mean))
    for removed in COMPONENTS_REMOVED:
        if removed < dim:
            kept = directions * (np.arange(dim) < dim - removed)
            yield baseline(corpus.mean, kept, method="components", removed=removed)
    for ridge in WHITENING_RIDGES:
        whitening = directions / np.sqrt(variances + ridge * variances.mean())
        yield baseline(corpus.mean, whitening, method="whitening", ridge=ridge)

"""Finds which documents of a pool are translations of each other, without labels."""

from itertools import pairwise

import numpy as np
from scipy.optimize import linear_sum_assignment

from nearproof.align.frozen import Floats, unit
from nearproof.align.statistics import Corpus, Rows, group_sums, inverse_root, with_ridge

PASSES = 3
MAX_POOL = 20_000  # matching takes memory in the square of this, and time in its cube


def find_families(corpus: Corpus) -> Rows:
    """A family number for each document. One that has no translation is a family of its own."""
    whitening = inverse_root(with_ridge(corpus.covariance, corpus.variance))
    vectors = unit(corpus.centred @ whitening)
    family = np.empty(len(vectors), np.int64)
    for start, stop in pairwise(corpus.starts):
        family[start:stop] = start + _match_pool(vectors[start:stop], corpus.language[start:stop])
    return np.unique(family, return_inverse=True)[1]


def _match_pool(vectors: Floats, language: Rows) -> Rows:
    """Assigns each language in turn, the largest first, to the families that the others form."""
    family = np.full(len(vectors), -1)
    present, sizes = np.unique(language, return_counts=True)
    for current in np.tile(present[np.argsort(-sizes, kind="stable")], PASSES):
        own = np.flatnonzero(language == current)
        others = np.flatnonzero((language != current) & (family >= 0))
        distinct, family[others] = np.unique(family[others], return_inverse=True)
        family[own] = len(distinct) + np.arange(len(own))
        if len(distinct):
            centres = unit(group_sums(vectors[others], family[others], len(distinct)))
            matched, centre = _match(vectors[own] @ centres.T)
            family[own[matched]] = centre
    return family


def _match(cosines: Floats) -> tuple[Rows, Rows]:
    """The best one-to-one pairs, less those that chance would explain."""
    # The largest of n normal values stays under sqrt(2 ln n) standard deviations.
    chance = cosines.std() * np.sqrt(2 * np.log(cosines.size))
    rows, columns = linear_sum_assignment(np.maximum(cosines, chance), maximize=True)
    sure = cosines[rows, columns] > chance
    return rows[sure], columns[sure]

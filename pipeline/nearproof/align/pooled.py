"""The method `pool`: `general` in fewer dimensions, and the pools' families in the others.

A new passage is zero in those other dimensions, so nothing that is fitted there can change its rank
among new passages.
"""

import numpy as np
from scipy import linalg

from nearproof.align import statistics as stats
from nearproof.align.frozen import PULL_WIDTH, Floats, Weights, unit
from nearproof.align.learned import General, Passages, Questions
from nearproof.align.statistics import TINY, Rows

SHARED_LENGTH = 0.95  # of a family's code, which has unit length
OWN_LANGUAGE = 0.65  # how far a question aims past a family's mean, at its own language's passage
CODE_RIDGE = 0.01
_ROWS_AT_ONCE = 1024


class Families:
    """The families of two or more, as they are recognised and coded. It needs no labels."""

    def __init__(self, shared: General, passages: Passages) -> None:
        self._shared, self._passages, aligner = shared, passages, shared.aligner
        corpus, is_kept = aligner.corpus, aligner.sizes[:, 0] > 1
        self._number = np.where(is_kept, np.cumsum(is_kept) - 1, -1)
        family = self._number[aligner.family]

        def means(rows: Floats) -> Floats:
            return unit(stats.group_sums(rows, aligner.family, len(is_kept))[is_kept])

        whitened = unit(corpus.centred @ passages.map)
        self._centres = centres = means(whitened)
        self._edges = _edges(whitened, family, centres)
        self._means = means(unit(corpus.centred @ shared.passages.map))
        spare = whitened.shape[1] - self._means.shape[1]
        leading = stats.spectrum(stats.second_moment(centres))[1][:, ::-1][:, :spare]
        own = (1 - SHARED_LENGTH**2) ** 0.5 * unit(centres @ leading)
        self._codes = unit(np.hstack([SHARED_LENGTH * self._means, own]))

        # Ridge regression: scores @ inverse are the spare coordinates that give those scores.
        gram = own.T @ own
        ridge = max(CODE_RIDGE * float(np.trace(gram)) / max(spare, 1), float(TINY))
        inverse = linalg.solve(stats.with_ridge(gram, ridge), own.T, assume_a="pos").T
        self._overlap = SHARED_LENGTH * self._means.T @ inverse
        self._aims = []
        for language in range(len(corpus.languages)):
            rows = np.flatnonzero((corpus.language == language) & (family >= 0))
            aims = centres.copy()
            aims[family[rows]] += OWN_LANGUAGE * (whitened[rows] - centres[family[rows]])
            self._aims.append(unit(aims).T @ inverse)

    def weights(self, questions: Questions, residual: float) -> Weights:
        general = self._shared.weights(questions)
        (shared,) = general.question_maps
        sharp = General(self._shared.aligner, self._passages, residual)
        (direct,) = sharp.weights(questions).question_maps
        aimed, overlap = [direct @ aims for aims in self._aims], shared @ self._overlap
        scale = self._scale(questions, shared, aimed, overlap)
        return general._replace(
            question_maps=np.stack([np.hstack([shared, scale * aim - overlap]) for aim in aimed]),
            whitening=self._passages.map,
            centres=self._centres,
            edges=self._edges,
            codes=self._codes,
        )

    def _scale(
        self, questions: Questions, shared: Floats, aimed: list[Floats], overlap: Floats
    ) -> float:
        """Keeps the families' scores level with those of new passages in the same pool."""
        answers, rank = self._number[questions.families], shared.shape[1]
        missing = gained = 0.0
        for language, aim in enumerate(aimed):
            rows = (questions.language == language) & (answers >= 0)
            asked, codes = unit(questions.vectors[rows]), self._codes[answers[rows]]
            wanted = self._means[answers[rows]] - codes[:, :rank]
            missing += np.vdot(asked @ shared, wanted) + np.vdot(asked @ overlap, codes[:, rank:])
            gained += np.vdot(asked @ aim, codes[:, rank:])
        return float(max(missing, 0) / gained) if gained > 0 else 0.0


def _edges(whitened: Floats, family: Rows, centres: Floats) -> Floats:
    """The narrowest cones that pull in their members whole, narrowed to leave out all others."""
    members, others = np.ones(len(centres), np.float32), -np.ones(len(centres), np.float32)
    for start in range(0, len(whitened), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        cosines, is_member = whitened[rows] @ centres.T, family[rows, None] == range(len(centres))
        members = np.minimum(members, cosines.min(axis=0, where=is_member, initial=1))
        others = np.maximum(others, cosines.max(axis=0, where=~is_member, initial=-1))
    return np.asarray(np.maximum(members - PULL_WIDTH, others), np.float32)

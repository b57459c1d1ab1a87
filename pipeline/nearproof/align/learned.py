"""The method `general`, on which `pool` builds.

The passages' side needs no labels and is the costly part, so cross-validation fits it once.
Only the questions' side is fitted again for each fold.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from nearproof.align import statistics as stats
from nearproof.align.families import find_families
from nearproof.align.frozen import Floats, Weights
from nearproof.align.statistics import TINY, Corpus, Labelled, Rows, second_moment, with_ridge

GATE_RIDGE = 0.1
GATE_SLOPE = 5  # the gate opens over a fifth of the way from the mean passage to the mean question


@dataclass(frozen=True)
class PassageNoise:
    """What is whitened away besides the differences between translations, which weigh 1."""

    between: float  # the differences between passages
    text: float  # the covariance of the training text
    ridge: float


@dataclass(frozen=True)
class Passages:
    noise: Floats  # (d, d)
    map: Floats  # (d, r)

    @cached_property
    def dual(self) -> Floats:
        """Where r = d, the map's inverse transpose: x @ dual and y @ map keep the product x·y."""
        return self.noise @ self.map


@dataclass(frozen=True)
class Questions:
    offsets: Floats  # (L, d)
    residual: Floats  # (d, d)
    gate: Floats  # (d + 1,)
    vectors: Floats  # (n, d): centred, and less their offsets
    language: Rows  # (n,)
    families: Rows  # (n,): of their answers


class Aligner:
    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus
        self.family = find_families(corpus)
        self.sizes = np.bincount(self.family).astype(np.float32)[:, None]
        self.centres = stats.group_sums(corpus.centred, self.family, len(self.sizes)) / self.sizes

    def passages(self, weight: PassageNoise, families: Rows | None = None) -> Passages:
        """Whitens the noise of some families, or of all. Dimensions that vary more come first."""
        corpus = self.corpus
        families = np.arange(len(self.sizes)) if families is None else families
        rows = np.isin(self.family, families)
        centred, family = corpus.centred[rows], self.family[rows]
        within = second_moment((centred - self.centres[family])[self.sizes[family, 0] > 1])
        between, total = second_moment(self.centres[families]), second_moment(centred)
        texts = [corpus.rescaled(text.covariance) for text in corpus.texts.values()]
        text = np.stack(texts or [total]).mean(axis=0)
        noise = within + weight.between * between + weight.text * text
        noise = with_ridge(noise, weight.ridge * corpus.variance)
        whitening = stats.inverse_root(noise)
        _, directions = stats.spectrum(whitening @ (total + text) @ whitening)
        return Passages(noise, whitening @ directions[:, ::-1].copy())

    def questions(self, pools: Sequence[Labelled]) -> Questions:
        """How the labelled queries of `pools` differ from the passages that answer them."""
        corpus = self.corpus
        queries, language = corpus.joined([pool.queries for pool in pools])
        centred = queries - corpus.means[language]
        placed = zip(pools, corpus.starts[:-1], strict=True)
        rows = np.concatenate([start + pool.relevant[:, 0] for pool, start in placed])
        answers = self.centres[self.family[rows]]
        share = np.vdot(centred, answers) / max(np.vdot(answers, answers), TINY)
        residuals = centred - share * answers
        overall = np.broadcast_to(residuals.mean(axis=0), corpus.means.shape)
        offsets = stats.group_means(residuals, language, overall)
        residual = corpus.rescaled(second_moment(residuals - offsets[language]))
        each = centred - offsets[language], language, self.family[rows]
        return Questions(offsets, residual, self._gate(centred), *each)

    def _gate(self, questions: Floats) -> Floats:
        """Fisher's discriminant between questions and passages, whose mean is zero."""
        mean = questions.mean(axis=0)
        spread = self.corpus.covariance + second_moment(questions - mean)
        direction = _solve(with_ridge(spread, GATE_RIDGE * self.corpus.variance), mean)
        direction *= GATE_SLOPE / max(direction @ mean, TINY)
        return np.append(direction, np.float32((1 - GATE_SLOPE) / 2))


@dataclass(frozen=True)
class General:
    """One setting of the method."""

    aligner: Aligner
    passages: Passages
    residual: float
    """The weight, in a question's noise, of what questions hold and their passages do not."""

    @property
    def rank(self) -> int:
        return int(self.passages.map.shape[1])

    def cut(self, rank: int) -> "General":
        """With only its first dimensions."""
        passages = Passages(self.passages.noise, self.passages.map[:, :rank].copy())
        return General(self.aligner, passages, self.residual)

    def weights(self, questions: Questions) -> Weights:
        """A question q then meets a passage p as q · noise⁻¹ · p."""
        corpus, passages = self.aligner.corpus, self.passages
        noise = passages.noise + self.residual * questions.residual
        maps = passages.map[None], _solve(noise, passages.dual)[None]
        return Weights(corpus.languages, corpus.means, *maps, questions.offsets, questions.gate)


def _solve(covariance: Floats, right: Floats) -> Floats:
    solution: Floats = linalg.cho_solve(linalg.cho_factor(covariance), right)
    return solution

"""The methods `general` and `pool`.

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
from nearproof.align.frozen import Floats, Weights, unit
from nearproof.align.statistics import TINY, Corpus, Labelled, second_moment, with_ridge

ROTATION_PRIOR = 0.003  # holds still the directions that no passage constrains
GATE_RIDGE = 0.1
GATE_SLOPE = 5  # the gate opens over a fifth of the way from the mean passage to the mean question


@dataclass(frozen=True)
class PassageNoise:
    """What is whitened away besides the differences between translations, which weigh 1."""

    between: float  # the differences between passages
    text: float  # the covariance of the training text
    ridge: float


@dataclass(frozen=True)
class QuestionNoise:
    """What is whitened away in a question, on top of `PassageNoise`."""

    residual: float  # what questions hold that their passages do not
    own_text: float  # the covariance of the training text in the question's language


@dataclass(frozen=True)
class Passages:
    noise: Floats  # (d, d)
    maps: Floats  # (L or 1, d, d)

    @cached_property
    def duals(self) -> Floats:
        """The maps' inverse transposes: x @ duals[l] and y @ maps[l] keep the dot product x·y."""
        return self.noise @ self.maps


@dataclass(frozen=True)
class Questions:
    offsets: Floats  # (L, d)
    residual: Floats  # (d, d)
    gate: Floats  # (d + 1,)


class Aligner:
    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus
        self.family = find_families(corpus)
        self.sizes = np.bincount(self.family).astype(np.float32)[:, None]
        self.centres = stats.group_sums(corpus.centred, self.family, len(self.sizes)) / self.sizes
        translated = self.sizes[self.family, 0] > 1
        self.within = second_moment((corpus.centred - self.centres[self.family])[translated])
        self.between = second_moment(self.centres)
        texts = {code: corpus.rescaled(text.covariance) for code, text in corpus.texts.items()}
        self.text = np.stack(list(texts.values()) or [corpus.covariance]).mean(axis=0)
        self.own_texts = [texts.get(code, self.text) for code in corpus.languages]

    def passages(self, weight: PassageNoise, *, rotate: bool) -> Passages:
        """Whitens the noise and, for `pool`, turns each language towards its families' means."""
        corpus = self.corpus
        noise = self.within + weight.between * self.between + weight.text * self.text
        noise = with_ridge(noise, weight.ridge * corpus.variance)
        whitening = stats.inverse_root(noise)
        if not rotate:
            return Passages(noise, whitening[None])
        vectors = unit(corpus.centred @ whitening)
        targets = unit(stats.group_sums(vectors, self.family, len(self.sizes)))[self.family]
        maps = []
        for language in range(len(corpus.languages)):
            own = corpus.language == language
            left, _, right = linalg.svd(with_ridge(vectors[own].T @ targets[own], ROTATION_PRIOR))
            maps.append(whitening @ left @ right)
        return Passages(noise, np.stack(maps))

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
        return Questions(offsets, residual, self._gate(centred))

    def _gate(self, questions: Floats) -> Floats:
        """Fisher's discriminant between questions and passages, whose mean is zero."""
        mean = questions.mean(axis=0)
        spread = self.corpus.covariance + second_moment(questions - mean)
        direction = _solve(with_ridge(spread, GATE_RIDGE * self.corpus.variance), mean)
        direction *= GATE_SLOPE / max(direction @ mean, TINY)
        return np.append(direction, np.float32((1 - GATE_SLOPE) / 2))

    def weights(self, passages: Passages, questions: Questions, weight: QuestionNoise) -> Weights:
        """A question q then meets a passage p of its language as q · noise⁻¹ · p."""
        corpus = self.corpus
        noise = passages.noise + weight.residual * questions.residual
        if weight.own_text:
            duals = np.broadcast_to(passages.duals, (len(self.own_texts), *noise.shape))
            noises = (noise + weight.own_text * text for text in self.own_texts)
            maps = list(map(_solve, noises, duals))
        else:
            maps = [_solve(noise, dual) for dual in passages.duals]
        for_questions = np.stack(maps), questions.offsets, questions.gate
        return Weights(corpus.languages, corpus.means, passages.maps, *for_questions)


def _solve(covariance: Floats, right: Floats) -> Floats:
    solution: Floats = linalg.cho_solve(linalg.cho_factor(covariance), right)
    return solution

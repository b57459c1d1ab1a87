"""Our multilingual entry: tries each method on the development queries, and keeps the best."""

import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from nearproof.align import frozen
from nearproof.align.families import MAX_POOL
from nearproof.align.frozen import Floats, Weights, transform, unit
from nearproof.align.learned import Aligner, PassageNoise, QuestionNoise
from nearproof.align.statistics import Corpus, stream_moments
from nearproof.errors import InputError
from nearproof.kinds.multilingual.baselines import Params, baseline_maps
from nearproof.kinds.multilingual.metric import Ranking, quality, top_k
from nearproof.kinds.multilingual.pools import Pool, passage_folds
from nearproof.progress import Progress, silent

FOLDS = 4


@dataclass(frozen=True)
class Grid:
    rotate: bool
    passages: tuple[PassageNoise, ...]
    questions: tuple[QuestionNoise, ...]


# Each grid reaches from strong whitening to mild, because encoders differ in how much they need.
LEARNED = {
    "general": Grid(
        rotate=False,
        passages=(
            PassageNoise(between=0.01, text=0.01, ridge=0.01),
            PassageNoise(between=0.03, text=0.0, ridge=0.03),
            PassageNoise(between=0.03, text=0.03, ridge=0.5),
        ),
        questions=(
            QuestionNoise(residual=0.03, own_text=0),
            QuestionNoise(residual=0.15, own_text=0),
        ),
    ),
    "pool": Grid(
        rotate=True,
        passages=(
            PassageNoise(between=0.15, text=0.1, ridge=0.01),
            PassageNoise(between=0.3, text=0.1, ridge=0.03),
            PassageNoise(between=0.1, text=0.03, ridge=0.3),
        ),
        questions=(
            QuestionNoise(residual=0.03, own_text=0),
            QuestionNoise(residual=0.08, own_text=0.1),
            QuestionNoise(residual=0.25, own_text=0.25),
        ),
    ),
}
METHODS = ("identity", "centering", "components", "whitening", *LEARNED)


@dataclass(frozen=True)
class Candidate:
    """One setting, and its answers to development queries that it was not fitted to."""

    params: Params
    rankings: list[Ranking]  # one for each pool
    quality: float
    time_s: float


@dataclass(frozen=True)
class Fit:
    candidates: list[Candidate]
    chosen: Candidate
    weights: Weights  # of the chosen setting, fitted to all development queries

    def save(self, folder: Path) -> None:
        """Writes a submission: transform.py and its weights."""
        folder.mkdir(parents=True, exist_ok=True)
        stored = {"format_version": frozen.FORMAT_VERSION, **self.weights._asdict()}
        np.savez(folder / frozen.WEIGHTS_FILE, **stored)
        shutil.copyfile(frozen.__file__, folder / "transform.py")


_Trial = tuple[Params, list[Ranking], Weights]
"""A setting, its out-of-fold answers, and its weights when fitted to all queries."""


def fit(
    pools: Sequence[Pool],
    texts: Iterable[tuple[str, Floats]] = (),
    *,
    k: int,
    method: str | None = None,
    progress: Progress = silent,
) -> Fit:
    """The setting with the best cross-validated nDCG@k, of one method or of all.

    `pools` holds the development queries, and `texts` streams unlabelled vectors as blocks of one
    language. The baselines go first and keep a tie, so a learned method has to beat them.
    """
    if method not in (None, *METHODS):
        raise InputError(f"There is no method {method!r}. Choose from {', '.join(METHODS)}.")
    if not any(len(pool.queries) for pool in pools):
        raise InputError("There are no development queries to choose a method by.")
    if pools[0].documents.values.shape[1] < 2:
        raise InputError("The vectors have one dimension, in which every cosine is 1 or -1.")
    largest = max(pools, key=lambda pool: len(pool.documents))
    if method in (None, *LEARNED) and len(largest.documents) > MAX_POOL:
        raise InputError(
            f"The pool {largest.name} has {len(largest.documents):,} documents, and translations "
            f"can be matched among {MAX_POOL:,} at most. Split it, or choose a baseline method."
        )
    corpus = Corpus(pools, stream_moments(texts))
    candidates: list[Candidate] = []
    started = time.perf_counter()
    for params, rankings, weights in _trials(corpus, pools, k, [method] if method else METHODS):
        score = quality(pools, rankings)
        candidate = Candidate(params, rankings, score, time.perf_counter() - started)
        if all(candidate.quality > other.quality for other in candidates):
            chosen, chosen_weights = candidate, weights
        candidates.append(candidate)
        progress("Cross-validating candidates", len(candidates), None)
        started = time.perf_counter()
    return Fit(candidates, chosen, chosen_weights)


def search(weights: Weights, pool: Pool, k: int) -> Ranking:
    queries, documents = (
        unit(transform(vectors.values, vectors.languages.tolist(), weights))
        for vectors in (pool.queries, pool.documents)
    )
    return top_k(queries, documents, k)


def baselines(corpus: Corpus) -> Iterator[tuple[Params, Weights]]:
    """The task's baselines, as weights for our transform."""
    zeros, shut_gate = np.zeros_like(corpus.means), np.zeros(len(corpus.mean) + 1, np.float32)
    for params, centres, matrix in baseline_maps(corpus.vectors, corpus.means):
        maps = matrix[None]
        yield params, Weights(corpus.languages, centres, maps, maps, zeros, shut_gate)


def _trials(
    corpus: Corpus, pools: Sequence[Pool], k: int, methods: Sequence[str]
) -> Iterator[_Trial]:
    for params, weights in baselines(corpus):
        if params["method"] in methods:
            yield params, [search(weights, pool, k) for pool in pools], weights
    if learned := [method for method in methods if method in LEARNED]:
        yield from _learned_trials(Aligner(corpus), pools, k, learned)


def _learned_trials(
    aligner: Aligner, pools: Sequence[Pool], k: int, methods: Sequence[str]
) -> Iterator[_Trial]:
    folds = passage_folds(pools, FOLDS)
    without_fold = [
        aligner.questions([pool.only(~held) for pool, held in zip(pools, fold, strict=True)])
        for fold in folds
    ]
    all_questions = aligner.questions(pools)
    for method in methods:
        grid = LEARNED[method]
        for passage_noise in grid.passages:
            passages = aligner.passages(passage_noise, rotate=grid.rotate)
            for question_noise in grid.questions:
                rankings = [Ranking.unanswered(len(pool.queries), k) for pool in pools]
                for fold, questions in zip(folds, without_fold, strict=True):
                    weights = aligner.weights(passages, questions, question_noise)
                    for pool, held, ranking in zip(pools, fold, rankings, strict=True):
                        ranking.fill(held, search(weights, pool.only(held), k))
                params = {"method": method, **asdict(passage_noise), **asdict(question_noise)}
                yield params, rankings, aligner.weights(passages, all_questions, question_noise)

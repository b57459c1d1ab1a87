"""Our multilingual entry: tries each method on the development queries, and keeps the best."""

import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from math import ceil
from pathlib import Path

import numpy as np

from nearproof.align import frozen
from nearproof.align.families import MAX_POOL
from nearproof.align.frozen import Floats, Weights, transform, unit
from nearproof.align.learned import Aligner, General, PassageNoise, Questions
from nearproof.align.pooled import Families
from nearproof.align.statistics import Corpus, stream_moments
from nearproof.errors import InputError
from nearproof.kinds.multilingual.baselines import Params, baseline_maps
from nearproof.kinds.multilingual.metric import Ranking, quality, top_k
from nearproof.kinds.multilingual.pools import Pool, Vectors, passage_folds
from nearproof.progress import Progress, silent

FOLDS = 4
SHARES = (0.4, 0.5, 0.65, 0.8)
"""`pool` keeps `general` in the first of these shares of the dimensions that costs it little."""
MOST_LOST = 0.005


@dataclass(frozen=True)
class Grid:
    passages: tuple[PassageNoise, ...]
    residuals: tuple[float, ...]


# Each grid reaches from strong whitening to mild, because encoders differ in how much they need.
LEARNED = {
    "general": Grid(
        passages=(
            PassageNoise(between=0.03, text=0.0, ridge=0.03),
            PassageNoise(between=0.03, text=0.03, ridge=0.1),
            PassageNoise(between=0.03, text=0.03, ridge=0.5),
        ),
        residuals=(0.03, 0.15),
    ),
    "pool": Grid(
        passages=(
            PassageNoise(between=0.15, text=0.1, ridge=0.01),
            PassageNoise(between=0.3, text=0.1, ridge=0.03),
            PassageNoise(between=0.1, text=0.03, ridge=0.3),
        ),
        residuals=(0.05, 0.15),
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
    return top_k(_mapped(weights, pool.queries), _mapped(weights, pool.documents), k)


def _mapped(weights: Weights, vectors: Vectors) -> Floats:
    return unit(transform(vectors.values, vectors.languages.tolist(), weights))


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

    def out_of_fold(weights_for: Callable[[Questions], Weights]) -> list[Ranking]:
        rankings = [Ranking.unanswered(len(pool.queries), k) for pool in pools]
        for fold, questions in zip(folds, without_fold, strict=True):
            weights = weights_for(questions)
            for pool, held, ranking in zip(pools, fold, rankings, strict=True):
                ranking.fill(held, search(weights, pool.only(held), k))
        return rankings

    tried, grid = [], LEARNED["general"]
    for noise in grid.passages:
        passages = aligner.passages(noise)
        for residual in grid.residuals:
            general = General(aligner, passages, residual)
            rankings = out_of_fold(general.weights)
            tried.append((quality(pools, rankings), noise, general))
            if "general" in methods:
                params: Params = {"method": "general", **asdict(noise), "residual": residual}
                yield params, rankings, general.weights(all_questions)
    if "pool" not in methods:
        return

    _, noise, general = max(tried, key=lambda each: each[0])
    shared = general.cut(_shared_rank(aligner, noise, general.residual, pools, k))
    grid = LEARNED["pool"]
    for noise in grid.passages:
        coded = Families(shared, aligner.passages(noise))
        for residual in grid.residuals:
            params = {
                "method": "pool",
                **asdict(noise),
                "residual": residual,
                "shared": shared.rank,
            }
            weights_for = partial(coded.weights, residual=residual)
            yield params, out_of_fold(weights_for), weights_for(all_questions)


def _shared_rank(
    aligner: Aligner, noise: PassageNoise, residual: float, pools: Sequence[Pool], k: int
) -> int:
    """How few dimensions `general` needs for new passages. The fitted ones would ask for too few.

    It is fitted to half the families and searches the other half, and then the other way round.
    """
    dim, families = len(aligner.corpus.mean), int((aligner.sizes > 1).sum())
    ranks = sorted({max(ceil(share * dim), dim - families) for share in (*SHARES, 1)})
    halves = [list(map(Pool.only, pools, fold)) for fold in passage_folds(pools, 2)]
    asked = [aligner.questions(half) for half in halves]
    sides = np.arange(len(aligner.sizes)) % 2
    for side, questions in enumerate(asked):
        sides[questions.families] = side
    scores = np.zeros(len(ranks))
    for side, half in enumerate(halves):
        general = General(aligner, aligner.passages(noise, np.flatnonzero(sides != side)), residual)
        weights = general.weights(asked[1 - side])
        is_new = np.split(sides[aligner.family] == side, aligner.corpus.starts[1:-1])
        mapped = [
            (_mapped(weights, pool.queries), _mapped(weights, pool.documents) * new[:, None])
            for pool, new in zip(half, is_new, strict=True)
        ]
        for place, rank in enumerate(ranks):
            found = [top_k(unit(q[:, :rank]), unit(d[:, :rank]), k) for q, d in mapped]
            scores[place] += quality(half, found) / 2
    return ranks[int(np.argmax(scores >= scores[-1] - MOST_LOST))]

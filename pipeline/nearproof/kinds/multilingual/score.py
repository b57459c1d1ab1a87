"""The multilingual task's score: what a quality is measured against, and the reward for it."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel

from nearproof.kinds.multilingual.baselines import Params, baseline_maps
from nearproof.kinds.multilingual.metric import Ranking, hits, quality, top_k
from nearproof.kinds.multilingual.pools import Floats, Pool, Vectors, unit
from nearproof.kinds.multilingual.rules import MultilingualTask
from nearproof.progress import Progress

Basis = Literal["heldout", "cross_validated", "possibly_fitted"]
"""The queries that were scored: held-out ones, or development ones with or without a refit."""
Loss = Literal["late", "error", "invalid", "unanswered"]

_ADJECTIVES: dict[Basis, str] = {
    "heldout": "held-out",
    "cross_validated": "cross-validated",
    "possibly_fitted": "possibly fitted",
}
_WITHOUT_HELD_OUT: dict[Basis, str] = {
    "cross_validated": "the score is cross-validated: no fit saw the labels that score it",
    "possibly_fitted": "the folder was possibly fitted to the queries that score it",
}


class Scale(BaseModel, frozen=True):
    """The qualities that earn a reward of 0 and of 1: B and U in the rules."""

    baseline: float
    target: float
    best_baseline: Params | None = None
    """None where both are the official values."""

    def reward(self, quality: float) -> float:
        if quality <= self.baseline:
            return 0.0
        return min(1.0, (quality - self.baseline) / (self.target - self.baseline))

    def error_removed(self, quality: float) -> float | None:
        return (quality - self.baseline) / (1 - self.baseline) if self.baseline < 1 else None


class Scorecard(BaseModel, frozen=True):
    """The `details` of run.json."""

    basis: Basis
    scale: Scale
    ndcg: dict[str, dict[str, float]]
    """By pool, then by the queries' language."""
    error_removed: float | None
    reward_before_audit: float
    lost_queries: dict[Loss, int]
    slowest_query_s: float

    def caveats(self) -> Iterator[str]:
        if self.basis != "heldout":
            yield f"The data has no held-out queries, so {_WITHOUT_HELD_OUT[self.basis]}."
        if best := self.scale.best_baseline:
            name = " ".join(map(str, best.values()))
            share = self.scale.error_removed(self.scale.target) or 0
            yield (
                "The official baseline and target do not apply to these queries. "
                f"The best baseline on them ({name}) has {self.scale.baseline:.4f}, "
                f"and the target of {self.scale.target:.4f} removes {share:.1%} of its error."
            )

    def verdict(self, quality: float, provisional: bool) -> str:
        sentence = f"The {_ADJECTIVES[self.basis]} quality {quality:.4f} "
        if self.reward_before_audit:
            sentence += f"removes {self.error_removed:.1%} of the best baseline's error, for a "
            sentence += f"{'provisional ' * provisional}reward of {self.reward_before_audit:.4f}"
        else:
            sentence += f"does not beat the best baseline's {self.scale.baseline:.4f}"
        lost = ", ".join(f"{count:,} {loss}" for loss, count in self.lost_queries.items())
        return sentence + (f" (queries that scored 0: {lost})." if lost else ".")


def official_scale(task: MultilingualTask) -> Scale:
    return Scale(baseline=task.baseline, target=task.target)


def measured_scale(task: MultilingualTask, pools: Sequence[Pool], progress: Progress) -> Scale:
    """The best baseline here, and a target that removes the official share of its error."""
    documents = Vectors.join(pool.documents for pool in pools)
    units = unit(documents.values)
    codes = np.unique([*documents.languages, *Vectors.join(p.queries for p in pools).languages])
    # The mean of all counts as one more member, so that a language may have no documents.
    members = (np.vstack([units[documents.languages == c], units.mean(axis=0)]) for c in codes)
    means = np.stack([rows.mean(axis=0) for rows in members])

    def mapped(vectors: Vectors, centres: Floats, matrix: Floats) -> Floats:
        centred = unit(vectors.values) - centres[np.searchsorted(codes, vectors.languages)]
        return unit(centred @ matrix)

    scores: list[tuple[float, Params]] = []
    for params, *map_ in baseline_maps(units, means):
        progress("Scoring the baselines", len(scores), None)
        rankings = [
            top_k(mapped(p.queries, *map_), mapped(p.documents, *map_), task.k) for p in pools
        ]
        scores.append((quality(pools, rankings), params))
    best, params = max(scores, key=lambda score: score[0])
    share = (task.target - task.baseline) / (1 - task.baseline)
    return Scale(baseline=best, target=best + share * (1 - best), best_baseline=params)


def recall(pools: Sequence[Pool], rankings: Sequence[Ranking]) -> float:
    """The share of a query's relevant documents in its top k, averaged over all queries."""
    shares = [
        hits(ranking.rows, pool.relevant).sum(axis=1) / (pool.relevant >= 0).sum(axis=1)
        for pool, ranking in zip(pools, rankings, strict=True)
    ]
    return float(np.concatenate(shares).mean())

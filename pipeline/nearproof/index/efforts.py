"""From an effort to a search, and whether that search keeps what the effort promises."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from nearproof.errors import InputError
from nearproof.index.arrays import Vectors
from nearproof.index.built import Built
from nearproof.index.config import IndexConfig
from nearproof.index.plans import UNUSUAL_SHARE, CentroidDistances, Plan
from nearproof.index.runner import PlanRunner, SearchResult

_CHECKED_QUERIES = 64
_WIDER = 4
_FAR_SHARE = 0.1

_FOREIGN_QUERIES = (
    "These queries are further from the indexed vectors than those that the efforts were tuned "
    "on, so their recall is probably lower than the effort promises. Call "
    "index.tune(sample_queries) with a few hundred like them."
)
_NOT_EXACT = (
    "This index has no original vectors, so effort=inf is not exact: it ranks all rows by their "
    "codes. Exact search needs originals=True, and a memory_bytes with room for them or vectors "
    "in a memory-mapped file."
)


class RecallWarning(UserWarning):
    """The index can tell that it will find fewer neighbours than were asked for."""


@dataclass(frozen=True)
class Choice:
    plan: Plan | None
    """None is exact search."""
    kept_recall: float | None = None
    """At the default effort, with originals: foreign queries get more work, to reach this too."""
    warning: str | None = None


def effort_for(built: Built, config: IndexConfig, recall: float) -> tuple[float, str | None]:
    """The effort, and a warning if none reaches the recall."""
    curve, top = built.curve, built.curve.points[-1]
    if recall <= top.recall:
        return curve.effort_for(recall), None
    if built.originals:
        # A curve ends early where the lists cost more than exact search, or stop finding more.
        return curve.effort_for(recall) if top.recall >= config.recall else math.inf, None
    return top.effort, (
        f"Recall {recall:.4g} was asked for, and the most that was measured on this index is "
        f"{top.recall:.4g}. It has no vectors to rerank on: see originals and memory_bytes."
    )


def choose(
    built: Built, runner: PlanRunner, config: IndexConfig, k: int, effort: float | None
) -> Choice:
    if effort is not None and not effort > 0:
        raise InputError(f"effort must be a positive number, not {effort}.")
    curve, is_default, warning = built.curve, effort is None, None
    aim = 1 - (1 - config.recall) / 2  # real queries tend to be harder than held-out rows
    if effort is None:
        effort = effort_for(built, config, aim)[0]
        # Another k than the one tuned for is harder too.
        effort *= max(k / curve.k, curve.k / k) ** 0.4
        effort *= built.wear.caution if built.wear else 1
        warning = effort_for(built, config, config.recall)[1]
    elif math.isinf(effort) and not built.originals:
        warning = _NOT_EXACT
    if math.isinf(effort) and built.originals:
        return Choice(None)

    plan = curve.plan(float(effort), k)
    if effort > curve.points[-1].effort:
        plan = replace(plan, refine=runner.has_tails)
    plan = runner.fitted(replace(plan, exact=True) if is_default else plan, k)
    is_beyond = effort > curve.points[-1].effort or runner.exhausts(plan, k)
    if is_beyond and runner.full_cost(plan) > runner.flat_cost(k):
        return Choice(None)
    return Choice(plan, aim if is_default and built.originals else None, warning)


def search(
    runner: PlanRunner, queries: Vectors, k: int, choice: Choice, tuned_on: CentroidDistances
) -> tuple[SearchResult, str | None]:
    """The answers, and what the user has to be warned of."""
    if choice.plan is None:
        return runner.search_flat(queries, k), None
    if choice.kept_recall:
        found = _with_room(runner, queries, k, choice.plan)
    else:
        found = runner.search_fully(queries, k, choice.plan)
    # Chance alone can make this share of a batch unusual. It is over 1 for a few queries.
    tolerated = 2 * UNUSUAL_SHARE + 1.5 / math.sqrt(len(queries) or 1)
    if found.work.max_centroid_distance <= (tuned_on.rare if tolerated >= 1 else tuned_on.usual):
        return found, choice.warning

    far = found.centroid_distances > tuned_on.far
    unusual = np.count_nonzero(found.centroid_distances > tuned_on.usual) / len(queries)
    are_foreign = unusual > tolerated or np.count_nonzero(far) > _FAR_SHARE * len(queries)
    if not choice.kept_recall:
        return found, _FOREIGN_QUERIES if are_foreign else choice.warning
    # A few queries cannot show that they are foreign, so each rare one is taken to be.
    if are_foreign or tolerated >= 1:
        return _looking_further(runner, queries, found, choice.plan, choice.kept_recall), None
    if far.any():
        first = replace(found, distances=found.distances[far], ids=found.ids[far])
        again = _looking_further(runner, queries[far], first, choice.plan, choice.kept_recall)
        found.distances[far], found.ids[far] = again.distances, again.ids
    return found, None


def _with_room(runner: PlanRunner, queries: Vectors, k: int, plan: Plan) -> SearchResult:
    """Searches, and then again for the queries whose shortlists were crowded, until none is.

    They lie in a cluster too tight for the codes, so all its rows have to be reranked.
    """
    found = again = runner.search_fully(queries, k, plan)
    numbers: NDArray[np.int64] | None = None
    while crowded := again.work.crowded:
        numbers = np.array(crowded) if numbers is None else numbers[crowded]
        wider = runner.fitted(plan.with_room(_WIDER), k)
        if wider.max_shortlist == plan.max_shortlist or runner.full_cost(wider) > runner.flat_cost(
            k
        ):
            again = runner.search_flat(queries[numbers], k)
        else:
            plan, again = wider, runner.search_fully(queries[numbers], k, wider)
        found.distances[numbers], found.ids[numbers] = again.distances, again.ids
    return found


def _looking_further(
    runner: PlanRunner, queries: Vectors, found: SearchResult, plan: Plan, recall: float
) -> SearchResult:
    """Widens the plan that gave `found`, until a far wider one finds some queries no more."""
    k, first_plan = found.ids.shape[1], plan
    some = np.linspace(0, len(queries) - 1, min(len(queries), _CHECKED_QUERIES), dtype=int)
    distances = found.distances[some]
    while True:
        wider = runner.fitted(replace(plan.widened(_WIDER), refine=runner.has_tails), k)
        is_last = runner.full_cost(wider) > runner.flat_cost(k) or runner.exhausts(wider, k)
        asked = queries[some]
        better = runner.search_flat(asked, k) if is_last else _with_room(runner, asked, k, wider)
        if len(some) == len(queries) and is_last:
            return better
        if (distances <= better.distances[:, -1:]).mean() >= recall:
            break
        if is_last:
            return runner.search_flat(queries, k)
        plan, distances = wider, better.distances
    if len(some) == len(queries):
        return better
    return found if plan is first_plan else _with_room(runner, queries, k, plan)

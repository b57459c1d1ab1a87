"""Finds the cheapest plan for each recall, by searching for queries whose answers are known."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from nearproof.index.arrays import Floats
from nearproof.index.plans import CentroidDistances, CurvePoint, EffortCurve, Plan
from nearproof.index.runner import PlanRunner
from nearproof.progress import Progress

_MOST_STEPS = 150
_WHAT = "Tuning the efforts"


def _more(count: int) -> int:
    return max(count + 1, round(1.35 * count))


_MOVES: dict[str, Callable[[Plan], Plan]] = {
    "groups": lambda plan: replace(plan, groups=_more(plan.groups)),
    "nprobe": lambda plan: replace(plan, nprobe=_more(plan.nprobe)),
    "probe_radius": lambda plan: replace(plan, probe_radius=1.15 * plan.probe_radius),
    # Where both of these bind, neither gains anything alone.
    "both": lambda plan: _MOVES["nprobe"](_MOVES["probe_radius"](plan)),
    "margin": lambda plan: replace(plan, margin=1.2 * plan.margin + 0.01),
    "refine": lambda plan: replace(plan, refine=True, margin=max(plan.margin, 0.04)),
    "rerank_margin": lambda plan: replace(plan, rerank_margin=1.5 * plan.rerank_margin + 0.002),
}


@dataclass(frozen=True)
class _TriedPlan:
    plan: Plan
    recall: float
    cost: float
    shortlisted: float


def near_exact_neighbours(
    runner: PlanRunner, queries: Floats, k: int, tolerance: float
) -> NDArray[np.int64]:
    """Widens a search on the originals until fewer than `tolerance` of its answers change."""
    rerank_margin = 0.03 if runner.has_tails else math.inf
    plan = Plan(32, 64, math.inf, 0.2, 8 * k + 64, runner.has_tails, rerank_margin, exact=False)
    # Each round would read the same rows from the disk again, so there only the last ones read.
    spare_disk = runner.reads_file and runner.has_tails

    def search(plan: Plan) -> NDArray[np.int64]:
        tried = replace(plan, rerank_margin=0) if spare_disk else plan
        return runner.search_fully(queries, k, tried).ids

    found = search(plan)
    while not runner.exhausts(plan, k):
        plan = plan.widened(3)
        before, found = found, search(plan)
        if 1 - recalls(before, found).mean() < tolerance:
            break
    # The shorter the codes, the further down their ranking a true neighbour may be.
    while spare_disk:
        reranking = replace(plan, rerank_margin=rerank_margin)
        before, found = found, runner.search_fully(queries, k, reranking).ids
        if 1 - recalls(before, found).mean() < tolerance or rerank_margin > plan.margin:
            break
        rerank_margin *= 2
    return found


def calibrate(
    runner: PlanRunner,
    queries: Floats,
    truth: NDArray[np.int64],
    start: Plan,
    top_recall: float,
    progress: Progress,
    standard_errors: float = 0,
) -> EffortCurve:
    """Climbs from `start`, always by the move that gains the most recall for its cost.

    Each recall is credited less `standard_errors`, so that it holds for other such queries too.
    """
    count, k = truth.shape

    def attempt(plan: Plan) -> _TriedPlan:
        found = runner.search(queries, k, plan)
        recall = credited_recall(found.ids, truth, standard_errors)
        cost = runner.costs.of_work(plan, found.work, count)
        return _TriedPlan(plan, recall, cost, found.work.shortlisted / count)

    def moves(plan: Plan) -> list[str]:
        may_rerank = runner.has_originals and (plan.refine or not runner.has_tails)
        usable = {
            "groups": plan.groups < runner.groups,
            "nprobe": plan.nprobe < runner.lists,
            "probe_radius": plan.nprobe > 1,
            "both": plan.nprobe < runner.lists and runner.geometry.widens_jointly,
            "margin": plan.refine or plan.rerank_margin > 0,
            "refine": runner.has_tails and not plan.refine,
            "rerank_margin": may_rerank and plan.rerank_margin < math.inf,
        }
        return [name for name in _MOVES if usable[name]]

    def with_room(plan: Plan, trial: _TriedPlan) -> Plan:
        room = round(3 * runner.assignments * trial.shortlisted)
        return replace(plan, max_shortlist=max(plan.max_shortlist, room))

    trials = [attempt(start)]
    # A move's last gain stands in for its next, until it looks the best and is tried again.
    gains: dict[str, float] = {}
    while len(trials) < _MOST_STEPS and (now := trials[-1]).recall < top_recall:
        progress(_WHAT, now.recall, top_recall)
        if now.cost > runner.flat_cost(k) + trials[0].cost:
            break
        tried: dict[str, _TriedPlan] = {}
        names = moves(now.plan)
        while names and (best := max(names, key=lambda n: gains.get(n, math.inf))) not in tried:
            tried[best] = trial = attempt(with_room(_MOVES[best](now.plan), now))
            gains[best] = (trial.recall - now.recall) / max(trial.cost - now.cost, 0.01 * now.cost)
        if names and gains[best] > 0:
            trials.append(tried[best])
            # Each move makes the others worth more, so an idle one has to come up again.
            gains = {name: max(gain, gains[best] / 20) * 1.3 for name, gain in gains.items()}
        elif runner.exhausts(now.plan, k) or _stalled(trials):
            break
        else:
            trials.append(attempt(runner.fitted(now.plan.widened(1.5), k)))
            gains.clear()
    progress(_WHAT, top_recall, top_recall)
    points = _points(trials, runner.costs.scan(runner.entries / runner.lists, 1))
    return EffortCurve(k, points, CentroidDistances.of(centroid_distances(runner, queries)))


def centroid_distances(runner: PlanRunner, queries: Floats) -> Floats:
    """Each query's squared distance to its nearest centroid."""
    return runner.search(queries, 1, Plan(4, 1, 0, 0, 1, False, 0, exact=False)).centroid_distances


def recalls(found: NDArray[np.int64], truth: NDArray[np.int64]) -> NDArray[np.float64]:
    """For each query, the share of its true neighbours that were found."""
    both = np.sort(np.concatenate([found, truth], axis=1), axis=1)
    hits = ((both[:, 1:] == both[:, :-1]) & (both[:, 1:] >= 0)).sum(1)
    return np.asarray(hits / truth.shape[1])


def credited_recall(
    found: NDArray[np.int64], truth: NDArray[np.int64], standard_errors: float
) -> float:
    """The mean, less so many standard errors."""
    each = recalls(found, truth)
    return float(max(each.mean() - standard_errors * each.std() / math.sqrt(len(each)), 0))


def _stalled(trials: list[_TriedPlan]) -> bool:
    """Whether ten times the cost has bought next to nothing: the codes can tell no more."""
    now = trials[-1]
    return any(10 * old.cost < now.cost and now.recall - old.recall < 1e-3 for old in trials)


def _points(trials: list[_TriedPlan], list_cost: float) -> tuple[CurvePoint, ...]:
    points: list[CurvePoint] = []
    for trial in trials:
        effort = 1 + max(trial.cost - trials[0].cost, 0) / list_cost
        if not points or trial.recall > points[-1].recall:
            # A better plan may be no dearer, and still needs a stretch of efforts of its own.
            floor = points[-1].effort + 0.01 * trial.cost / list_cost if points else 1
            points.append(CurvePoint(max(effort, floor), trial.recall, trial.plan))
    return tuple(points)

"""Measures again what the efforts reach, once many rows have changed."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nearproof.index import efforts, tuning
from nearproof.index.arrays import Doubles, Floats, Longs, Vectors
from nearproof.index.built import Built
from nearproof.index.calibration import centroid_distances, credited_recall, recalls
from nearproof.index.config import IndexConfig
from nearproof.index.copies import draw_distinct
from nearproof.index.ids import RowIds
from nearproof.index.originals import CopiedVectors
from nearproof.index.plans import CentroidDistances, CurvePoint, EffortCurve
from nearproof.index.runner import PlanRunner
from nearproof.index.workers import Workers

_STEP = 1.4
"""From one effort that is measured to the next."""
_MOST_FURTHER_STEPS = 2
_MOST_CAUTION = 1e6
_THINNING = 0.6
"""Among half the rows, neighbours lie as far away as twice as many did. The work grows as this
power of their number, with room to spare."""


def measured(
    built: Built, vectors: Vectors, config: IndexConfig, workers: Workers, rng: np.random.Generator
) -> Built:
    """The plans stay if the index is of about the size that they were chosen for, and they do."""
    wear, sample, rows = built.wear, built.sample_queries, built.codes.rows
    assert wear and built.originals
    wear = wear._replace(measured_at=wear.changes, caution=1.0, strangers_tried_at=0)
    # Holding rows out reorders the lists, which searches are reading.
    codes = replace(built.codes, lists=built.codes.lists.copy(), ids=RowIds())
    count = tuning.held_out_count(rows - len(codes.equal_rows.ids), config.k)
    held_out = np.setdiff1d(draw_distinct(rows, count, codes.equal_rows, rng), codes.exact_rows)
    if not len(held_out):
        curve = tuning.exhaustive_curve(config.k, codes.tails.shape[1] > 0)
        return replace(built, curve=curve, wear=wear)
    trial = codes, built.originals, config, workers

    if wear.tuned_rows / 4 < rows < 4 * wear.tuned_rows:
        others, queries = codes, sample
        if queries is None:
            others, queries = tuning.holding_out(vectors, held_out[::2], *trial)
        runner = tuning.start_runner(others, built.originals, config, workers)
        truth = _truth(runner, queries, built.curve, min(1 - config.recall, 0.1))
        goal = min(1 - (1 - config.recall) / 2, built.curve.points[-1].recall)
        again = _again(built.curve, runner, queries, truth, goal, 0 if sample is None else 2)
        if again:
            return replace(built, curve=again, wear=wear)

    codes, curve = tuning.fitted_to_rows(vectors, held_out, *trial)
    codes = built.codes.with_list_bias(codes.routing.list_bias)
    built = replace(built, codes=codes, curve=curve, wear=wear._replace(tuned_rows=rows))
    return built if sample is None else tuning.tuned(built, sample, config, workers)


def caution(built: Built, ids: Sequence[int], config: IndexConfig, workers: Workers) -> float:
    """The factor on the default effort with which these rows, as queries, get the recall.

    They may be a new topic, which the axes see badly, and are too few to show in a fair sample.
    """
    wear, originals = built.wear, built.originals
    assert wear
    rows = built.rows_of(np.array(ids, np.int64))
    rows = rows[rows >= 0]
    if not (originals and len(rows)) or built.sample_queries is not None:
        return wear.caution
    runner = tuning.start_runner(built.codes, originals, config, workers)
    queries, k = originals.take(rows).astype(np.float32), config.k + 1  # each finds itself too

    def distances(factor: float) -> Floats:
        tried = replace(built, wear=wear._replace(caution=factor))
        choice = efforts.choose(tried, runner, config, k, None)
        # A search that notices foreign queries looks further by itself, which would take long here.
        plan = choice.plan
        return (
            runner.search_fully(queries, k, plan) if plan else runner.search_flat(queries, k)
        ).distances

    def missed(factor: float) -> Doubles:
        return np.asarray((distances(factor) > distances(4 * factor)[:, -1:]).sum(1) / config.k)

    factor, allowed = wear.caution, 1 - config.recall
    each = missed(factor)
    if each.mean() > allowed + 2 * each.std() / math.sqrt(len(each)):
        while each.mean() > allowed / 2 and factor < _MOST_CAUTION:
            factor *= _STEP
            each = missed(factor)
    return factor


def as_searched(built: Built) -> Built:
    """An index that cannot measure again makes up for its removed rows with wider plans."""
    wear, rows = built.wear, built.codes.rows
    if not wear:
        return built
    if isinstance(built.originals, CopiedVectors) and wear.changes - wear.measured_at <= rows:
        return built  # or else memory has no room to measure
    factor = (wear.tuned_rows / max(rows, 1)) ** _THINNING
    if factor <= 1.01:
        return built
    points = (replace(point, plan=point.plan.widened(factor)) for point in built.curve.points)
    return replace(built, curve=replace(built.curve, points=tuple(points)))


def _truth(runner: PlanRunner, queries: Floats, curve: EffortCurve, tolerance: float) -> Longs:
    """Widens the best plan until few answers change. The last search misses far fewer still."""
    plan = replace(curve.points[-1].plan, exact=True, refine=runner.has_tails)
    found = runner.search_fully(queries, curve.k, plan).ids
    while True:
        plan = runner.fitted(plan.widened(3), curve.k)
        before, found = found, runner.search_fully(queries, curve.k, plan).ids
        if 1 - recalls(before, found).mean() < tolerance or runner.exhausts(plan, curve.k):
            return found


def _again(
    curve: EffortCurve,
    runner: PlanRunner,
    queries: Floats,
    truth: Longs,
    goal: float,
    standard_errors: float,
) -> EffortCurve | None:
    """The same plans with their recalls of today. None if they fall far short of the goal."""

    def recall(point: CurvePoint) -> float:
        found = runner.search(queries, truth.shape[1], point.plan)
        return credited_recall(found.ids, truth, standard_errors)

    points, seen = list(curve.points), dict[float, float]()
    for point in points:
        if point is points[-1] or point.effort >= _STEP * max(seen, default=0):
            seen[point.effort] = recall(point)
    while seen[(top := points[-1]).effort] < goal:
        if len(points) == len(curve.points) + _MOST_FURTHER_STEPS:
            return None
        points.append(CurvePoint(_STEP * top.effort, 1, top.plan.widened(_STEP)))
        seen[points[-1].effort] = recall(points[-1])

    # The misses fall about as a power of the effort.
    misses = np.log(np.maximum(1 - np.array(list(seen.values())), 0.5 / truth.size))
    between = np.interp(np.log([point.effort for point in points]), np.log(list(seen)), misses)
    rising: list[CurvePoint] = []
    for point, found in zip(points, (1 - np.exp(between)).clip(0).tolist(), strict=True):
        if not rising or found > rising[-1].recall:
            rising.append(replace(point, recall=found))
    distances = CentroidDistances.of(centroid_distances(runner, queries))
    return EffortCurve(curve.k, tuple(rising), distances)

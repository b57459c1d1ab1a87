"""Chooses the queries to calibrate on, and finds their true neighbours."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from nearproof.index.arrays import Floats, Vectors, squared_norms
from nearproof.index.built import Built
from nearproof.index.calibration import calibrate, near_exact_neighbours
from nearproof.index.codes import Codes
from nearproof.index.config import IndexConfig
from nearproof.index.list_bias import choose_list_bias
from nearproof.index.originals import CopiedVectors, MappedVectors, Originals
from nearproof.index.plans import EVERYTHING, CurvePoint, EffortCurve, Plan
from nearproof.index.runner import PlanRunner
from nearproof.index.workers import Workers

_FEWEST_ROWS_TO_CALIBRATE = 1000
_NEARLY_ALL = 0.98
_MOST_NEAR_COPIES = 64
_NEAR_COPY_GAP = 10
"""The first true neighbour's squared distance is this many times that of the last near copy."""


def query_count(k: int) -> int:
    """To calibrate on. With a small k each query says less, and with a large k it costs more."""
    return max(5000 // k, min(1000, 100_000 // k), 16)


def held_out_count(rows: int, k: int) -> int:
    return min(query_count(k), rows // 5) if rows >= _FEWEST_ROWS_TO_CALIBRATE else 0


def start_runner(
    codes: Codes, originals: Originals | None, config: IndexConfig, workers: Workers
) -> PlanRunner:
    return PlanRunner(codes, originals, workers.kernel, workers.threads, config.working_bytes)


def exhaustive_plan(has_tails: bool) -> Plan:
    return Plan(1, 1, 0, 0, 1, has_tails, 0, exact=True).widened(math.inf)


def exhaustive_curve(k: int, has_tails: bool) -> EffortCurve:
    return EffortCurve(k, (CurvePoint(1, 1, exhaustive_plan(has_tails)),))


def is_exhaustive(curve: EffortCurve) -> bool:
    return curve.points[0].plan.nprobe == EVERYTHING


def holding_out(
    rows: Vectors,
    held_out: NDArray[np.int64],
    codes: Codes,
    reference: Originals,
    config: IndexConfig,
    workers: Workers,
) -> tuple[Codes, Floats]:
    """The codes without the held-out rows, and those rows as queries."""
    queries = rows[held_out].astype(np.float32, order="C")
    others = codes.hiding(held_out, workers)
    near = _near_copies(start_runner(others, reference, config, workers), queries, codes)
    if (near >= 0).any():
        # Most of the rows have to stay, so large groups leave fewer queries.
        count = int(np.searchsorted(np.cumsum(1 + (near >= 0).sum(1)), codes.rows // 4))
        queries, held_out, near = queries[:count], held_out[:count], near[:count]
        others = codes.hiding(np.append(held_out, near[near >= 0]), workers)
    return others, queries


def fitted_to_rows(
    rows: Vectors,
    held_out: NDArray[np.int64],
    codes: Codes,
    originals: Originals | None,
    config: IndexConfig,
    workers: Workers,
) -> tuple[Codes, EffortCurve]:
    """Calibrates on base vectors, which are hidden meanwhile so that they are like new queries."""
    workers.progress("Finding the neighbours of held-out vectors", 0, None)
    reference = originals or MappedVectors.behind(rows) or CopiedVectors.borrowing(rows)
    others, queries = holding_out(rows, held_out, codes, reference, config, workers)
    runner = start_runner(others, reference, config, workers)
    k = min(config.k, runner.entries // codes.assignments)
    truth = near_exact_neighbours(runner, queries, k, min((1 - config.recall) / 6, 0.02))
    del runner  # and its working memory
    start = partial(start_runner, originals=originals, config=config, workers=workers)
    list_bias = choose_list_bias(others, start, queries, truth, config.recall)
    runner = start(others.with_list_bias(list_bias))
    curve = _curve(runner, queries, truth, config, workers, standard_errors=0)
    return codes.with_list_bias(list_bias), curve


def tuned(built: Built, sample: Floats, config: IndexConfig, workers: Workers) -> Built:
    """Calibrates on the user's queries. Without originals, the best that the codes find is true."""
    runner = start_runner(built.codes, built.originals, config, workers)
    if runner.exhausts(built.curve.points[0].plan, config.k):
        return replace(built, sample_queries=sample)
    workers.progress("Finding the neighbours of the sample queries", 0, None)
    k = min(config.k, built.codes.rows)
    if built.originals:
        truth = runner.search_flat(sample, k).ids
    else:
        truth = runner.search(sample, k, exhaustive_plan(runner.has_tails)).ids
    least_top = 0 if built.originals else _NEARLY_ALL
    curve = _curve(runner, sample, truth, config, workers, 2, least_top)
    if not built.originals:
        # Finding all of the codes' best is worth no more recall than was ever measured on them.
        best = built.curve.points[-1].recall / max(curve.points[-1].recall, 1e-9)
        points = (replace(point, recall=min(best, 1) * point.recall) for point in curve.points)
        curve = replace(curve, points=tuple(points))
    return replace(built, curve=curve, sample_queries=sample)


def _curve(
    runner: PlanRunner,
    queries: Floats,
    truth: NDArray[np.int64],
    config: IndexConfig,
    workers: Workers,
    standard_errors: float,
    least_top: float = 0,
) -> EffortCurve:
    in_memory = runner.has_originals and not runner.reads_file
    # Without tails, the originals are what reranks. With them, exact distances are a luxury,
    # which L2 gets because its callers read the distances as lengths.
    reranks = in_memory and not runner.has_tails
    exact = reranks or (in_memory and config.metric == "l2")
    room = truth.shape[1] * runner.assignments + 8
    start = Plan(2, 1, 0.1, 0, room, False, math.inf if reranks else 0, exact)
    margin = runner.geometry.first_margin
    if reranks and margin < math.inf:
        start = replace(start, margin=margin, rerank_margin=margin, exact=False)
    elif runner.has_corrections:
        start = replace(start, margin=margin, refine=True)
    top_recall = max(1 - (1 - config.recall) / 3, least_top)
    goal = top_recall, workers.progress, standard_errors
    return calibrate(runner, queries, truth, start, *goal)


def _near_copies(runner: PlanRunner, queries: Floats, codes: Codes) -> NDArray[np.int64]:
    """For each query, the ids of the rows that are far nearer than all others, and then -1.

    They are found with no effort at all, and a new query has none. Left in, they would make every
    effort look better than it is.
    """
    k = _MOST_NEAR_COPIES + 1
    found = runner.search(queries, k, Plan(4, 3, math.inf, 0, 2 * k, False, math.inf, exact=True))
    projection = codes.projection
    if projection.radius and not projection.normalises:
        # The dot product is a distance only between vectors of one length.
        lengths = squared_norms(queries)[:, None]
        if lengths.min() < 0.9 * projection.radius**2:
            return np.full_like(found.ids, -1)
        squared = lengths - (1 - found.distances) + 1e-3 * lengths
    else:
        squared = found.distances if projection.radius else found.distances**2
    gaps = (squared[:, 1:] > _NEAR_COPY_GAP * squared[:, :-1]) & (found.ids[:, 1:] >= 0)
    before_a_gap = np.logical_or.accumulate(gaps[:, ::-1], axis=1)[:, ::-1]
    return np.where(before_a_gap, found.ids[:, :-1], -1)

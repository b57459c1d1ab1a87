"""Projects the time that a large index takes from two small ones of the same layout."""

import math
import time
from collections import defaultdict
from dataclasses import dataclass, replace

from nearproof.index.arrays import Floats, Vectors
from nearproof.index.building import build_as, study
from nearproof.index.codes import ASSIGNING, ENCODING
from nearproof.index.config import IndexConfig
from nearproof.index.layout import Layout
from nearproof.index.projection import Projection
from nearproof.index.routing import TRAINING
from nearproof.index.runner import PlanRunner
from nearproof.index.workers import Workers

SHRINK = 8
"""The larger trial has this many times the rows of the smaller."""
_OTHER = "other"
_EXACT_QUERIES = 1000


@dataclass(frozen=True)
class Forecast:
    layout: Layout
    build_s: float
    """With the vectors at hand: reading them from a disk comes on top."""
    query_s: float
    """For each query of a batch, at the configured recall."""
    trial_recall: float
    """The highest recall that the larger trial was tuned to."""
    exact_query_s: float = math.inf
    """For each query of a batch, by exact search. It is infinite without originals."""


@dataclass(frozen=True)
class _TimedBuild:
    layout: Layout
    seconds: dict[str, float]
    query_s: float
    exact_query_s: float
    recall: float


def forecast(
    sample: Vectors, queries: Floats, rows: int, config: IndexConfig, workers: Workers
) -> Forecast:
    started = time.perf_counter()
    layout, projection = study(sample, rows, config, workers)
    study_s = time.perf_counter() - started
    small, large = (
        _try(part, queries, replace(layout, rows=len(part)), projection, config, workers)
        for part in (sample[: len(sample) // SHRINK], sample)
    )
    growth = rows / len(sample)
    # Small indexes sit in the cache and pay mostly fixed costs, which would promise too much.
    exponent = min(max(math.log(large.query_s / small.query_s, SHRINK), 0.4), 1)
    # Routing a row grows with the number of groups, and is about half of assigning it.
    routing = (1 + layout.groups / large.layout.groups) / 2
    factors = {
        TRAINING: routing * layout.sample_rows / large.layout.sample_rows,
        ASSIGNING: routing * growth,
        ENCODING: growth,
        _OTHER: growth ** max(exponent, 0.6),  # mostly searches, up to a higher recall
    }
    build_s = study_s + sum(factors[phase] * seconds for phase, seconds in large.seconds.items())
    query_s = large.query_s * growth**exponent
    return Forecast(layout, build_s, query_s, large.recall, large.exact_query_s * growth)


def _try(
    rows: Vectors,
    queries: Floats,
    layout: Layout,
    projection: Projection,
    config: IndexConfig,
    workers: Workers,
) -> _TimedBuild:
    seconds: dict[str, float] = defaultdict(float)
    last = time.perf_counter()

    def time_phase(what: str, done: float, total: float | None) -> None:
        nonlocal last
        phase = next((p for p in (TRAINING, ASSIGNING, ENCODING) if what.startswith(p)), _OTHER)
        before, last = last, time.perf_counter()
        seconds[phase] += last - before
        workers.progress(f"Trial on {len(rows):,} rows: {what.lower()}", done, total)

    built = build_as(rows, layout, projection, config, replace(workers, progress=time_phase))
    runner = PlanRunner(
        built.codes, built.originals, workers.kernel, workers.threads, config.working_bytes
    )
    top = built.curve.points[-1].recall
    plan = built.curve.plan(built.curve.effort_for(min(config.recall, top)), config.k)
    times = []
    for _ in range(3):
        started = time.perf_counter()
        runner.search(queries, config.k, plan)
        times.append(time.perf_counter() - started)
    exact_query_s = math.inf
    if runner.has_originals:
        some, started = queries[:_EXACT_QUERIES], time.perf_counter()
        runner.search_flat(some, config.k)
        exact_query_s = (time.perf_counter() - started) / len(some)
    return _TimedBuild(layout, seconds, min(times) / len(queries), exact_query_s, top)

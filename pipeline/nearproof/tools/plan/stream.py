"""Projects a streaming task's default entry to its official runbook, from two smaller streams.

Each is a sliding window with the official proportions, of rows that are blended from the sample.
"""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearproof.data.runbook import Step
from nearproof.data.vectors import Array
from nearproof.errors import InputError
from nearproof.neighbours.driver.streaming import DrivenStream
from nearproof.neighbours.judge.stream_queries import blends
from nearproof.neighbours.record import SearchJob
from nearproof.neighbours.stream_record import stage_of
from nearproof.neighbours.stream_rules import RunbookTotals, StreamingTask
from nearproof.runs.helper_job import run_helper_job
from nearproof.runs.job import Request
from nearproof.spec.limits import Overrides
from nearproof.spec.submission import Submission
from nearproof.spec.units import format_duration
from nearproof.tools.plan.outlook import Need, Outlook, Planned

TRIAL_ROWS = 400_000
"""Alive at once, in the larger trial."""
_SHRINK, _QUERIES = 4, 2_000
_BATCHES_ALIVE = 13
"""The final runbook's largest batch is a little under this share of its `max_pts`."""
_STEEPEST = 0.5


@dataclass(frozen=True)
class _Trial:
    alive: int
    memory_bytes: int
    change_s: float
    """For each row that came or went."""
    query_s: float


def plan_stream(run: Planned) -> Outlook:
    task, limits = run.task, run.limits
    assert isinstance(task, StreamingTask)
    if not (book := task.official_runbook) or not task.official_rows:
        raise InputError(f"{task.name} has no official_runbook and official_rows to project to")
    scale = run.rows / task.official_rows
    alive, mean_alive = scale * book.max_pts, scale * book.searched_rows / book.searches
    small, large = _trials(run, book, min(TRIAL_ROWS, alive))

    def by_power(figure: Callable[[_Trial], float], rows: float) -> float:
        power = math.log(figure(large) / figure(small), large.alive / small.alive)
        return float(figure(large) * (rows / large.alive) ** min(max(power, 0), _STEEPEST))

    row_bytes = max(0, large.memory_bytes - small.memory_bytes) / (large.alive - small.alive)
    memory_bytes = round(large.memory_bytes + row_bytes * max(0, alive - large.alive))
    change_s = scale * (book.inserted + book.deleted) * by_power(lambda t: t.change_s, alive)
    asked = book.searches * run.queries
    least_s = change_s + asked * by_power(lambda trial: trial.query_s, mean_alive)
    needs = (
        Need("memory_bytes", memory_bytes, limits.memory_bytes),
        Need("change_s", change_s, None),
        Need("least_s", least_s, limits.search_timeout_s),
    )
    left_s = max(0, limits.search_timeout_s - change_s)
    notes = [
        *limits.notes,
        f"That leaves {format_duration(left_s / asked)} for each of the {asked:,} queries.",
        f"Memory is extended in a line to {alive:,.0f} rows alive and time by a power, from the "
        "two trials alone.",
    ]
    trial = f"streams of {small.alive:,} and {large.alive:,} rows, blended from {run.sample.label}"
    sizes = run.rows, run.queries, limits.threads
    return Outlook(task.name, *sizes, trial, needs, True, tuple(notes))


def _trials(run: Planned, book: RunbookTotals, alive: float) -> list[_Trial]:
    random, base = np.random.default_rng(0), run.sample.base
    batch = max(_SHRINK * run.task.k, int(alive / _BATCHES_ALIVE))
    count = max(_BATCHES_ALIVE, round(_BATCHES_ALIVE * book.inserted / book.max_pts))

    def made_up(rows: int) -> Array:
        run.progress("Making rows for the trials", 0, None)
        return blends(base, rows, random).take(np.arange(book.dim), axis=1, mode="wrap")

    batches, queries = [made_up(batch) for _ in range(count)], made_up(_QUERIES)

    def work(task: StreamingTask, job: SearchJob) -> list[_Trial]:
        submission, source = job.submission.load_entry(task.metric, task.scoring.max_probes)
        assert isinstance(submission, Submission)
        entry = DrivenStream(task, job, submission, source)
        sizes = batch // _SHRINK, batch
        return [_trial(entry, [rows[:size] for rows in batches], queries) for size in sizes]

    source, limits = run.sample.source, Overrides(cpus=run.request.overrides.cpus)
    request = Request(run.request.task, None, source.dataset, source.queries, overrides=limits)
    return run_helper_job(request, run.runner, run.progress, work)


def _trial(entry: DrivenStream, batches: list[Array], queries: Array) -> _Trial:
    size, dim = batches[0].shape
    alive, inserted = _BATCHES_ALIVE * size, len(batches) * size

    def steps() -> Iterator[tuple[Step, Any]]:
        for start, rows in zip(range(0, inserted, size), batches, strict=True):
            if start >= alive:
                yield Step(0, "delete", range(start - alive, start - alive + size)), None
            yield Step(0, "insert", range(start, start + size)), rows

    facts = {"dim": dim, "dtype": "float32", "max_pts": alive, "max_id": inserted}
    facts |= {"inserted": inserted, "deleted": inserted - alive, "searched_rows": 2 * alive}
    facts |= {"searches": 2, "queries": len(queries)}
    probe = next(iter(entry.probes.values()))
    with entry.replaying(stage_of(1), facts, probe) as replay:
        started = replay.stopwatch.seconds
        replay.play(steps())
        change_s = (replay.stopwatch.seconds - started) / (2 * inserted - alive)
        # An entry that spends whatever time it has now shows the least that it needs.
        replay.tell_deadline(time.monotonic())
        query_s = min(replay.search(queries, probe).search_s for _ in range(2)) / len(queries)
    return _Trial(alive, entry.record.stages[-1].peak_anonymous_bytes, change_s, query_s)

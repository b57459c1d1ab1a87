"""Takes a stage through the steps of a runbook, on one clock."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nearproof.data import Stream
from nearproof.data.runbook import Runbook, Step
from nearproof.data.vectors import Array
from nearproof.errors import InvalidOutput
from nearproof.neighbours.calls import Calls
from nearproof.neighbours.judge.answers import returned_rows
from nearproof.neighbours.record import SearchJob
from nearproof.neighbours.rules import NeighbourTask
from nearproof.neighbours.timing.laps import RECHECK
from nearproof.neighbours.timing.stopwatch import Stopwatch
from nearproof.runs.folder import SUBMITTED
from nearproof.sandbox.guest.channel import Message
from nearproof.sandbox.outcome import Failure
from nearproof.sandbox.session import Stage
from nearproof.spec.submission import Params, Submission

PROGRAM = "nearproof.neighbours.guest.streamer"
Totals = Mapping[str, Any]
"""What `StreamFacts` says of the data and the runbook."""
Loaded = tuple[Step, Array | None]
"""A step with its rows or its queries."""


@dataclass(frozen=True)
class Answered:
    step: int
    ids: Array
    """With -1 for whatever names no row."""
    search_s: float
    clock_s: float


def totals_of(data: Stream) -> Totals:
    base = data.base
    sizes = {"dim": base.dim, "max_id": base.rows, "queries": data.query_count}
    return {**sizes, "dtype": np.dtype(base.dtype).name, **runbook_totals(data.runbook)}


def runbook_totals(book: Runbook) -> dict[str, int]:
    def rows_in(*operations: str) -> int:
        return sum(len(step.ids) for step in book.steps if step.operation in operations)

    return {
        "max_pts": book.max_pts,
        "searches": len(book.searches),
        "inserted": rows_in("insert", "replace"),
        "deleted": rows_in("delete", "replace"),
        "searched_rows": sum(int(book.alive[number - 1]) for number in book.searches),
    }


def loaded(data: Stream, steps: Iterable[Step], batches: Iterator[Array]) -> Iterator[Loaded]:
    """Each search takes the next batch. A change of no ids is left out."""
    for step in steps:
        if step.operation == "search":
            yield step, next(batches)
        elif step.ids:
            yield step, data.base.block(step.rows.start, step.rows.stop) if step.rows else None


class Replay:
    """Its clock runs from before the entry is imported. Nothing is judged meanwhile."""

    def __init__(self, stage: Stage, job: SearchJob, k: int, totals: Totals, probe: Params) -> None:
        self.stage, self._progress = stage, job.progress
        self._k, self._totals, self._probe = k, totals, probe
        stage.receive()  # it is held at its gate
        self.stopwatch, self.step = Stopwatch(stage), 0
        self.deadline = time.monotonic() + job.limits.search_timeout_s
        stage.restart_clock(job.limits.search_timeout_s)
        stage.send(Message("go"))

    def play(self, steps: Iterator[Loaded]) -> list[Answered]:
        """A thread reads the next step while the entry works on this one."""
        answers: list[Answered] = []
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(next, steps, None)
            while due := coming.result():
                coming = reader.submit(next, steps, None)
                step, rows = due
                self.step = step.number
                if step.operation == "search":
                    assert rows is not None
                    answers.append(self.search(rows, self._probe))
                    self._progress("Playing the runbook", len(answers), self._totals["searches"])
                else:
                    span = {"start": step.ids.start, "stop": step.ids.stop}
                    arrays = {} if rows is None else {"xb": rows}
                    self.stage.request(Message(step.operation, span, arrays))
        return answers

    def search(self, queries: Array, params: Params) -> Answered:
        started = self.stopwatch.seconds
        reply = self.stage.request(Message("ask", {"params": params}, {"xq": queries}))
        ended, ids, shape = self.stopwatch.seconds, reply.arrays.get("ids"), (len(queries), self._k)
        if ids is None or ids.shape != shape:
            found = getattr(ids, "shape", None)
            raise InvalidOutput(f"search returned ids of shape {found}, expected {shape}.")
        rows = returned_rows(ids, self._totals["max_id"], "search").astype(np.int32)
        return Answered(self.step, rows, ended - started, ended)

    def tell_deadline(self, deadline: float) -> None:
        """Changes what the entry believes, and not its limit."""
        self.stage.request(Message("set_deadline", {"deadline": deadline}))


@contextmanager
def replaying(
    task: NeighbourTask,
    job: SearchJob,
    submission: Submission,
    name: str,
    totals: Totals,
    probe: Params,
) -> Iterator[Replay]:
    """A new stage, which holds a new index and can reach neither rows nor queries."""
    limits, replay = job.limits, None
    mounts = job.mounts(RECHECK, submission=job.out / SUBMITTED)
    reply_bytes = (64 << 20) + 8 * totals["queries"] * task.k
    try:
        with job.stage(name, PROGRAM, limits.search_timeout_s, mounts, reply_bytes) as stage:
            replay = Replay(stage, job, task.k, totals, probe)
            facts = {**totals, "probe": probe, "deadline": replay.deadline}
            begin(stage.request, task, job, submission, stage.paths, facts)
            yield replay
    except (Failure, InvalidOutput) as error:
        failure = error if isinstance(error, Failure) else Failure("invalid_output", str(error))
        place = f" That was at step {replay.step:,}." if replay and replay.step else ""
        raise Failure(failure.status, f"{failure}{place}", failure.machine_fault) from None


def begin(
    ask: Callable[[Message], Message],
    task: NeighbourTask,
    job: SearchJob,
    submission: Submission,
    paths: Mapping[str, str],
    facts: Totals,
) -> None:
    """Has a `Streamer` import the class, and make its empty index."""
    calls, code, limits = Calls(ask, task, submission), Path(paths["submission"]), job.limits
    if warning := calls.open(code, paths["scratch"], None, limits, job.request.seed).warning:
        job.note(warning[:400])
    fields = {"settings": submission.settings, "as_float32": task.vectors == "float32"}
    ask(Message("begin", fields | {"facts": {**facts, "seconds": limits.search_timeout_s}}))

"""Has a class entry load, build and answer in one stage, on the host's clock alone."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np
from pydantic import BaseModel

from nearproof.data.vectors import Array
from nearproof.errors import InputError, InvalidOutput
from nearproof.kinds.graph.data import GraphData, row_blocks
from nearproof.kinds.graph.rules import GraphTask
from nearproof.neighbours.calls import Calls
from nearproof.neighbours.driver.inputs import take_inputs
from nearproof.neighbours.driver.timing import least_seconds
from nearproof.neighbours.laps import Lap
from nearproof.neighbours.record import SearchJob
from nearproof.runs.folder import SUBMITTED
from nearproof.sandbox.clock import Spent
from nearproof.sandbox.files import evict
from nearproof.sandbox.guest.channel import Message
from nearproof.sandbox.session import Stage, parse_fields
from nearproof.spec.submission import Params, Submission

PROGRAM = "nearproof.kinds.graph.guest"
_JUDGING_S = 86_400
"""Lent to the stage's clock while the host judges. What is left over is taken back."""


class _Graphed(BaseModel):
    has_distances: bool


@dataclass(frozen=True)
class Span:
    """A stretch of the host's clock."""

    seconds: float
    cpu_s: float
    lost_s: float
    """The most of it that a busy machine can be to blame for."""

    @classmethod
    def between(cls, start: tuple[float, Spent], end: tuple[float, Spent]) -> "Span":
        seconds, spent = end[0] - start[0], end[1] - start[1]
        return cls(seconds, spent.cpu_s, min(seconds, spent.lost_s + spent.host_late_s))

    def __add__(self, other: "Span") -> "Span":
        return Span(*(value + vars(other)[name] for name, value in vars(self).items()))


@dataclass(frozen=True)
class GraphAnswer:
    build: Span
    """From before the submission was imported until it had listed its probes."""
    own: Span
    """From then, or from the call if it is not the first, until the last id had come."""
    threads: int
    blocks: Iterator[tuple[range, Array | None, Array]]
    """Rows, their distances and their ids. They can be read once."""

    @property
    def total(self) -> Span:
        return self.build + self.own

    @property
    def lap(self) -> Lap:
        total = self.total
        return Lap(
            total.seconds, least_seconds(total.seconds, total.lost_s, total.cpu_s, self.threads)
        )


class GraphBuilder:
    def __init__(
        self, task: GraphTask, job: SearchJob, submission: Submission, source: Path
    ) -> None:
        if job.request.index_from:
            raise InputError(f"--index-from does not apply to {task.name}, where the build counts")
        self.job, self.submission = job, submission
        self.task, data = take_inputs(task, job, submission.name, source)
        assert isinstance(data, GraphData)
        self.data = data
        if data.listed:
            job.watch.add(data.listed.matrix.location.path)
        job.prepare(submission.requirements, submission.own_code(job.out / SUBMITTED))

    @contextmanager
    def built(self, stage_name: str) -> Iterator["LiveGraph"]:
        """In a new container, which has nothing that an earlier one wrote."""
        job, vectors = self.job, self.data.base.path
        mounts = job.mounts(stage_name, submission=job.out / SUBMITTED, dataset=vectors)
        # Whatever the memory limit: loading counts, and cached pages could betray the sample.
        evict(vectors.resolve())
        with job.stage(stage_name, PROGRAM, job.limits.build_timeout_s, mounts) as stage:
            yield LiveGraph(self, stage)


class LiveGraph:
    """A stage that has built the submission's index."""

    def __init__(self, builder: GraphBuilder, stage: Stage) -> None:
        self._stage, self._job, self._data = stage, builder.job, builder.data
        job, paths = builder.job, stage.paths
        calls = Calls(stage.request, builder.task, builder.submission)
        base = replace(builder.data.base, path=Path(paths["dataset"]))
        stage.receive()  # the prelude is waiting
        job.progress("Loading and building", 0, None)
        started = self._start()
        stage.send(Message("go"))
        opened = calls.open(
            Path(paths["submission"]), paths["scratch"], base, job.limits, job.request.seed
        )
        self.probes = calls.build().probes
        built = self._stop()
        self._build = Span.between(started, built)
        # The entry could work on between two readings, so its first answer has no gap before it.
        self._running_since: tuple[float, Spent] | None = built
        stage.begin("graph step", job.time_left(job.limits.search_timeout_s))
        if opened.warning:
            job.note(opened.warning[:400])

    @contextmanager
    def answer(self, params: Params) -> Iterator[GraphAnswer]:
        """The arrays wait on disk. What the caller then does is not held against the time limit."""
        started, self._running_since = self._running_since or self._start(), None
        with TemporaryFile(dir=self._job.out) as ids, TemporaryFile(dir=self._job.out) as distances:
            reply = self._stage.request(Message("graph", {"params": params}))
            has_distances = parse_fields(_Graphed, reply).has_distances
            self._fetch("ids", ids)
            own = Span.between(started, self._stop())
            if has_distances:
                self._fetch("distances", distances)
            blocks = (
                (rows, np.load(distances) if has_distances else None, np.load(ids))
                for rows in row_blocks(self._data.base.rows, self._data.k)
            )
            judged_from = time.perf_counter()
            self._stage.credit_clock(_JUDGING_S)
            yield GraphAnswer(self._build, own, self._job.limits.threads, blocks)
            self._stage.credit_clock(time.perf_counter() - judged_from - _JUDGING_S)

    def _fetch(self, name: str, spool: IO[bytes]) -> None:
        for rows in row_blocks(self._data.base.rows, self._data.k):
            asked = Message("rows", {"name": name, "start": rows.start, "stop": rows.stop})
            values = self._stage.request(asked).arrays.get("values")
            if values is None or values.shape != (len(rows), self._data.k):
                raise InvalidOutput(
                    f"The stage did not send the {name} of the rows from {rows.start}."
                )
            np.save(spool, values)
        spool.seek(0)

    def _start(self) -> tuple[float, Spent]:
        spent = self._stage.spent()
        return time.perf_counter(), spent

    def _stop(self) -> tuple[float, Spent]:
        return time.perf_counter(), self._stage.spent()

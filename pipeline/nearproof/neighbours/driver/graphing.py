"""Has a class entry load, build and answer in one stage, on the host's clock alone."""

import json
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np
from pydantic import BaseModel

from nearproof.data.graph import GraphData, row_blocks
from nearproof.data.vectors import Array
from nearproof.errors import InputError, InvalidOutput
from nearproof.neighbours.calls import Calls
from nearproof.neighbours.driver.class_entry import ClassEntry
from nearproof.neighbours.judge.answers import numbering_hint
from nearproof.neighbours.judge.graph_answers import Block, checked, write_graph
from nearproof.neighbours.judge.tally import Tally, sampled_in
from nearproof.neighbours.record import SearchJob, SearchProbe
from nearproof.neighbours.rules import NeighbourTask
from nearproof.neighbours.timing.laps import Attempt
from nearproof.neighbours.timing.stopwatch import Stopwatch, Timing
from nearproof.runs.folder import SUBMITTED
from nearproof.sandbox.files import reset_page_cache
from nearproof.sandbox.guest.channel import Message
from nearproof.sandbox.session import Stage, parse_fields
from nearproof.spec.submission import Params, Submission

PROGRAM = "nearproof.neighbours.guest.grapher"
_JUDGING_S = 86_400
"""Lent to the stage's clock while the host judges. What is left over is taken back."""


class _Graphed(BaseModel):
    has_distances: bool


@dataclass(frozen=True)
class GraphAnswer:
    timing: Timing
    """The build's time, and that from the call until the last id had come."""
    blocks: Iterator[tuple[range, Array | None, Array]]
    """Rows, their distances and their ids. They can be read once."""


class GraphBuilder(ClassEntry):
    data: GraphData
    sweeping, hint = "Making the graphs", ""

    def __init__(
        self, task: NeighbourTask, job: SearchJob, submission: Submission, source: Path
    ) -> None:
        if job.request.index_from:
            raise InputError(f"--index-from does not apply to {task.name}, where the build counts")
        super().__init__(task, job, submission, source)
        if self.data.listed:
            job.watch.add(self.data.listed.matrix.location.path)

    @contextmanager
    def built(self) -> Iterator["LiveGraph"]:
        self.job.record.probes = []  # those of a resumed run were charged another build
        with self.restarted("build") as live:
            self.choose_probes(live.probes)
            yield live

    def explain(self) -> str:
        return self.hint

    @contextmanager
    def restarted(self, name: str) -> Iterator["LiveGraph"]:
        job, vectors = self.job, self.data.base.path
        job.total_time.rewind()
        mounts = job.mounts("build", submission=job.out / SUBMITTED, dataset=vectors)
        # Whatever the memory limit: loading counts, and cached pages could betray the sample.
        reset_page_cache([mount.source for mount in mounts.values()], 0)
        with job.stage(name, PROGRAM, job.limits.build_timeout_s, mounts) as stage:
            yield LiveGraph(self, stage)


class LiveGraph:
    """A stage that has built the submission's index."""

    def __init__(self, builder: GraphBuilder, stage: Stage) -> None:
        self.stage, self._job, self._data = stage, builder.job, builder.data
        self._builder = builder
        self._trials: dict[str, tuple[Array, float]] = {}
        job, paths = builder.job, stage.paths
        calls = Calls(stage.request, builder.task, builder.submission)
        base = replace(builder.data.base, path=Path(paths["dataset"]))
        stage.receive()  # it is held at its gate
        job.progress("Loading and building", 0, None)
        # The entry could work on between two readings, so one watch runs until its first answer.
        self._stopwatch: Stopwatch | None = Stopwatch(stage)
        stage.send(Message("go"))
        opened = calls.open(
            Path(paths["submission"]), paths["scratch"], base, job.limits, job.request.seed
        )
        self.probes = calls.build().probes
        self.start_s = self._stopwatch.seconds
        self._build = Timing(self.start_s, 0, False)
        stage.restart_clock(job.total_time.cut(job.limits.search_timeout_s), "graph step")
        if opened.warning:
            job.note(opened.warning[:400])

    def attempt(self, number: int, params: Params, *, writes: bool) -> Attempt:
        job, data, files = self._job, self._data, self._builder.files
        tally = Tally(data, self._builder.task.scoring.edition)
        with self.answer(params) as answer:
            seconds, build_s = answer.timing.seconds, self._build.seconds

            def counted() -> Iterator[Block]:
                for rows, distances, ids in checked(answer.blocks, data.base, data.metric):
                    tally.add(rows, ids)
                    yield rows, distances, ids

            if writes:
                job.record.buildtime = build_s
                about = files.metadata(json.dumps(params), build_s, seconds - build_s)
                path = job.out / files.file(number)
                write_graph(path, (data.base.rows, data.k), counted(), about)
            else:
                deque(counted(), maxlen=0)
            probe = tally.probe(str(files.file(number)), params, seconds)
            self._builder.hint = self._builder.hint or numbering_hint(tally.sampled_ids, data)
        timed = {"number": number, "host_querytime": seconds, "lost_s": answer.timing.lost_s}
        kept = SearchProbe.model_validate(timed | probe.model_dump())
        return Attempt(kept, answer.timing.is_disturbed)

    def trial(self, params: Params, queries: Array) -> tuple[Array, float]:
        """One graph answers for both halves of the sample."""
        data, key = self._data, json.dumps(params)
        if key not in self._trials:
            with self.answer(params) as answer:
                blocks = checked(answer.blocks, data.base, data.metric)
                ids = np.concatenate([ids[sampled_in(data, rows)] for rows, _, ids in blocks])
            self._trials[key] = ids, 1000 * answer.timing.seconds / data.base.rows
        ids, latency_ms = self._trials[key]
        return ids[queries], latency_ms

    @contextmanager
    def answer(self, params: Params) -> Iterator[GraphAnswer]:
        """The arrays wait on disk. What the caller then does is not held against the time limit."""
        first, self._stopwatch = self._stopwatch, None
        with TemporaryFile(dir=self._job.out) as ids, TemporaryFile(dir=self._job.out) as distances:
            stopwatch = first or Stopwatch(self.stage)
            reply = self.stage.request(Message("graph", {"params": params}))
            has_distances = parse_fields(_Graphed, reply).has_distances
            self._fetch("ids", ids)
            timing = stopwatch.stop()
            if first:
                self._build = replace(timing, seconds=self._build.seconds)
            if has_distances:
                self._fetch("distances", distances)
            blocks = (
                (rows, np.load(distances) if has_distances else None, np.load(ids))
                for rows in row_blocks(self._data.base.rows, self._data.k)
            )
            judged_from = time.perf_counter()
            self.stage.credit_clock(_JUDGING_S)
            yield GraphAnswer(timing if first else self._build + timing, blocks)
            self.stage.credit_clock(time.perf_counter() - judged_from - _JUDGING_S)

    def _fetch(self, name: str, spool: IO[bytes]) -> None:
        for rows in row_blocks(self._data.base.rows, self._data.k):
            asked = Message("rows", {"name": name, "start": rows.start, "stop": rows.stop})
            values = self.stage.request(asked).arrays.get("values")
            if values is None or values.shape != (len(rows), self._data.k):
                raise InvalidOutput(
                    f"The stage did not send the {name} of the rows from {rows.start}."
                )
            np.save(spool, values)
        spool.seek(0)

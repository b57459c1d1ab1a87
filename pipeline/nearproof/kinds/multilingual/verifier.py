"""Takes a frozen transform through preparation and then the queries, by the task's rules.

The stage gets shuffled vectors and their languages. Ids, labels and the search stay on the host.
"""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from nearproof.kinds.multilingual.metric import Ranking, top_k
from nearproof.kinds.multilingual.pools import Floats, Pool, Vectors
from nearproof.kinds.multilingual.record import MultilingualJob
from nearproof.kinds.multilingual.rules import MultilingualTask
from nearproof.kinds.multilingual.score import Loss
from nearproof.sandbox.guest.channel import Message
from nearproof.sandbox.outcome import Failure, Status
from nearproof.sandbox.session import Stage, parse_fields
from nearproof.spec.units import format_duration

WARM_UP_QUERIES = 8
_ATTEMPTS = 3
_ONLY_ENDS_THE_QUERIES: tuple[Status, ...] = ("timeout", "crashed", "invalid_output")


class _Transformed(BaseModel):
    raised: str | None = None
    returned: str = "nothing"
    wrote_inputs: bool


class _Fingerprint(BaseModel):
    sha256: str


class BadAnswer(Failure):
    """One call went wrong, and the stage lives on. Uncaught, it ends the run."""

    def __init__(self, loss: Loss, problem: str) -> None:
        sentence = f"The transform {' '.join(problem.split())[:400].rstrip('.')}."
        super().__init__("crashed" if loss == "error" else "invalid_output", sentence)
        self.loss = loss


class Transform:
    """A submission's transform, loaded in a stage."""

    def __init__(self, stage: Stage, max_batch: int) -> None:
        self.stage, self.max_batch = stage, max_batch
        self.wrote_inputs = False
        stage.request(Message("load", {"folder": stage.paths["submission"]}))

    def __call__(self, vectors: Vectors, batch: int | None = None) -> Floats:
        """Its outputs at unit length."""
        step = min(batch or self.max_batch, self.max_batch)
        starts = range(0, len(vectors), step)
        return np.concatenate([self._call(vectors[start : start + step]) for start in starts])

    def shuffled(self, vectors: Vectors, random: np.random.Generator) -> Floats:
        """The same, but asked for in a random order."""
        order = random.permutation(len(vectors))
        return self(vectors[order])[np.argsort(order)]

    def fingerprint(self) -> str:
        return parse_fields(_Fingerprint, self.stage.request(Message("fingerprint"))).sha256

    def _call(self, vectors: Vectors) -> Floats:
        fields = {"languages": vectors.languages.tolist()}
        reply = self.stage.request(Message("transform", fields, {"vectors": vectors.values}))
        said, output = parse_fields(_Transformed, reply), reply.arrays.get("vectors")
        self.wrote_inputs |= said.wrote_inputs
        if said.raised:
            raise BadAnswer("error", f"raised {said.raised}")
        shape = vectors.values.shape
        if output is None or output.shape != shape or output.dtype != np.float32:
            raise BadAnswer("invalid", f"returned {said.returned}, not numbers of shape {shape}")
        if not np.isfinite(output).all():
            raise BadAnswer("invalid", "returned a vector that is not finite in float32")
        norms = np.linalg.norm(output.astype(np.float64), axis=1, keepdims=True)
        if not norms.all():
            raise BadAnswer("invalid", "returned a vector of zeros")
        return np.asarray(output / norms, np.float32)


@contextmanager
def open_transform(
    task: MultilingualTask, job: MultilingualJob, name: str, folder: Path
) -> Iterator[Transform]:
    program = "nearproof.kinds.multilingual.guest.transform"
    mounts = job.mounts(name, submission=folder)
    with job.stage(name, program, job.limits.search_timeout_s, mounts) as stage:
        yield Transform(stage, task.max_batch)


class Verification:
    """What one frozen folder makes of the queries of `pools`."""

    def __init__(self, task: MultilingualTask, job: MultilingualJob, pools: Sequence[Pool]) -> None:
        self._task, self._job, self._pools = task, job, pools
        self._random = np.random.default_rng(job.request.seed)
        self.rankings = [Ranking.unanswered(len(pool.queries), task.k) for pool in pools]
        self.lost: Counter[Loss] = Counter()
        self.times_s: list[float] = []
        self.answered: list[tuple[Vectors, Floats]] = []
        """Each input that got a valid output, and that output, for the audit to ask again."""
        self.wrote_inputs = False

    def run(self, name: str, folder: Path, public: Vectors) -> None:
        """`public` holds queries that are not scored. A failed preparation raises `Failure`."""
        prepared = False
        try:
            with open_transform(self._task, self._job, name, folder) as transform:
                documents = self._prepare(transform, public)
                prepared = True
                self._ask_all(transform, documents)
        except Failure as failure:
            if not prepared or failure.status not in _ONLY_ENDS_THE_QUERIES:
                raise
            waited = format_duration(self._task.hang_timeout_s)
            hang = f"The transform gave no answer for {waited}."
            for _ in range(sum(len(pool.queries) for pool in self._pools) - len(self.times_s)):
                self._lose("unanswered", hang if failure.status == "timeout" else str(failure))
        self.wrote_inputs = transform.wrote_inputs

    def _prepare(self, transform: Transform, public: Vectors) -> list[Floats]:
        self._job.progress("Transforming the documents", 0, None)
        documents = Vectors.join(pool.documents for pool in self._pools)
        outputs = transform.shuffled(documents, self._random)
        self.answered.append((documents, outputs))
        warm_up = public if len(public) else documents
        transform(warm_up[self._random.permutation(len(warm_up))[:WARM_UP_QUERIES]], batch=1)
        return np.split(outputs, np.cumsum([len(pool.documents) for pool in self._pools])[:-1])

    def _ask_all(self, transform: Transform, documents: list[Floats]) -> None:
        queries = [
            (pool.queries, ranking, searched, slice(row, row + 1))
            for pool, ranking, searched in zip(self._pools, self.rankings, documents, strict=True)
            for row in range(len(pool.queries))
        ]
        for done, turn in enumerate(self._random.permutation(len(queries))):
            self._job.progress("Searching", done, len(queries))
            asked, ranking, searched, row = queries[turn]
            if answer := self._ask(transform, asked[row], searched):
                ranking.fill(row, answer)

    def _ask(self, transform: Transform, query: Vectors, documents: Floats) -> Ranking | None:
        """A query is asked again if it was late only by what the machine took from it."""
        stage, allowed_s = transform.stage, self._task.query_timeout_s
        for _ in range(_ATTEMPTS):
            before = stage.spent()
            # A late answer is waited for, so that it takes none of the next query's time.
            stage.restart_clock(self._task.hang_timeout_s)
            started = time.perf_counter()
            try:
                output = transform(query)
                answer = top_k(output, documents, self._task.k)
            except BadAnswer as bad:
                self.times_s.append(time.perf_counter() - started)
                self._lose(bad.loss, str(bad))
                return None
            took_s = time.perf_counter() - started
            if took_s <= allowed_s:
                self.times_s.append(took_s)
                self.answered.append((query, output))
                return answer
            spent = stage.spent() - before
            if took_s - spent.lost_s - spent.host_late_s > allowed_s:
                self.times_s.append(took_s)
                self._lose("late", f"An answer took {format_duration(took_s)}.")
                return None
        reason = (
            f"A query was late {_ATTEMPTS} times, but only by as much as a busy machine took from "
            "it. Resume the run when the machine is quieter."
        )
        raise Failure("interrupted", reason, machine_fault=True)

    def _lose(self, loss: Loss, why: str) -> None:
        if not self.lost[loss]:
            self._job.note(f"First {loss} query: {why}")
        self.lost[loss] += 1

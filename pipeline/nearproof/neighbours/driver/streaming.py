"""Takes a streaming entry through the runbook: once for each probe, and again for the recheck.

The passes on the official queries give the result files, and choose the probe. The recall that
ranks comes from the recheck, whose queries are all new. So nothing here looks for kept answers.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryFile

from nearproof.data import Stream
from nearproof.data.vectors import Array
from nearproof.errors import InputError
from nearproof.neighbours.driver.class_entry import DrivenEntry
from nearproof.neighbours.driver.stream_replay import Answered, Replay, loaded, replaying, totals_of
from nearproof.neighbours.judge.stream_answers import Judged, judge, write_answers
from nearproof.neighbours.judge.stream_queries import FreshQueries
from nearproof.neighbours.record import RecheckRecord, SearchJob
from nearproof.neighbours.rules import NeighbourTask
from nearproof.neighbours.stream_record import (
    Pass,
    StepFigures,
    StreamProbe,
    StreamRecord,
    stage_of,
)
from nearproof.neighbours.timing.laps import RECHECK
from nearproof.neighbours.timing.stopwatch import is_much
from nearproof.neighbours.timing.verdict import too_busy
from nearproof.sandbox.outcome import Failure
from nearproof.spec.submission import Params, Submission
from nearproof.spec.units import format_duration

_SKIPPED = "--no-recheck: every search had the same queries, so kept answers may have helped."


class DrivenStream(DrivenEntry):
    data: Stream
    _allowed_ms: float

    def __init__(
        self, task: NeighbourTask, job: SearchJob, submission: Submission, source: Path
    ) -> None:
        if job.request.index_from or job.request.keep_index:
            raise InputError(f"{task.name} saves no index: drop --index-from and --keep-index")
        super().__init__(task, job, submission, source)
        self.choose_probes(submission.probes or [{}])
        assert isinstance(job.record, StreamRecord)
        self.record, self.totals = job.record, totals_of(self.data)
        self.files = replace(self.files, settings=submission.settings)
        self.replaying = partial(replaying, self.task, job, submission)
        self._failures: list[Failure] = []
        # For tuning, the last search that has at least the mean number of rows stands for all.
        book, mean = self.data.runbook, self.totals["searched_rows"] / self.totals["searches"]
        if short := sum(book.alive[step - 1] < task.k - 1 for step in book.searches):
            job.note(
                f"Too few rows are alive at {short:,} of the searches, so no entry can "
                "have a recall of 1."
            )
        self._typical = max(step for step in book.searches if book.alive[step - 1] >= mean)
        self.data = replace(self.data, truth=self.data.truth_at(self._typical))

    def run(self) -> None:
        job, record = self.job, self.record
        for number in sorted(self.probes.keys() - {probe.number for probe in record.probes}):
            with self._attempt(f"Probe {number}"):
                self._ask_official(number, self.probes[number])
        ranked = sorted(record.probes, key=lambda probe: -probe.official.recall)
        if ranked and not job.request.recheck:
            record.recheck = RecheckRecord(outcome="skipped", reason=_SKIPPED)
            job.note(_SKIPPED)
            return self._conclude(ranked[0], ranked[0].official, "the official queries")
        if ranked:
            with TemporaryFile(dir=job.out) as spool:
                queries = FreshQueries(self.data, spool, job.progress)
                for turn, probe in enumerate(ranked, 1):
                    with self._attempt(f"On new queries, probe {probe.number}"):
                        return self._recheck(probe, queries, turn)
        raise self._failures[-1]

    @contextmanager
    def _attempt(self, subject: str) -> Iterator[None]:
        """A probe that fails is out, and the others go on."""
        try:
            yield
        except Failure as failure:
            if failure.machine_fault or failure.status in ("interrupted", "violation"):
                raise
            self._failures.append(Failure(failure.status, f"{subject} failed. {failure}"))
            if len(self.probes) > 1:
                self.job.note(str(self._failures[-1]))

    def _ask_official(self, number: int, params: Params) -> None:
        data, record, judging = self.data, self.record, partial(judge, self.data)
        official, ids = self._play(stage_of(number), params, repeat(data.queries), judging)
        costs = official.seconds, record.stages[-1].peak_anonymous_bytes
        file = write_answers(self.files, data, number, params, ids, *costs)
        probe = StreamProbe(number=number, file=str(file), params=params, official=official)
        record.probes = sorted([*record.probes, probe], key=lambda probe: probe.number)
        self.job.save()

    def _recheck(self, probe: StreamProbe, queries: FreshQueries, turn: int) -> None:
        name = RECHECK if turn == 1 else f"{RECHECK}-{turn}"
        judging = partial(judge, self.data, truths=queries.truths, places=queries.judged)
        fresh = probe.fresh = self._play(name, probe.params, queries, judging)[0]
        self.record.recheck = RecheckRecord(
            outcome="confirmed" if turn == 1 else "replaced",
            reason="A new container was asked no query twice, and a secret sample of "
            f"{fresh.judged * len(fresh.steps):,} was judged. "
            f"On the official queries, probe {probe.number} had {probe.official.recall:.4f}.",
            probe=probe.number,
            fresh_stage=True,
            rounds=1,
            recall=fresh.recall,
            querytime=fresh.seconds,
        )
        self._conclude(probe, fresh, "new queries")

    def _play(
        self,
        name: str,
        params: Params,
        batches: Iterable[Array],
        judging: Callable[[list[Array]], Judged],
    ) -> tuple[Pass, list[Array]]:
        job, data = self.job, self.data
        with self.replaying(name, self.totals, params) as replay:
            answers = replay.play(loaded(data, data.runbook.steps, iter(batches)))
            timing = replay.stopwatch.stop()
        # An entry may fit its effort to the time that is left, so lost time can cost it recall.
        if timing.is_disturbed and is_much(timing.lost_s, job.limits.search_timeout_s):
            if job.request.recheck:
                raise too_busy(f"The {name} stage", timing.seconds, timing.lost_s)
            self.record.disturbed = True
        job.progress("Judging the answers", 0, None)
        judged = judging(ids := [answer.ids for answer in answers])
        job.watch.check()
        if judged.deleted:
            job.note(
                f"{judged.deleted:,} ids in the answers of the {name} stage were deleted or not "
                "yet inserted, and are misses."
            )
        figures = vars(judged) | {"seconds": timing.seconds, "lost_s": timing.lost_s}
        steps = list(map(_figures, answers, judged.step_recalls))
        return Pass.model_validate(figures | {"steps": steps}), ids

    def _conclude(self, probe: StreamProbe, ranking: Pass, queries: str) -> None:
        probe.count(ranking, self.data.query_count)
        self.record.winner, limit_s = probe.number, self.job.limits.search_timeout_s
        self.job.conclude(
            True,
            f"Probe {probe.number} had a mean recall of {ranking.recall:.4f} over "
            f"{len(ranking.steps):,} searches of {queries}, "
            f"in {format_duration(ranking.seconds)} of its {format_duration(limit_s)}.",
        )

    # Tuning

    @contextmanager
    def built(self) -> Iterator["PausedStream"]:
        """The index at the typical search. Those before it are left out."""
        steps, totals = self.data.runbook.steps, self.totals
        changes = [step for step in steps if step.operation != "search"]
        due = [step for step in changes if step.number < self._typical]
        with self.replaying(stage_of(1), totals, {}) as replay:
            replay.play(loaded(self.data, due, iter(())))
            done, total = (1 + sum(len(step.ids) for step in some) for some in (due, changes))
            left_s = self.job.limits.search_timeout_s - replay.stopwatch.seconds * total / done
            self._allowed_ms = 1000 * max(left_s, 1e-3) / (totals["searches"] * totals["queries"])
            yield PausedStream(replay, self)

    @property
    def latency_gate_ms(self) -> float:
        return self._allowed_ms


class PausedStream:
    def __init__(self, replay: Replay, entry: DrivenStream) -> None:
        self._replay, self._entry = replay, entry

    def trial(self, params: Params, queries: Array) -> tuple[Array, float]:
        self._replay.stage.restart_clock(self._entry.job.limits.search_timeout_s)
        answer = self._replay.search(self._entry.data.queries[queries], params)
        return answer.ids, 1000 * answer.search_s / len(queries)


def _figures(answer: Answered, recall: float) -> StepFigures:
    times = {"search_s": round(answer.search_s, 6), "clock_s": round(answer.clock_s, 3)}
    return StepFigures(step=answer.step, recall=round(recall, 7), **times)

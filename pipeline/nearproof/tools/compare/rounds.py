"""Holds the rounds of a comparison, until its interval is narrow or its time is up."""

import copy
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nearproof.errors import InputError
from nearproof.neighbours.driver.class_entry import ClassEntry
from nearproof.neighbours.kind import NeighbourKind, load_with_kind
from nearproof.neighbours.record import SearchJob
from nearproof.neighbours.rules import NeighbourTask
from nearproof.progress import Progress
from nearproof.runs.amending import load_amended
from nearproof.runs.helper_job import run_helper_job
from nearproof.runs.job import Request
from nearproof.runs.kind import submission_path
from nearproof.sandbox.runner import Runner
from nearproof.sandbox.turns import sharing_claims
from nearproof.spec.submission import Submission
from nearproof.tools.compare.estimate import (
    Round,
    SpeedUp,
    Timed,
    around,
    common_recall,
    estimate,
    ladder,
)
from nearproof.tools.compare.sides import Side, Swept, blaming, play_round

LABELS = "AB"
LEAST_ROUNDS = 6
_WHOLE_RUNS = (
    "An entry writes its own result files, so whole runs took turns. Its times are its own claims, "
    "unless the task times its container."
)


@dataclass(frozen=True)
class Duel:
    task: NeighbourTask
    sides: Sequence[Swept]
    recall: float
    """At which they were to be compared."""
    rounds: list[Round]
    estimate: SpeedUp


def run_comparison(
    requests: Sequence[Request],
    runner: Runner,
    progress: Progress,
    budget_s: float,
    rebuild: bool = False,
) -> Duel:
    """The two requests differ in their submissions."""
    task, kind = load_with_kind(requests[0].task)
    if not issubclass(kind.entry, ClassEntry):
        raise InputError(
            f"{task.name} does not rank by speed. Run both, and `nearproof report` gives their "
            "recalls with intervals."
        )
    task = task.with_tier(requests[0].tier)
    match = _Match(task, kind, requests, runner, progress, budget_s)
    rules = task.metric, task.scoring.max_probes, task.model_dump(by_alias=True)
    entries = [load_amended(submission_path(each), each, *rules).entry for each in requests]
    if not all(isinstance(entry, Submission) for entry in entries):
        return match.of_whole_runs()
    with sharing_claims():
        return match.of_classes([], rebuild)


@dataclass(frozen=True)
class _Match:
    task: NeighbourTask
    kind: NeighbourKind[Any]
    requests: Sequence[Request]
    runner: Runner
    progress: Progress
    budget_s: float

    def of_classes(self, sides: list[Side], rebuild: bool) -> Duel:
        """Opens B's job inside A's, so that both have a stage at once."""
        if len(sides) == len(self.requests):
            return self._play(
                [side.sweep() for side in sides],
                lambda order, recall: play_round([sides[place] for place in order], recall),
            )

        def work(task: NeighbourTask, job: SearchJob) -> Duel:
            label = LABELS[len(sides)]
            submission, source = job.submission.load_entry(task.metric, task.scoring.max_probes)
            assert isinstance(submission, Submission)
            with blaming(label, job):
                entry = self.kind.entry(task, job, submission, source)
                assert isinstance(entry, ClassEntry)
                side = Side(label, entry, rebuild)
            return self.of_classes([*sides, side], rebuild)

        # A runner remembers the image that it has prepared.
        runner = copy.copy(self.runner)
        return run_helper_job(self.requests[len(sides)], runner, self.progress, work)

    def of_whole_runs(self) -> Duel:
        swept = [self._run(place) for place in (0, 1)]
        swept[0].record.note(_WHOLE_RUNS)
        chosen = [{probe.number for probe in ladder(side.probes)} for side in swept]

        def again(place: int, recall: float) -> list[Timed]:
            probes = self._run(place).probes
            return around([p for p in probes if p.number in chosen[place]] or probes, recall)

        return self._play(swept, lambda order, recall: [again(place, recall) for place in order])

    def _run(self, place: int) -> Swept:
        def work(task: NeighbourTask, job: SearchJob) -> Swept:
            with blaming(LABELS[place], job):
                self.kind.drive(task, job)
            probes, skipped = job.record.probes, job.record.recheck and job.record.recheck.reason
            job.record.notes = [note for note in job.record.notes if note != skipped]
            timed = [
                Timed(number=p.number, recall=p.recall or 0, seconds=[p.seconds]) for p in probes
            ]
            return Swept(job.record, {probe.number: probe.params for probe in probes}, timed)

        request = replace(self.requests[place], recheck=False)
        return run_helper_job(request, self.runner, self.progress, work)

    def _play(
        self, swept: list[Swept], play: Callable[[Sequence[int], float], list[list[Timed]]]
    ) -> Duel:
        recall = common_recall(
            [ladder(side.probes) for side in swept], self.task.scoring.recall_gate
        )
        rounds: list[Round] = []
        started = time.monotonic()
        while True:
            for order in (0, 1), (1, 0):
                self.progress("Timing A and B in turns", len(rounds), None)
                answers = play(order, recall)
                rounds.append((answers[order[0]], answers[order[1]]))
            if len(rounds) < LEAST_ROUNDS:
                continue
            # Half of the next two rounds has to fit.
            expected_s = (time.monotonic() - started) * (1 + 1 / len(rounds))
            found = estimate(rounds, recall)
            if found.ratio.is_narrow or expected_s > self.budget_s:
                return Duel(self.task, swept, recall, rounds, found)

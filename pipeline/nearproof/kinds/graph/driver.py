"""Drives a task of kind `graph`: one build for all probes, and then the winner alone."""

import json
from collections.abc import Iterator

from nearproof.errors import InvalidOutput
from nearproof.kinds.graph import recheck
from nearproof.kinds.graph.answers import Block, checked, write_graph
from nearproof.kinds.graph.building import GraphBuilder, LiveGraph
from nearproof.kinds.graph.files import validate_graphs
from nearproof.kinds.graph.recheck import Rerun
from nearproof.kinds.graph.rules import GraphTask
from nearproof.kinds.graph.tally import Tally
from nearproof.neighbours.calls import chosen_probes
from nearproof.neighbours.driver.program_entry import run_program
from nearproof.neighbours.driver.verdict import (
    conclude,
    conclude_on,
    make_judge,
    note_single_timing,
    skip_recheck,
)
from nearproof.neighbours.judge.answers import numbering_hint
from nearproof.neighbours.laps import Lap, Pace
from nearproof.neighbours.record import RecheckRecord, SearchJob, SearchProbe
from nearproof.sandbox.outcome import Failure
from nearproof.spec.submission import Params, Program


def drive(task: GraphTask, job: SearchJob) -> None:
    submission, source = job.load_entry(task.metric, task.scoring.max_probes)
    if isinstance(submission, Program):
        return run_program(task, job, submission, source, validate_graphs)
    task.check_probe_count(submission)
    if submission.probes:
        chosen_probes(submission.probes, job.request.probes)
    try:
        _GraphRun(GraphBuilder(task, job, submission, source)).run()
    except InvalidOutput as error:
        raise Failure("invalid_output", str(error)) from None


class _GraphRun:
    def __init__(self, builder: GraphBuilder) -> None:
        self.builder, self.task, self.job, self.data = (
            builder,
            builder.task,
            builder.job,
            builder.data,
        )
        self.record, self.gate = self.job.record, self.task.scoring.recall_gate
        self.files = make_judge(self.task, self.job, self.data, builder.submission.name).files
        self._hint = ""
        if builder.submission.tuned_on == self.data.hashes["base"]:
            self.job.note(
                "The probes were tuned on these rows, so their recall here is optimistic."
            )

    def run(self) -> None:
        job, record = self.job, self.record
        record.probes = []  # a resumed run has no build to go with them
        with self.builder.built("build") as live:
            probes = chosen_probes(live.probes, job.request.probes)
            for number, params in probes.items():
                self._keep(self._measure(live, number, params, writes=True)[0])
                job.progress("Making the graphs", len(record.probes), len(probes))
        if len(probes) < len(live.probes):
            job.note(f"--probe chose {len(probes)} of {len(live.probes)} probes: only they count.")
        leader = recheck.next_to_try(record.probes, self.gate, 0)
        if leader and job.request.recheck:
            job.lift_total_timeout()  # the recheck is ours, not part of the challenge
            return conclude_on(self.task, job, self._recheck(leader))
        conclude(self.task, job, record.probes)
        if leader:
            skip_recheck(job)
            note_single_timing(record)
        else:
            record.reason = f"{record.reason} {self._hint}".rstrip()

    def _measure(
        self, live: LiveGraph, number: int, params: Params, *, writes: bool
    ) -> tuple[SearchProbe, Lap]:
        data, file = self.data, self.files.file(number)
        tally = Tally(data, self.task.scoring.edition)
        with live.answer(params) as answer:

            def counted() -> Iterator[Block]:
                for rows, distances, ids in checked(answer.blocks, data.base, data.metric):
                    tally.add(rows, ids)
                    yield rows, distances, ids

            if writes:
                self.record.buildtime = answer.build.seconds
                about = self.files.metadata(
                    json.dumps(params), answer.build.seconds, answer.own.seconds
                )
                write_graph(self.job.out / file, (data.base.rows, data.k), counted(), about)
            else:
                for _ in counted():
                    pass
            total = answer.total
            probe = tally.probe(str(file), params, total.seconds)
            self._hint = self._hint or numbering_hint(tally.sampled_ids, data)
        self.job.check_inputs()
        timed = {"number": number, "host_querytime": total.seconds, "lost_s": total.lost_s}
        return SearchProbe.model_validate(timed | probe.model_dump()), answer.lap

    def _keep(self, kept: SearchProbe) -> None:
        others = [probe for probe in self.record.probes if probe.number != kept.number]
        self.record.probes = sorted([*others, kept], key=lambda probe: probe.number)
        self.job.save()

    def _recheck(self, leader: SearchProbe) -> SearchProbe:
        """Returns the probe that counts, with the answer and the time that it had alone."""
        stages, untried = list(recheck.STAGES), list(self.record.probes)
        while True:
            untried.remove(leader)
            alone, reruns = self._rerun(leader, stages)
            first = Rerun(Lap(leader.seconds, leader.seconds), leader.recall or 0)
            step, story = recheck.decide(first, reruns, self.gate)
            laps = recheck.laps_of(reruns, self.gate)
            pace, reason = Pace.of(laps), f"Probe {leader.number} {story}"
            self.record.recheck = RecheckRecord(
                outcome="replaced" if step == "try another probe" else step,
                reason=reason,
                probe=leader.number,
                fresh_stage=True,
                rounds=len(reruns),
                recall=alone.recall,
                querytime=pace.median_s,
            )
            if step == "failed":
                raise Failure("violation", reason)
            if step != "confirmed":
                self.job.note(reason)
            # The last container goes to the most thorough probe, so that luck fails no run.
            loss = first.recall - reruns[0].recall if len(stages) > 1 else 1
            following = recheck.next_to_try(untried, self.gate, loss)
            if step != "try another probe" or not following or not stages:
                break
            leader = following
        self.record.disturbed = pace.is_disturbed
        alone.querytime_interval = pace.low_s, pace.high_s
        if len(laps) > 1:
            alone.lap_querytimes = [lap.seconds for lap in laps]
            alone.median_querytime = pace.median_s
        return alone

    def _rerun(self, probe: SearchProbe, stages: list[str]) -> tuple[SearchProbe, list[Rerun]]:
        """Uses up some of `stages`. The first answer takes the place of the probe's own."""
        measured: list[SearchProbe] = []
        reruns: list[Rerun] = []
        while stages and (not reruns or recheck.wants_another_lap(reruns, self.gate)):
            with self.builder.built(stages.pop(0)) as live:
                again, lap = self._measure(live, probe.number, probe.params, writes=not reruns)
            measured.append(again)
            reruns.append(Rerun(lap, again.recall or 0))
            self._keep(measured[0])
        return measured[0], reruns

"""Drives a task of kind `search`: build, search with each probe, race, recheck, judge."""

import time

import h5py

from nearproof.kinds.search.driver.indexing import Indexer, LiveIndex
from nearproof.kinds.search.driver.racing import Contender, contenders, race
from nearproof.kinds.search.recheck.gathering import NeedsFreshStage, recheck
from nearproof.kinds.search.rules import SearchTask
from nearproof.neighbours.driver import timing
from nearproof.neighbours.driver.program_entry import run_program
from nearproof.neighbours.driver.verdict import (
    as_probes,
    conclude,
    conclude_on,
    make_judge,
    note_single_timing,
    skip_recheck,
)
from nearproof.neighbours.judge import InvalidOutput, decide
from nearproof.neighbours.judge.answers import numbering_hint
from nearproof.neighbours.judge.reference import Reference
from nearproof.neighbours.judge.validation import validate_files
from nearproof.neighbours.laps import Lap, Pace, is_slower
from nearproof.neighbours.record import SearchJob, SearchProbe
from nearproof.neighbours.scoring import FastestAtGate, RecallGated, ScoreFirstProbe
from nearproof.runs.results import ids_from_0
from nearproof.sandbox.outcome import Failure
from nearproof.spec.submission import Program

_NOT_RACED = dict.fromkeys(("lap_querytimes", "median_querytime", "querytime_interval"))
_REBUILT = "That was inconclusive, so the index was rebuilt in a new container."


def drive(task: SearchTask, job: SearchJob) -> None:
    submission, source = job.load_entry(task.metric, task.scoring.max_probes)
    if isinstance(submission, Program):
        return run_program(task, job, submission, source)
    task.check_probe_count(submission)
    try:
        _SearchRun(Indexer(task, job, submission, source)).run()
    except InvalidOutput as error:
        raise Failure("invalid_output", str(error)) from None


class _SearchRun:
    def __init__(self, indexer: Indexer) -> None:
        self.indexer, self.task, self.job = indexer, indexer.task, indexer.job
        self.record = self.job.record
        self._first_to_search: int | None = None
        """The probe whose process had not met the queries before."""
        self._sweep_s = 0.0
        self.judge = make_judge(self.task, self.job, indexer.data, indexer.submission.name)
        if indexer.submission.tuned_on == indexer.data.hashes["queries"]:
            self.job.note(
                "The probes were tuned on these queries, so their recall here is optimistic."
            )

    def run(self) -> None:
        indexer, record, winner = self.indexer, self.record, None
        if self.job.request.recheck:
            # Those of an index that was not saved would be held against another build's answers.
            kept = record.probes if indexer.is_saved else []
            record.probes = [probe.model_copy(update=_NOT_RACED) for probe in kept]
        if not indexer.is_saved or record.built_by or self.job.request.recheck or self._pending():
            with indexer.built() as index:
                self._search(index)
                if winner := self._to_recheck():
                    winner = self._race(index, winner)
                if winner and not indexer.is_saved:
                    try:
                        winner = self._recheck(index, winner, is_fresh=False)
                    except NeedsFreshStage as doubt:
                        self.job.note(f"{doubt}. {_REBUILT}")
        else:
            self._to_recheck()
        if winner and not record.recheck:
            winner = self._recheck_afresh(winner)
        self._note_faults(winner or record.probes[0])
        # Probes that were not rechecked must not move up when the winner turns out slower.
        if winner or isinstance(self.task.scoring, ScoreFirstProbe):
            conclude_on(self.task, self.job, winner or record.probes[0])
        else:
            conclude(self.task, self.job, record.probes)
        if record.status == "below_gate":
            best = self._answer_of(max(record.probes, key=lambda probe: probe.recall or 0))
            record.reason = f"{record.reason} {numbering_hint(best.ids, indexer.data)}".rstrip()
        note_single_timing(record)

    def _note_faults(self, probe: SearchProbe) -> None:
        """The verdict rests on ids alone, but these files may be handed in."""
        assert probe.file
        paths, reference = [self.job.out / probe.file], Reference.from_dataset(self.indexer.data)
        [file] = validate_files(paths, reference, self.task.scoring, strict=True).files
        for error in file.errors:
            self.job.note(f"`nearproof validate --strict` refuses probe {probe.number}. {error}")

    def _pending(self) -> list[int]:
        """The probes that a resumed run does not have yet."""
        wanted, record = self.indexer.probes, self.record
        record.probes = [p for p in record.probes if wanted.get(p.number) == p.params]
        return sorted(wanted.keys() - {probe.number for probe in record.probes})

    def _search(self, index: LiveIndex) -> None:
        probes, pending, queries = self.indexer.probes, self._pending(), index.data.queries
        started = time.monotonic()
        for done, number in enumerate(pending, len(probes) - len(pending)):
            self.job.progress("Searching", done, len(probes))
            is_cold = self.task.cold_first_probe and number == min(probes)
            self._keep(index, number, index.search(queries, probes[number], is_cold))
            if index.searches == 1:
                self._first_to_search = number
            if self.task.single_queries and self.record.single_query_ms is None:
                few, first = queries[: self.task.single_queries], probes[min(probes)]
                self.record.single_query_ms = timing.single_query_ms(index.stage, few, first)
            self.job.save()
        self._sweep_s = time.monotonic() - started
        self.job.progress("Searching", len(probes), len(probes))
        if index.repeats:
            self.job.note("The machine was busy, so some probes were repeated.")

    def _keep(self, index: LiveIndex, number: int, answer: timing.Answer) -> SearchProbe:
        self.job.check_inputs()
        if answer.contradicted:
            self.job.note(
                "A search claimed another time than the host measured. The longer counts."
            )
        times = {"buildtime_s": self.record.buildtime or 0, "querytime_s": answer.seconds}
        params = self.indexer.probes[number]
        probe = self.judge.probe(number, params, answer.distances, answer.ids, **times)
        kept = SearchProbe(
            number=number,
            claimed_querytime=answer.claimed_s,
            host_querytime=answer.host_s,
            dataset_cached_share=index.dataset_cached_share,
            lost_s=answer.lost_s,
            **probe.model_dump(),
        )
        others = [probe for probe in self.record.probes if probe.number != number]
        self.record.probes = sorted([*others, kept], key=lambda probe: probe.number)
        return kept

    def _to_recheck(self) -> SearchProbe | None:
        verdict = decide(self.task.scoring, as_probes(self.record.probes))
        if not verdict.passed or verdict.winner is None:
            return None
        if not self.job.request.recheck:
            skip_recheck(self.job)
            return None
        self.job.lift_total_timeout()  # the recheck is ours, not part of the challenge
        return self.record.probes[verdict.winner]

    def _race(self, index: LiveIndex, leader: SearchProbe) -> SearchProbe:
        """Returns the probe to recheck. `leader` is the winner by one timing of each."""
        scoring = self.task.scoring
        if isinstance(scoring, FastestAtGate):
            probes = contenders(self.record.probes, scoring.recall_gate)
        elif isinstance(scoring.tiers[scoring.tier], RecallGated):
            probes = [leader]
        else:
            return leader  # within a latency gate, speed earns nothing
        entered = [Contender(probe, self._answer_of(probe).ids) for probe in probes]
        race(index, self.job, entered, self._sweep_s)
        # A leader that cannot repeat its time may have remembered, which the recheck will tell.
        is_suspect = is_slower(entered[0].pace.low_s, leader.seconds)
        for each in entered:
            probe, pace = each.probe, each.pace
            probe.lap_querytimes = [lap.seconds for lap in each.laps]
            if isinstance(scoring, FastestAtGate):
                probe.median_querytime = pace.median_s
                probe.querytime_interval = pace.low_s, pace.high_s
            else:  # the official score is that of the one first search
                probe.querytime_interval = pace.around(probe.seconds)
        best = min(entered, key=lambda each: (-len(each.laps), each.probe.seconds))
        winner = entered[0] if is_suspect else best  # one that dropped out has too few laps to win
        self.record.disturbed = winner.pace.is_disturbed
        return winner.probe

    def _answer_of(self, probe: SearchProbe) -> timing.Answer:
        """With the shortest time that the probe could count by."""
        assert probe.file and probe.querytime
        with h5py.File(self.job.out / probe.file, locking=False) as file:
            ids, distances = ids_from_0(file["knns"][()]), file["dists"][()]
        seconds = min(probe.querytime, probe.seconds)
        return timing.Answer(ids, distances, seconds, seconds, 0)

    def _recheck_afresh(self, winner: SearchProbe, may_retry: bool = True) -> SearchProbe:
        indexer, scoring = self.indexer, self.task.scoring
        with (indexer.loaded if indexer.is_saved else indexer.rebuilt)("recheck") as index:
            checked = self._recheck(index, winner, is_fresh=True)
        if not may_retry or indexer.is_saved or not isinstance(scoring, FastestAtGate):
            return checked
        # A second build may be less lucky. A probe with that much to spare then gets its turn.
        needed = scoring.recall_gate + (winner.recall or 0) - (checked.recall or 0)
        spare = [probe for probe in self.record.probes if (probe.recall or 0) >= needed]
        if (checked.recall or 0) >= scoring.recall_gate or not spare:
            return checked
        return self._recheck_afresh(min(spare, key=lambda probe: probe.seconds), may_retry=False)

    def _recheck(self, index: LiveIndex, winner: SearchProbe, *, is_fresh: bool) -> SearchProbe:
        """Returns the winner as it now counts."""
        self.job.progress("Rechecking the winner", 0, None)
        index.stage.restart_clock(self.job.limits.search_timeout_s)
        first = self._answer_of(winner)
        gained_in_laps = is_slower(winner.querytime or 0, first.seconds)
        had_seen = winner.number != self._first_to_search or gained_in_laps
        is_rebuilt = is_fresh and not self.indexer.is_saved
        checked, answer = recheck(
            index, winner, first, is_fresh=is_fresh, had_seen=had_seen, is_rebuilt=is_rebuilt
        )
        self.record.recheck = checked
        if checked.outcome == "failed":
            raise Failure("violation", checked.reason)
        if not answer:
            return winner
        self.job.note(checked.reason)
        kept = self._keep(index, winner.number, answer)
        if winner.median_querytime and not is_slower(answer.least_s, winner.median_querytime):
            kept.lap_querytimes, kept.median_querytime = (
                winner.lap_querytimes,
                winner.median_querytime,
            )
            kept.querytime_interval = winner.querytime_interval
        else:
            pace = Pace.of([Lap(answer.seconds, answer.least_s)])
            kept.querytime_interval = pace.low_s, pace.high_s
        return kept

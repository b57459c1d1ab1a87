"""Drives a task of kind `search`: build, search with each probe, recheck the winner, judge."""

import h5py

from nearproof.kinds.search.driver import timing
from nearproof.kinds.search.driver.indexing import Indexer, LiveIndex
from nearproof.kinds.search.driver.program_entry import run_program
from nearproof.kinds.search.driver.verdict import as_probes, conclude, make_judge
from nearproof.kinds.search.judge import InvalidOutput, decide
from nearproof.kinds.search.judge.reference import Reference
from nearproof.kinds.search.judge.validation import validate_files
from nearproof.kinds.search.recheck.gathering import NeedsFreshStage, recheck
from nearproof.kinds.search.record import RecheckRecord, SearchJob, SearchProbe
from nearproof.kinds.search.rules import SearchTask
from nearproof.runs.results import ids_from_0
from nearproof.sandbox.outcome import Failure
from nearproof.spec.submission import Program, load_entry

_REBUILT = "That was inconclusive, so the index was rebuilt in a new container."


def drive(task: SearchTask, job: SearchJob) -> None:
    submission, source = load_entry(job.submission_path)
    if isinstance(submission, Program):
        return run_program(task, job, submission, source)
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
        self.judge = make_judge(self.task, self.job, indexer.data, indexer.submission.name)
        if indexer.submission.tuned_on == indexer.data.hashes["queries"]:
            self.job.note(
                "The probes were tuned on these queries, so their recall here is optimistic."
            )

    def run(self) -> None:
        indexer = self.indexer
        if not indexer.is_saved or self._pending():
            with indexer.built() as index:
                self._search(index)
                if not indexer.is_saved and (winner := self._to_recheck()):
                    try:
                        self._recheck(index, winner, is_fresh=False)
                    except NeedsFreshStage as doubt:
                        self.job.note(f"{doubt}. {_REBUILT}")
        if not self.record.recheck and (winner := self._to_recheck()):
            with (indexer.loaded if indexer.is_saved else indexer.rebuilt)("recheck") as index:
                self._recheck(index, winner, is_fresh=True)
        # Probes that were not rechecked must not move up when the winner turns out slower.
        checked = self.record.recheck and self.record.recheck.probe
        counted = [probe for probe in self.record.probes if checked in (None, probe.number)]
        self._note_faults(counted[0])
        conclude(self.task, self.job, counted)

    def _note_faults(self, probe: SearchProbe) -> None:
        """The verdict rests on ids alone, but these files may be handed in."""
        assert probe.file
        paths, reference = [self.job.out / probe.file], Reference.from_dataset(self.indexer.data)
        [file] = validate_files(paths, reference, self.task.scoring).files
        for error in file.errors:
            self.job.note(f"`nearproof validate` refuses probe {probe.number}. {error}")

    def _pending(self) -> list[int]:
        """The probes that a resumed run does not have yet."""
        wanted, record = self.indexer.probes, self.record
        record.probes = [p for p in record.probes if wanted.get(p.number) == p.params]
        return sorted(wanted.keys() - {probe.number for probe in record.probes})

    def _search(self, index: LiveIndex) -> None:
        probes, pending, queries = self.indexer.probes, self._pending(), index.data.queries
        for done, number in enumerate(pending, len(probes) - len(pending)):
            self.job.progress("Searching", done, len(probes))
            self._keep(index, number, index.search(queries, probes[number]))
            if index.searches == 1:
                self._first_to_search = number
            if self.task.single_queries and self.record.single_query_ms is None:
                few, first = queries[: self.task.single_queries], probes[min(probes)]
                self.record.single_query_ms = timing.single_query_ms(index.stage, few, first)
            self.job.save()
        self.job.progress("Searching", len(probes), len(probes))

    def _keep(self, index: LiveIndex, number: int, answer: timing.Answer) -> None:
        times = {"buildtime_s": self.record.buildtime or 0, "querytime_s": answer.seconds}
        params = self.indexer.probes[number]
        probe = self.judge.probe(number, params, answer.distances, answer.ids, **times)
        kept = SearchProbe(
            number=number,
            claimed_querytime=answer.claimed_s,
            host_querytime=answer.host_s,
            dataset_cached_share=index.dataset_cached_share,
            **probe.model_dump(),
        )
        others = [probe for probe in self.record.probes if probe.number != number]
        self.record.probes = sorted([*others, kept], key=lambda probe: probe.number)

    def _to_recheck(self) -> SearchProbe | None:
        verdict = decide(self.task.scoring, as_probes(self.record.probes))
        if not verdict.passed or verdict.winner is None:
            return None
        if not self.job.request.recheck:
            reason = "--no-recheck: the winning probe was not checked for cached answers."
            self.record.recheck = RecheckRecord(outcome="skipped", reason=reason)
            self.job.note(reason)
            return None
        self.job.lift_total_timeout()  # the recheck is ours, not part of the challenge
        return self.record.probes[verdict.winner]

    def _recheck(self, index: LiveIndex, winner: SearchProbe, *, is_fresh: bool) -> None:
        self.job.progress("Rechecking the winner", 0, None)
        index.stage.restart_clock(self.job.limits.search_timeout_s)
        assert winner.file and winner.querytime
        with h5py.File(self.job.out / winner.file, locking=False) as file:
            ids, distances = ids_from_0(file["knns"][()]), file["dists"][()]
        first = timing.Answer(ids, distances, winner.querytime, winner.querytime, 0)
        had_seen = winner.number != self._first_to_search
        is_rebuilt = is_fresh and not self.indexer.is_saved
        checked, replacement = recheck(
            index, winner, first, is_fresh=is_fresh, had_seen=had_seen, is_rebuilt=is_rebuilt
        )
        self.record.recheck = checked
        if checked.outcome == "failed":
            raise Failure("violation", checked.reason)
        if replacement:
            self._keep(index, winner.number, replacement)
            self.job.note(checked.reason)

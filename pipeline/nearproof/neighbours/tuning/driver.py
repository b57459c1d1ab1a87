"""Builds a submission's index once, as a run would, and tunes on the two halves of the queries."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from nearproof.data.vectors import Array
from nearproof.errors import InputError, InvalidOutput
from nearproof.neighbours.driver.class_entry import DrivenEntry, Tunable
from nearproof.neighbours.evaluators import evaluator_of
from nearproof.neighbours.judge.reference import Reference
from nearproof.neighbours.record import SearchJob
from nearproof.neighbours.rules import NeighbourTask
from nearproof.neighbours.scoring import Scoring
from nearproof.neighbours.tuning.explore import Tuning, find_probes
from nearproof.neighbours.tuning.goal import LATENCY_SHARE, Goal, Trial
from nearproof.neighbours.tuning.margin import CONFIDENCE, assured_recall
from nearproof.neighbours.tuning.space import axes_of
from nearproof.progress import Progress
from nearproof.runs.helper_job import run_helper_job
from nearproof.runs.job import Request
from nearproof.runs.kind import submission_path
from nearproof.sandbox.outcome import Failure
from nearproof.sandbox.runner import Runner
from nearproof.spec.submission import MANIFEST, Params, load_submission


@dataclass(frozen=True)
class Tuned:
    probes: list[Trial]
    passes: bool
    """Whether the first probe passes the task at its assured recall."""
    verdict: str
    queries_hash: str
    notes: list[str]


def run_tuning(
    make_entry: type[DrivenEntry],
    request: Request,
    runner: Runner,
    progress: Progress,
    private_queries: int = 10_000,
    on_kept: Callable[[Path], None] = lambda _: None,
) -> Tuned:
    submission, source = load_submission(submission_path(request))
    if not submission.parameters:
        raise InputError(
            f"{request.submission} declares nothing to tune. In a {MANIFEST}, name the "
            "keywords of its search, like `parameters: {ef: {min: 10, max: 1000}}`"
        )
    # With one probe none is asked for, and they are about to be replaced.
    submission = submission.model_copy(update={"probes": [{}]})

    def work(task: NeighbourTask, job: SearchJob) -> Tuned:
        return _tune(make_entry(task, job, submission, source), private_queries)

    return run_helper_job(
        request, runner, progress, work, "tune", on_kept, lambda tuned: not tuned.passes
    )


def _tune(entry: DrivenEntry, private_queries: int) -> Tuned:
    job, data, scoring = entry.job, entry.data, entry.task.scoring
    evaluator = evaluator_of(entry.task)
    if len(data.queries) < 2:
        raise InputError("there is one query, and tuning needs two halves of many")

    def measure(live: Tunable, what: str, half: Array, params: Params) -> Trial:
        job.progress(what, 0, None)
        setting = f"With {json.dumps(params)}"
        try:
            ids, latency_ms = live.trial(params, half)
        except InvalidOutput as error:
            raise Failure("invalid_output", f"{setting}: {error}") from None
        except Failure as failure:
            raise Failure(failure.status, f"{setting}: {failure}", failure.machine_fault) from None
        recalls = evaluator.hits(ids, Reference.from_dataset(data).of_queries(half)) / data.k
        assured = assured_recall(recalls, private_queries)
        return Trial(params, float(recalls.mean()), assured, latency_ms)

    # At random, because a file's queries may be sorted by kind.
    halves = np.array_split(
        np.random.default_rng(job.request.seed).permutation(len(data.queries)), 2
    )
    with entry.built() as live:
        searching = partial(measure, live, "Tuning", halves[0])
        confirming = partial(measure, live, "Confirming", halves[1])
        axes = axes_of(entry.submission.parameters)
        goal = replace(Goal.of(scoring), max_latency_ms=LATENCY_SHARE * entry.latency_gate_ms)
        goal = replace(goal, max_probes=1) if _is_for_recall(goal) else goal
        tuning = find_probes(axes, goal, searching, confirming)
    if data.is_demo:
        job.note("These probes suit the demo data. Give --dataset to tune for the real ones.")
    passes, verdict = _verdict(tuning, scoring, goal, private_queries, len(halves[1]))
    return Tuned(tuning.probes, passes, verdict, data.queries_hash, job.record.notes)


def _is_for_recall(goal: Goal) -> bool:
    """Whether all that counts is the highest recall within a time limit."""
    return not goal.gate and not goal.rewards_speed


def _verdict(
    tuning: Tuning, scoring: Scoring, goal: Goal, private_queries: int, confirming_queries: int
) -> tuple[bool, str]:
    first, gate = tuning.probes[0], scoring.recall_gate
    passes = tuning.is_confirmed
    verdict = (
        f"Probe 1 found recall {first.recall:.4f} on {confirming_queries:,} queries not used "
        "for tuning."
    )
    if _is_for_recall(goal):
        share = first.latency_ms * LATENCY_SHARE / goal.max_latency_ms
        passes = share <= 1
        verdict += f" Its searches would take {share:.0%} of the time that is left for them."
    else:
        verdict += (
            f" On {private_queries:,} private ones, "
            f"{gate:g} {'holds' if passes else 'cannot be assured'} at {CONFIDENCE:.0%} confidence."
        )
    if scored := scoring.score(first.assured_recall, first.latency_ms):
        passes = scored.passed and (passes or not scoring.ranks_by_time)
        verdict += f" The assured recall scores {scored.score:.2f} on {scored.tier}."
    if not passes:
        verdict += " Widen the parameters, change the settings, or give more queries."
    return passes, verdict

"""Builds a submission's index once, as a run would, and tunes on the two halves of the queries."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from nearproof.data import Dataset, Truth
from nearproof.data.vectors import Array
from nearproof.errors import InputError, InvalidOutput
from nearproof.kinds.search.driver.indexing import Indexer, LiveIndex
from nearproof.kinds.search.rules import SearchTask, load_search_task
from nearproof.neighbours.judge.answers import accept
from nearproof.neighbours.judge.recall import columns_in
from nearproof.neighbours.judge.scores import score_point
from nearproof.neighbours.record import SearchJob
from nearproof.neighbours.scoring import ScoreFirstProbe, Scoring
from nearproof.neighbours.tuning.explore import Tuning, find_probes
from nearproof.neighbours.tuning.goal import Goal, Trial
from nearproof.neighbours.tuning.margin import CONFIDENCE, assured_recall
from nearproof.neighbours.tuning.space import axes_of
from nearproof.progress import Progress
from nearproof.runs.errand import run_errand
from nearproof.runs.job import Request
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


def tune(
    request: Request,
    runner: Runner,
    progress: Progress,
    private_queries: int = 10_000,
    on_kept: Callable[[Path], None] = lambda _: None,
) -> Tuned:
    load_search_task(request.task)
    assert request.submission
    if not load_submission(request.submission)[0].parameters:
        raise InputError(
            f"{request.submission} declares nothing to tune. In a {MANIFEST}, name the "
            "keywords of its search, like `parameters: {ef: {min: 10, max: 1000}}`"
        )
    work = partial(_tune, private_queries=private_queries)
    return run_errand(request, runner, progress, work, "tune", on_kept)


def _tune(task: SearchTask, job: SearchJob, private_queries: int) -> Tuned:
    submission, source = load_submission(job.submission_path)
    # It lists one probe, so that none is asked for: they are about to be replaced.
    untuned = submission.model_copy(update={"probes": [{}]})
    with Indexer(task, job, untuned, source).built() as index:
        data, scoring = index.data, index.task.scoring
        if len(data.queries) < 2:
            raise InputError("there is one query, and tuning needs two halves of many")
        # At random, because a file's queries may be sorted by kind.
        order = np.random.default_rng(job.request.seed).permutation(len(data.queries))
        searching, confirming = (
            partial(_measure, index, _subset(data, rows), private_queries, job.progress, what)
            for what, rows in zip(("Tuning", "Confirming"), np.array_split(order, 2), strict=True)
        )
        axes = axes_of(index.submission.parameters)
        tuning = find_probes(axes, Goal.of(scoring), searching, confirming)
    if data.is_demo:
        job.note("These probes suit the demo data. Give --dataset to tune for the real ones.")
    passes, verdict = _verdict(tuning, scoring, private_queries, len(order) // 2)
    return Tuned(tuning.probes, passes, verdict, data.hashes["queries"], job.record.notes)


def _subset(data: Dataset, rows: Array) -> Dataset:
    truth = Truth(data.truth.ids[rows], data.truth.distances[rows])
    return replace(data, queries=data.queries[rows], truth=truth)


def _measure(
    index: LiveIndex, half: Dataset, private: int, progress: Progress, what: str, params: Params
) -> Trial:
    progress(what, 0, None)
    recompute = index.task.scoring.recompute_distances
    try:
        answer = index.search(half.queries, params)
        _, ids = accept(answer.distances, answer.ids, half, recompute_distances=recompute)
    except InvalidOutput as error:
        raise Failure("invalid_output", f"With {json.dumps(params)}: {error}") from None
    except Failure as failure:
        reason = f"With {json.dumps(params)}: {failure}"
        raise Failure(failure.status, reason, failure.machine_fault) from None
    hits = columns_in(half.truth.ids[:, : half.k], ids) >= 0
    assured = assured_recall(hits.mean(axis=1), private)
    return Trial(params, float(hits.mean()), assured, 1000 * answer.seconds / len(hits))


def _verdict(
    tuning: Tuning, scoring: Scoring, private_queries: int, confirming_queries: int
) -> tuple[bool, str]:
    first, gate = tuning.probes[0], scoring.recall_gate
    passes = tuning.is_confirmed
    verdict = (
        f"Probe 1 found recall {first.recall:.4f} on {confirming_queries:,} queries not used "
        f"for tuning. On {private_queries:,} private ones, "
        f"{gate:g} {'holds' if passes else 'cannot be assured'} at {CONFIDENCE:.0%} confidence."
    )
    if isinstance(scoring, ScoreFirstProbe):
        scored = score_point(scoring, first.assured_recall, first.latency_ms)
        passes = scored.passed and (passes or not Goal.of(scoring).rewards_speed)
        verdict += f" The assured recall scores {scored.score:.2f} on {scoring.tier}."
    if not passes:
        verdict += " Widen the parameters, change the settings, or give more queries."
    return passes, verdict

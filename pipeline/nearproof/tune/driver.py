"""Builds a submission's index once, as a run would, and tunes on the two halves of the queries."""

import json
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nearproof.data.truth import Truth
from nearproof.data.vectors import Array
from nearproof.errors import InputError
from nearproof.judge.answers import InvalidOutput, accept
from nearproof.judge.recall import columns_in
from nearproof.judge.scores import score_point
from nearproof.progress import Progress
from nearproof.run.errand import run_errand
from nearproof.run.indexing import LiveIndex, built_index
from nearproof.run.job import Job, Request
from nearproof.runner.base import Runner
from nearproof.runner.outcome import Failure
from nearproof.spec.scoring import ScoreFirstProbe, Scoring
from nearproof.spec.search import SearchTask, load_search_task
from nearproof.spec.submission import MANIFEST, Params, load_submission
from nearproof.tune.explore import Tuning, find_probes
from nearproof.tune.goal import Goal, Trial
from nearproof.tune.margin import CONFIDENCE, assured_recall
from nearproof.tune.space import axes_of


@dataclass(frozen=True)
class Tuned:
    probes: list[Trial]
    passes: bool
    """Whether the first probe passes the task at its assured recall."""
    verdict: str
    queries_hash: str
    notes: list[str]


def tune(
    request: Request, runner: Runner, progress: Progress, private_queries: int = 10_000
) -> Tuned:
    load_search_task(request.task)
    assert request.submission
    if not load_submission(request.submission)[0].parameters:
        raise InputError(
            f"{request.submission} declares nothing to tune. In a {MANIFEST}, name the "
            "keywords of its search, like `parameters: {ef: {min: 10, max: 1000}}`"
        )
    return run_errand(request, runner, progress, partial(_tune, private_queries=private_queries))


def _tune(task: SearchTask, job: Job, private_queries: int) -> Tuned:
    with built_index(task, job) as index:
        data, scoring = index.data, index.task.scoring
        if len(data.queries) < 2:
            raise InputError("there is one query, and tuning needs two halves of many")
        # At random, because a file's queries may be sorted by kind.
        order = np.random.default_rng(job.request.seed).permutation(len(data.queries))
        searching, confirming = (
            _Half(index, rows, private_queries, what, job.progress)
            for what, rows in zip(("Tuning", "Confirming"), np.array_split(order, 2), strict=True)
        )
        axes = axes_of(index.submission.parameters)
        tuning = find_probes(axes, Goal.of(scoring), searching.measure, confirming.measure)
    if data.is_demo:
        job.note("These probes suit the demo data. Give --dataset to tune for the real ones.")
    passes, verdict = _verdict(tuning, scoring, private_queries, len(order) // 2)
    return Tuned(tuning.probes, passes, verdict, data.hashes["queries"], job.record.notes)


class _Half:
    def __init__(
        self, index: LiveIndex, rows: Array, private_queries: int, what: str, progress: Progress
    ) -> None:
        self._index, self._private_queries = index, private_queries
        self._what, self._progress = what, progress
        data = index.data
        truth = Truth(data.truth.ids[rows], data.truth.distances[rows])
        self._data = replace(data, queries=data.queries[rows], truth=truth)

    def measure(self, params: Params) -> Trial:
        data, recompute = self._data, self._index.task.scoring.recompute_distances
        self._progress(self._what, 0, None)
        try:
            answer = self._index.search(data.queries, params)
            _, ids = accept(answer.distances, answer.ids, data, recompute_distances=recompute)
        except InvalidOutput as error:
            raise Failure("invalid_output", f"With {json.dumps(params)}: {error}") from None
        except Failure as failure:
            reason = f"With {json.dumps(params)}: {failure}"
            raise Failure(failure.status, reason, failure.machine_fault) from None
        hits = columns_in(data.truth.ids[:, : data.k], ids) >= 0
        assured = assured_recall(hits.mean(axis=1), self._private_queries)
        return Trial(params, float(hits.mean()), assured, 1000 * answer.seconds / len(hits))


def _verdict(
    tuning: Tuning, scoring: Scoring, private_queries: int, confirming_queries: int
) -> tuple[bool, str]:
    first, gate = tuning.probes[0], scoring.recall_gate
    passes = tuning.is_confirmed
    verdict = (
        f"Probe 1 found recall {first.recall:.4f} on {confirming_queries:,} queries that the "
        f"search never saw. On {private_queries:,} private ones, "
        f"{gate:g} {'holds' if passes else 'cannot be assured'} at {CONFIDENCE:.0%} confidence."
    )
    if isinstance(scoring, ScoreFirstProbe):
        scored = score_point(scoring, first.assured_recall, first.latency_ms)
        passes = scored.passed and (passes or not Goal.of(scoring).rewards_speed)
        verdict += f" The assured recall scores {scored.score:.2f} on {scoring.tier}."
    if not passes:
        verdict += " Widen the parameters, change the settings, or give more queries."
    return passes, verdict

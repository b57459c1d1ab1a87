"""Builds a submission's index once, as a run would, and tunes on the two halves of the queries."""

import json
from dataclasses import replace
from functools import partial

import numpy as np

from nearproof.data import Dataset, Truth
from nearproof.data.vectors import Array
from nearproof.errors import InputError
from nearproof.kinds.search.driver.indexing import Indexer, LiveIndex
from nearproof.kinds.search.rules import SearchTask, load_search_task
from nearproof.neighbours.judge.answers import accept
from nearproof.neighbours.judge.recall import columns_in
from nearproof.neighbours.record import SearchJob
from nearproof.neighbours.tuning.errand import Tuned, conclude_tuning, naming, run_tuning, to_tune
from nearproof.neighbours.tuning.explore import find_probes
from nearproof.neighbours.tuning.goal import Goal, Trial
from nearproof.neighbours.tuning.margin import assured_recall
from nearproof.neighbours.tuning.space import axes_of
from nearproof.progress import Progress
from nearproof.runs.job import Request
from nearproof.sandbox.runner import Runner
from nearproof.spec.submission import Params


def tune(
    request: Request, runner: Runner, progress: Progress, private_queries: int = 10_000
) -> Tuned:
    load_search_task(request.task)
    return run_tuning(tune_search, request, runner, progress, private_queries)


def tune_search(task: SearchTask, job: SearchJob, private_queries: int) -> Tuned:
    with Indexer(task, job, *to_tune(job)).built() as index:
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
    return conclude_tuning(tuning, scoring, job, data, private_queries)


def _subset(data: Dataset, rows: Array) -> Dataset:
    truth = Truth(data.truth.ids[rows], data.truth.distances[rows])
    return replace(data, queries=data.queries[rows], truth=truth)


def _measure(
    index: LiveIndex, half: Dataset, private: int, progress: Progress, what: str, params: Params
) -> Trial:
    progress(what, 0, None)
    recompute = index.task.scoring.recompute_distances
    with naming(json.dumps(params)):
        answer = index.search(half.queries, params)
        _, ids = accept(answer.distances, answer.ids, half, recompute_distances=recompute)
    hits = columns_in(half.truth.ids[:, : half.k], ids) >= 0
    assured = assured_recall(hits.mean(axis=1), private)
    return Trial(params, float(hits.mean()), assured, 1000 * answer.timing.seconds / len(hits))

"""Builds once, as a run would, and tunes on the two halves of the sample of rows."""

import json
from functools import cache, partial

import numpy as np

from nearproof.data.vectors import Array
from nearproof.kinds.graph.answers import checked
from nearproof.kinds.graph.building import GraphBuilder
from nearproof.kinds.graph.data import GraphData
from nearproof.kinds.graph.rules import GraphTask
from nearproof.kinds.graph.tally import sampled_in
from nearproof.neighbours.judge.recall import columns_in
from nearproof.neighbours.record import SearchJob
from nearproof.neighbours.tuning.errand import Tuned, conclude_tuning, naming, to_tune
from nearproof.neighbours.tuning.explore import find_probes
from nearproof.neighbours.tuning.goal import Goal, Trial
from nearproof.neighbours.tuning.margin import assured_recall
from nearproof.neighbours.tuning.space import axes_of
from nearproof.spec.submission import Params


def tune_graph(task: GraphTask, job: SearchJob, private_rows: int) -> Tuned:
    builder = GraphBuilder(task, job, *to_tune(job))
    data: GraphData = builder.data
    with builder.built("build") as live:

        @cache
        def graph(probe: str) -> tuple[Array, float]:
            """Each sampled row's recall, and the total time. One graph answers for both halves."""
            job.progress("Tuning", 0, None)
            with naming(probe), live.answer(json.loads(probe)) as answer:
                blocks = checked(answer.blocks, data.base, data.metric)
                ids = np.concatenate([ids[sampled_in(data, rows)] for rows, _, ids in blocks])
            hits = columns_in(data.truth.ids[:, : data.k], ids) >= 0
            return hits.mean(axis=1), answer.timing.seconds

        def measure(half: Array, params: Params) -> Trial:
            recalls, seconds = graph(json.dumps(params))
            assured = assured_recall(recalls[half], private_rows)
            return Trial(
                params, float(recalls[half].mean()), assured, 1000 * seconds / data.base.rows
            )

        order = np.random.default_rng(job.request.seed).permutation(len(data.sample))
        searching, confirming = (partial(measure, half) for half in np.array_split(order, 2))
        axes = axes_of(builder.submission.parameters)
        tuning = find_probes(axes, Goal.of(task.scoring), searching, confirming)
    return conclude_tuning(tuning, task.scoring, job, data, private_rows)

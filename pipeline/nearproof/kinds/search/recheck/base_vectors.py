"""Tries a probe on base vectors, which no memory of the real queries can answer.

A nudged query keeps its neighbours, so a submission can recognise it, by rounding for one.
"""

import math
import re
from pathlib import Path

import numpy as np

from nearproof.data import Dataset
from nearproof.data.exact import exact_neighbours
from nearproof.data.vectors import Array, distances_to
from nearproof.kinds.search.driver.indexing import LiveIndex
from nearproof.kinds.search.recheck.evidence import ROUNDS, BaseVectorRounds, Round
from nearproof.neighbours.driver.timing import Answer
from nearproof.neighbours.judge.answers import checked_ids
from nearproof.neighbours.judge.recall import allowed_loss, columns_in, tie_limits
from nearproof.neighbours.laps import is_slower
from nearproof.sandbox.guest.cgroup import read_text
from nearproof.spec.submission import Params

_JUDGED_QUERIES = 500
"""Their true neighbours cost a pass over the dataset."""


def try_base_vectors(
    index: LiveIndex, params: Params, claim: Answer
) -> tuple[Answer, BaseVectorRounds]:
    """New batches, until one is as quick as `claim`. Raises `InvalidOutput`."""
    data, random = index.data, np.random.default_rng()
    shape = ROUNDS, len(data.queries)
    batches = random.choice(data.base.rows, shape, replace=data.base.rows < ROUNDS * shape[1])
    answers: list[Answer] = []
    repeats_s: list[float] = []
    disk_explains = True
    for rows in batches:
        index.stage.extend_clock()
        queries, reads = data.base.take(rows).astype(np.float32), _disk_reads()
        answers.append(index.search_once(queries, params))
        disk_explains &= not reads or _disk_reads() != reads
        if not is_slower(answers[-1].least_s, claim.seconds):
            break
        repeats_s.append(index.search_once(queries, params).seconds)

    best, rows = min(zip(answers, batches, strict=False), key=lambda pair: pair[0].least_s)
    before = (columns_in(data.truth.ids[:, : data.k], claim.ids) >= 0).mean(axis=1)
    index.stage.restart_clock(math.inf)  # no search follows, and the host's own may take long
    now = _recalls_of_rows(checked_ids(best.ids, data), rows, data)
    error = np.sqrt(before.var() / len(before) + now.var() / len(now))
    held = before.mean() - now.mean() <= allowed_loss(error)
    quickest = Round(best.seconds, float(now.mean()), bool(held), best.seconds - best.least_s)
    return best, BaseVectorRounds(quickest, tuple(repeats_s), disk_explains)


def _recalls_of_rows(ids: Array, rows: Array, data: Dataset) -> Array:
    """Of a sample, drawn only now that the answers are in."""
    judged = np.random.default_rng().permutation(len(rows))[:_JUDGED_QUERIES]
    queries = data.base.take(rows[judged]).astype(np.float32)
    kth = exact_neighbours(data.base, queries, data.k, data.metric)[0][:, -1:]
    # By distance, since a base vector may have any number of duplicates.
    distances = distances_to(data.base, queries, np.hstack([kth, ids[judged]]), data.metric)
    return np.asarray((distances[:, 1:] <= tie_limits(distances[:, :1], data)).mean(axis=1))


def _disk_reads() -> list[str]:
    """The whole machine's counters, so other work can only excuse a submission."""
    return re.findall(r"^(?:pgpgin|pgmajfault) \d+", read_text(Path("/proc/vmstat")), re.MULTILINE)

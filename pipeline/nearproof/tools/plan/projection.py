"""Projects our dense index from its own model of its memory, and from a trial on this machine."""

import math
import time

import numpy as np

from nearproof.data.vectors import VectorFile
from nearproof.entries import ours
from nearproof.index.config import IndexConfig, OriginalsOption
from nearproof.index.forecast import SHRINK, forecast
from nearproof.index.kernels import choose_kernel
from nearproof.index.workers import start_workers
from nearproof.sandbox.files import evict
from nearproof.tools.plan.outlook import Estimate, Planned

TRIAL_ROWS = 1_000_000
_FEWEST_TRIAL_ROWS = 1000 * SHRINK
_TIMED_READ_BYTES = 256 << 20
_CLOSE_PROBE_COST = 2
_WIDE_PROBES_COST = 1000
"""Our few widest probes together cost about this many times the one at the gate."""
_MOST_EXACT_SEARCHES = 2
"""Or as much as so many exact searches, since a probe that would cost more becomes one."""


def by_model(run: Planned) -> Estimate:
    task, dataset, rows, queries, limits = run.task, run.sample, run.rows, run.queries, run.limits
    base, trial_rows = dataset.base, run.trial_rows(_FEWEST_TRIAL_ROWS, TRIAL_ROWS)
    memory = ours.index_memory_bytes(limits.memory_bytes, limits.storage_bytes, base.dim, task.k)
    gate = task.scoring.recall_gate
    originals: OriginalsOption = "auto" if task.dataset_in_search else False
    config = IndexConfig(
        base.dim, task.searched_metric, task.k, ours.aim(gate), memory, originals, seed=0
    )
    read_bytes_per_s = _read_speed(base)
    mapped = task.vectors == "mapped"
    sample = base.mapped()[:trial_rows] if mapped else base.block(0, trial_rows).astype(np.float32)
    with start_workers(choose_kernel(), limits.threads, run.progress) as workers:
        found = forecast(sample, dataset.queries, rows, config, workers)

    layout, dataset_bytes = found.layout, rows * base.stride_bytes
    held = ours.INTERPRETER_BYTES + (0 if mapped else 4 * rows * base.dim)
    searching = layout.index_bytes + config.working_bytes
    searching += ours.batch_bytes(queries, base.dim, task.k)
    building = layout.build_bytes(config, limits.threads)
    # The sample, the assignment and the encoding each read a dataset that the cache cannot hold.
    passes = 1 if dataset_bytes + building < limits.memory_bytes else 3
    index_s = layout.index_bytes / read_bytes_per_s
    build_s = found.build_s + passes * dataset_bytes / read_bytes_per_s + index_s
    probe_s = found.query_s * queries
    wide_s = min(_WIDE_PROBES_COST * probe_s, _MOST_EXACT_SEARCHES * found.exact_query_s * queries)
    search_s = index_s + task.scoring.max_probes * _CLOSE_PROBE_COST * probe_s + wide_s
    return Estimate(
        trial=f"{trial_rows:,} rows of {dataset.label}",
        reaches_gate=found.trial_recall >= config.recall,
        probes=task.scoring.max_probes,
        build_memory_bytes=round(held + building),
        search_memory_bytes=held + searching,
        index_bytes=layout.index_bytes,
        build_s=build_s,
        search_s=search_s,
        probe_at_gate_s=probe_s,
    )


def _read_speed(base: VectorFile) -> float:
    evict(base.path.resolve())
    rows = min(base.rows, math.ceil(_TIMED_READ_BYTES / base.stride_bytes))
    started = time.perf_counter()
    base.mapped()[:rows, 0].sum(dtype=np.float64)
    return rows * base.stride_bytes / (time.perf_counter() - started)

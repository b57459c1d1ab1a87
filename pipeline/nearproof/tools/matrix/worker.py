"""What a Dask worker is asked to do."""

import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from distributed import get_worker
from pydantic import TypeAdapter

from nearproof.data.exact import exact_neighbours
from nearproof.data.vectors import Array, Metric, VectorFile
from nearproof.errors import MachineError
from nearproof.runs.job import Request
from nearproof.tools.matrix.job import Outcome

_POLL_S = 0.5


def run_remotely(job: Request, runner_name: str, cache: Path, witnesses: list[Path]) -> Outcome:
    """`witnesses` are files that the client has just made in the folders that must be shared."""
    for witness in witnesses:
        _require_shared(witness)
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "nearproof.tools.matrix", runner_name],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"NEARPROOF_CACHE": str(cache)},
        start_new_session=True,  # one interruption is enough, and it comes through the pipe
    ) as process:
        assert process.stdin and process.stdout
        process.stdin.write(TypeAdapter(Request).dump_json(job) + b"\n")
        process.stdin.flush()
        while process.poll() is None and task.state != "cancelled":
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_S)
        process.stdin.close()
        answer = process.stdout.read()
    if status := process.returncode:
        raise MachineError(f"its process ended with status {status} on {worker.address}")
    return Outcome.model_validate_json(answer)


def search_shard(
    base: VectorFile, rows: range, queries: Path, width: int, metric: Metric
) -> tuple[Array, Array]:
    """The nearest among `rows`, by their ids in all of `base`."""
    for path in (base.path, queries):
        _require_shared(path)
    offset_bytes = base.offset_bytes + rows.start * base.stride_bytes
    shard = replace(base, offset_bytes=offset_bytes, rows=len(rows))
    ids, distances = exact_neighbours(shard, np.load(queries), width, metric)
    return ids + rows.start, distances


def _require_shared(path: Path) -> None:
    if not path.exists():
        raise MachineError(
            f"the worker {get_worker().address} does not see {path}: the data, --out and "
            "NEARPROOF_CACHE have to be at the same paths on every machine"
        )

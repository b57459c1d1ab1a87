"""Hands a matrix to the workers of a dask.distributed cluster."""

import math
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np
from distributed import Client, Future, KilledWorker
from distributed.comm import get_address_host

from nearproof.data.cache import writing
from nearproof.data.checkpoint import Checkpoint
from nearproof.data.exact import resumable_neighbours
from nearproof.data.sparse import is_sparse
from nearproof.data.vectors import Array, Metric, VectorFile
from nearproof.errors import InputError, MachineError
from nearproof.paths import cache_folder
from nearproof.progress import Progress
from nearproof.runs.job import Request
from nearproof.runs.kind import find_kind, load_task
from nearproof.tools.matrix.job import Outcome
from nearproof.tools.matrix.worker import run_remotely, search_shard

_SHARDS_PER_THREAD = 4
_MAX_SHARD_ROWS = 1_000_000  # the most work that a worker's death can cost
_POLL_S = 0.25


def run_on_cluster(
    address: str, jobs: Sequence[Request], runner_name: str, out: Path, progress: Progress
) -> Iterator[tuple[Request, Outcome]]:
    """Yields each job as it ends. Dask itself runs again what a dead worker had in hand."""
    with _connect(address) as client, ExitStack() as stack:
        _prepare_data(client, jobs, progress)
        witnesses = [stack.enter_context(_shared_file(f)) for f in (out, cache_folder())]
        run = partial(
            run_remotely, runner_name=runner_name, cache=cache_folder(), witnesses=witnesses
        )
        waiting = deque(jobs)
        running: dict[str, tuple[Request, Future]] = {}
        while waiting or running:
            # A machine gets one job, however many workers and threads it has.
            hosts = set(map(get_address_host, _threads(client, progress)))
            for host in sorted(hosts - running.keys())[: len(waiting)]:
                job = waiting.popleft()
                future = client.submit(
                    run, job, workers=[host], allow_other_workers=True, pure=False
                )
                running[host] = job, future
            progress("Running the jobs", len(jobs) - len(waiting) - len(running), len(jobs))
            time.sleep(_POLL_S)
            for host in [host for host, (_, future) in running.items() if future.done()]:
                job, future = running.pop(host)
                yield job, _outcome(future)


def sharded_neighbours(
    client: Client, base: VectorFile, queries: Array, width: int, metric: Metric, progress: Progress
) -> tuple[Array, Array]:
    """The result of `resumable_neighbours`, ties included, from shards that the workers search."""
    if is_sparse(queries):  # a shard is cut by bytes, and these take minutes at most
        return resumable_neighbours(base, queries, width, metric, progress=progress)
    base = replace(base, path=base.path.absolute())
    checkpoint = Checkpoint(base, queries, width, metric)
    done, ids, distances = checkpoint.resume()
    left, wanted = base.rows - done, _SHARDS_PER_THREAD * sum(_threads(client, progress).values())
    count = min(max(wanted, left // _MAX_SHARD_ROWS), math.ceil(left / width))
    borders = [done, *(done + left * number // count for number in range(1, count + 1))]
    # In a file, because Dask cannot recover data that was sent to a worker that then dies.
    with _shared_file(cache_folder()) as path:
        with path.open("wb") as file:
            np.save(file, queries)
        shards = deque(
            client.submit(search_shard, base, range(*ends), path, width, metric, priority=-number)
            for number, ends in enumerate(pairwise(borders))
        )
        for done in borders[1:]:  # In order, because a checkpoint covers the first rows.
            more_ids, more_distances = shards.popleft().result()
            ids, distances = np.hstack([ids, more_ids]), np.hstack([distances, more_distances])
            nearest = np.lexsort((ids, distances))[:, :width]
            ids, distances = (np.take_along_axis(both, nearest, 1) for both in (ids, distances))
            checkpoint.reached(done, ids, distances)
            progress("Computing ground truth on the cluster", done, base.rows)
    checkpoint.discard()
    return ids, distances


@contextmanager
def _connect(address: str) -> Iterator[Client]:
    try:
        client = Client(address, set_as_default=False)
    except (ValueError, TypeError) as error:
        raise InputError(f"--cluster {address}: {error}. Expected tcp://HOST:PORT.") from None
    except OSError as error:
        raise MachineError(f"no Dask scheduler answers at {address}: {error}") from None
    with client:
        try:
            yield client
        except (CancelledError, KilledWorker) as error:
            raise MachineError(f"the cluster at {address} failed: {error}") from None


def _threads(client: Client, progress: Progress) -> dict[str, int]:
    """By worker. Waits until there is one, as a batch system may take hours to start any."""
    while client.status == "running":
        if threads := client.nthreads():
            return dict(threads)
        progress("Waiting for a worker", 0, None)
        time.sleep(_POLL_S)
    raise MachineError("the Dask scheduler is gone: the same command carries on with the matrix")


def _prepare_data(client: Client, jobs: Sequence[Request], progress: Progress) -> None:
    """Fills the shared cache before anything is timed."""
    exact = partial(sharded_neighbours, client)
    for job in {(job.task, job.dataset, job.queries, job.truth): job for job in jobs}.values():
        task = load_task(job.task)
        with suppress(InputError):  # its jobs will say so, and the others can still run
            find_kind(task.kind).load_data(task, job, progress, exact=exact)


@contextmanager
def _shared_file(folder: Path) -> Iterator[Path]:
    with ExitStack() as stack:
        with writing(folder / "file"):
            file = stack.enter_context(NamedTemporaryFile(prefix=".cluster-", dir=folder))
        yield Path(file.name)


def _outcome(future: Future) -> Outcome:
    if isinstance(error := future.exception(), KilledWorker):
        error = MachineError(f"{error.allowed_failures + 1} workers died while they had this job")
    if error:
        return Outcome(exit_status=MachineError.exit_status, summary=f"not run: {error}")
    outcome: Outcome = future.result()
    return outcome

"""Runs a submission's fit.py on a copy of the data that holds only what fitting may use."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from pydantic import BaseModel, Field

from nearproof.align import Pool
from nearproof.align.retrieval import Ranking
from nearproof.data.multilingual.layout import Folder, write_pools
from nearproof.data.truth import has_repeats
from nearproof.run.job import SUBMITTED, Job
from nearproof.runner.base import Mount
from nearproof.runner.outcome import Failure
from nearproof.runner.session import parse_fields
from nearproof.spec.scoring import MAX_PROBES
from nearproof.spec.submission import Params
from nearproof.stage.channel import Message

FIT_FILE = "fit.py"
TRANSFORM_FILE = "transform.py"


class _Tried(BaseModel):
    params: Params
    seconds: float = Field(ge=0, allow_inf_nan=False)


class _Fitted(BaseModel):
    candidates: list[_Tried] = Field(max_length=MAX_PROBES - 1)  # probe 1 is the verified one


@dataclass(frozen=True)
class Answers:
    """One setting's top k for the queries of each pool."""

    params: Params
    rankings: list[Ranking]
    time_s: float


class Fitter:
    def __init__(self, job: Job, k: int, staged: Path) -> None:
        self._job, self._k, self._staged = job, k, staged

    def fit(self, name: str, pools: Sequence[Pool], fitted: Path) -> list[Answers]:
        """Fits to the queries of `pools`, into the folder `fitted`. Returns what the fit tried."""
        job, k = self._job, self._k
        write_pools(self._staged, pools, "development")
        mounts = {
            "submission": Mount(job.out / SUBMITTED),
            "dataset": Mount(self._staged),
            "fitted": Mount(fitted, writable=True),
        }
        reply_bytes = MAX_PROBES * sum(len(pool.queries) for pool in pools) * k * 12
        program = "nearproof.stage.multilingual.fit"
        with job.stage(name, program, job.limits.build_timeout_s, mounts, reply_bytes) as stage:
            fields = {key: stage.paths[key] for key in ("dataset", "fitted")}
            file = f"{stage.paths['submission']}/{FIT_FILE}"
            reply = stage.request(Message("fit", {"file": file, "k": k, **fields}))
        if not os.path.lexists(fitted / TRANSFORM_FILE):
            raise Failure("invalid_output", f"{FIT_FILE} wrote no {TRANSFORM_FILE}.")
        return _candidates(reply, pools, k)


@contextmanager
def open_fitter(job: Job, data: Folder, k: int) -> Iterator[Fitter]:
    with TemporaryDirectory(prefix="scratch-", dir=job.out) as staged:
        for file in data.text_files:
            target = Path(staged, file.parent.name, file.name)
            target.parent.mkdir(exist_ok=True)
            try:
                target.hardlink_to(file.resolve())
            except OSError:  # another disk, or another owner
                job.progress("Copying the training vectors", 0, None)
                shutil.copyfile(file, target)
        yield Fitter(job, k, Path(staged))


def _candidates(reply: Message, pools: Sequence[Pool], k: int) -> list[Answers]:
    tried = parse_fields(_Fitted, reply).candidates
    if not tried:
        return []
    counts = [len(pool.queries) for pool in pools]
    sizes = np.repeat([len(pool.documents) for pool in pools], counts)[:, None]
    rows, cosines = (reply.arrays.get(name, np.empty(0)) for name in ("rows", "cosines"))
    shape = (len(tried), sum(counts), k)
    if (
        not rows.shape == cosines.shape == shape
        or rows.dtype != np.int64
        or ((rows < 0) | (rows >= sizes)).any()
        or has_repeats(rows.reshape(-1, k)).any()
    ):
        raise Failure(
            "invalid_output",
            f"Each candidate from {FIT_FILE} needs rows and cosines of shape {shape[1:]}, "
            "with distinct rows of the query's own pool.",
        )
    borders = np.cumsum(counts)[:-1]
    return [
        Answers(
            one.params,
            list(map(Ranking, np.split(its_rows, borders), np.split(its_cosines, borders))),
            one.seconds,
        )
        for one, its_rows, its_cosines in zip(tried, rows, cosines, strict=True)
    ]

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

from nearproof.data.truth import has_repeats
from nearproof.kinds.multilingual.data.layout import Folder, write_pools
from nearproof.kinds.multilingual.metric import Ranking
from nearproof.kinds.multilingual.pools import Pool
from nearproof.kinds.multilingual.record import MultilingualJob
from nearproof.runs.folder import SUBMITTED
from nearproof.sandbox.files import SCRATCH_PREFIX, remove
from nearproof.sandbox.guest.channel import Message
from nearproof.sandbox.outcome import Failure
from nearproof.sandbox.session import parse_fields
from nearproof.spec.submission import Params
from nearproof.spec.task import MAX_PROBES

FIT_FILE = "fit.py"
TRANSFORM_FILE = "transform.py"


class _Tried(BaseModel):
    params: Params
    seconds: float = Field(ge=0, allow_inf_nan=False)


class _Fitted(BaseModel):
    candidates: list[_Tried] = Field(max_length=MAX_PROBES - 1)  # probe 1 is the verified one


class _Kept(BaseModel, ser_json_inf_nan="constants"):
    """A fit's candidates: params, each pool's rows and cosines as flat lists, and seconds."""

    candidates: list[tuple[Params, list[tuple[list[int], list[float]]], float]]


@dataclass(frozen=True)
class Answers:
    """One setting's top k for the queries of each pool."""

    params: Params
    rankings: list[Ranking]
    time_s: float


class Fitter:
    def __init__(self, job: MultilingualJob, k: int, staged: Path) -> None:
        self._job, self._k, self._staged = job, k, staged

    def fit_once(self, pools: Sequence[Pool], folder: str) -> list[Answers]:
        """The run's first stage, unless the run is resumed and has finished it."""
        job, shape = self._job, (-1, self._k)
        kept = job.build.find(_Kept, folder)
        if kept is None:
            tried = self.fit("fit", pools, job.build.new_folder(folder))
            job.record.buildtime = job.record.stages[-1].wall_s
            flat = [(one.params, list(map(_flat, one.rankings)), one.time_s) for one in tried]
            job.build.keep(_Kept.model_validate({"candidates": flat}), job.out / folder)
            return tried
        return [
            Answers(params, [Ranking(*(np.reshape(a, shape) for a in r)) for r in pairs], time_s)
            for params, pairs, time_s in kept.candidates
        ]

    def fit(self, name: str, pools: Sequence[Pool], fitted: Path) -> list[Answers]:
        """Fits to the queries of `pools`, into the folder `fitted`. Returns what the fit tried."""
        job, k = self._job, self._k
        write_pools(self._staged, pools, "development")
        code = job.out / SUBMITTED
        mounts = job.mounts(name, submission=code, dataset=self._staged, fitted=fitted)
        reply_bytes = MAX_PROBES * sum(len(pool.queries) for pool in pools) * k * 12
        program = "nearproof.kinds.multilingual.guest.fit"
        with job.stage(name, program, job.limits.build_timeout_s, mounts, reply_bytes) as stage:
            fields = {key: stage.paths[key] for key in ("dataset", "fitted")}
            file = f"{stage.paths['submission']}/{FIT_FILE}"
            reply = stage.request(Message("fit", {"file": file, "k": k, **fields}))
        if not os.path.lexists(fitted / TRANSFORM_FILE):
            raise Failure("invalid_output", f"{FIT_FILE} wrote no {TRANSFORM_FILE}.")
        return _candidates(reply, pools, k)


@contextmanager
def open_fitter(job: MultilingualJob, data: Folder, k: int) -> Iterator[Fitter]:
    with TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=job.out) as staged:
        for file in data.text_files:
            target = Path(staged, file.parent.name, file.name)
            target.parent.mkdir(exist_ok=True)
            try:
                target.hardlink_to(file.resolve())
            except OSError:  # another disk, or another owner
                job.progress("Copying the training vectors", 0, None)
                shutil.copyfile(file, target)
            job.watch.add(file)  # only now, because the link has touched it
        try:
            yield Fitter(job, k, Path(staged))
        finally:
            job.watch.look()
            remove(Path(staged))
            job.watch.look(after_own_links=True)  # removing a link touches the file too


def _flat(ranking: Ranking) -> tuple[list[int], list[float]]:
    return ranking.rows.ravel().tolist(), ranking.cosines.ravel().tolist()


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
    rankings = (
        list(map(Ranking, np.split(its_rows, borders), np.split(its_cosines, borders)))
        for its_rows, its_cosines in zip(rows, cosines, strict=True)
    )
    return [Answers(one.params, its, one.seconds) for one, its in zip(tried, rankings, strict=True)]

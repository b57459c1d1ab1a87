"""The run whose index a later one searches, with --index-from."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from nearproof.data.cache import cache_name, stamp
from nearproof.errors import InputError
from nearproof.locks import try_folder
from nearproof.runs.folder import CHECKPOINT, INDEX, StoredRun, build_facts
from nearproof.runs.record import BuildRecord, RunRecord
from nearproof.sandbox.files import regular_files

M = TypeVar("M", bound=BaseModel)

_BUILT_FROM = {"base": "base vectors", "tags": "tags", "samples": "sample queries"}
"""The keys of the data's hashes that an index depends on."""


def files_stamp(folder: Path) -> str:
    """A hash of the contents would add minutes to every large build."""
    files = regular_files(folder)
    return cache_name(sorted((str(p.relative_to(folder)), *stamp(p)[1:3]) for p, _ in files))


@dataclass(frozen=True)
class IndexSource:
    run: StoredRun

    @property
    def folder(self) -> Path:
        return self.run.folder

    def describe_for(self, record: RunRecord) -> BuildRecord:
        """Raises `InputError` unless the index is built from that run's data."""
        own = self.run.record
        assert own.data and own.submission and record.data and record.submission
        for key, what in _BUILT_FROM.items():
            if own.data.hashes.get(key) != record.data.hashes.get(key):
                raise InputError(
                    f"the index in {self.folder} is of other {what}: "
                    f"give --dataset {shlex.quote(str(own.data.source.get('dataset')))}"
                )
        if (was := own.rules.get("metric")) != (now := record.rules.get("metric")):
            raise InputError(f"the index in {self.folder} is for the metric {was}, not {now}")
        then = build_facts(own)
        changes = [name for name, fact in build_facts(record).items() if fact != then[name]]
        if not changes and own.submission.nearproof_sha256 != record.submission.nearproof_sha256:
            changes = ["version of nearproof's own code"]
        if not own.saved_build or own.saved_build.files_stamp != files_stamp(self.folder / INDEX):
            changes.append("set of index files")
        return BuildRecord(
            run=str(self.folder.resolve()),
            started=own.started,
            submission_sha256=own.submission.sha256,
            changes=tuple(changes),
        )

    def hand_over(self, state: type[M], record: RunRecord, out: Path) -> M:
        """Gives a run the build's measurements and logs, and returns what `KeptBuild.keep` got."""
        try:
            kept = state.model_validate_json(self.run.read(CHECKPOINT), extra="forbid")
        except ValidationError:
            raise InputError(f"the index in {self.folder} is another form of entry's") from None
        build = self.run.record.stages[0]
        files = {"log": "logs/build.log", "memory_samples": "logs/build-memory.csv"}
        (out / "logs").mkdir(exist_ok=True)
        for key, name in files.items():
            (out / name).write_bytes(self.run.read(getattr(build, key)))
        record.stages = [build.model_copy(update=files)]
        record.buildtime = (self.run.record.saved_build or self.run.record).buildtime
        return kept


@contextmanager
def open_index_source(run: StoredRun) -> Iterator[IndexSource]:
    # While this is held, the run cannot be resumed, which would end by removing the index.
    with try_folder(run.folder, shared=True) as is_ours:
        if not is_ours:
            raise InputError(f"--index-from: the run in {run.folder} is still going")
        record, index = run.record, run.folder / INDEX
        is_whole = record.stages and record.data and record.submission and run.read(CHECKPOINT)
        if not is_whole or index.is_symlink() or not index.is_dir():
            raise InputError(
                f"--index-from: {run.folder} holds no index. A run keeps one with --keep-index, "
                "if its submission has `save` and `load`"
            )
        yield IndexSource(run)

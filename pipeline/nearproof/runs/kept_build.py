"""A finished first stage, kept so that a resumed run or a later one need not repeat it."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from nearproof.data.cache import atomic_write
from nearproof.errors import InputError
from nearproof.runs.folder import CHECKPOINT, INDEX
from nearproof.runs.index_source import IndexSource, files_stamp
from nearproof.runs.record import RunRecord, SavedBuild
from nearproof.runs.request import Request
from nearproof.runs.watch import WatchedInputs
from nearproof.sandbox.files import evict_folder, remove

LONG_BUILD_S = 10
M = TypeVar("M", bound=BaseModel)


class KeptBuild:
    def __init__(
        self, record: RunRecord, out: Path, watch: WatchedInputs, source: IndexSource | None
    ) -> None:
        self._record, self._out, self._watch, self._source = record, out, watch, source
        self.index_folder = (source.folder if source else out) / INDEX
        self.new_folders: list[Path] = []

    def find(self, model: type[M], name: str = INDEX) -> M | None:
        """The `state` that `keep` was given in an earlier run, if its folder is still there."""
        record, out = self._record, self._out
        if self._source and record.built_by and name == INDEX:
            record.note(record.built_by.in_words)
            return self._source.hand_over(model, record, out)
        if not record.resumes or not all((out / each).exists() for each in (CHECKPOINT, name)):
            return None
        return model.model_validate_json((out / CHECKPOINT).read_bytes())

    def new_folder(self, name: str) -> Path:
        """An empty folder for the build to write in."""
        if self._source:
            raise InputError(f"--index-from does not apply to {self._record.task}")
        folder = self._out / name
        remove(self._out / CHECKPOINT, folder)
        self._record.stages = []
        folder.mkdir()
        self.new_folders.append(folder)
        return folder

    def keep(self, state: BaseModel, built: Path) -> None:
        """Mark the first stage as finished."""
        record = self._record
        self._watch.check()
        evict_folder(built)  # the mark must not reach the disk before the index does
        record.saved_build = SavedBuild(files_stamp=files_stamp(built), buildtime=record.buildtime)
        record.save(self._out)
        with atomic_write(self._out / CHECKPOINT) as file:
            file.write(state.model_dump_json().encode())
        self._watch.check()

    @property
    def took_long(self) -> bool:
        """Whether there is one that is worth keeping unasked, should its searches fail."""
        return (self._out / CHECKPOINT).exists() and self._record.stages[0].wall_s >= LONG_BUILD_S

    def end_run(self, request: Request) -> None:
        """Saves the record. The build stays while the run can be resumed, or if it is wanted."""
        record, out = self._record, self._out
        has_failed = record.is_final and record.status != "ok"
        if not all((out / name).exists() for name in (CHECKPOINT, INDEX)):
            remove(out / INDEX)  # first, in case it has filled the disk
            if request.keep_index and not record.built_by:
                record.note(
                    "--keep-index found nothing to keep: no build ended with a saved index."
                )
        elif request.keep_index or (request.keep_after_failure and has_failed and self.took_long):
            record.index_kept = True
        record.save(out)
        if record.is_final and not record.index_kept:
            remove(out / INDEX, out / CHECKPOINT)

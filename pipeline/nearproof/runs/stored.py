"""Reads runs back from their folders, which anyone may have written."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from nearproof.errors import InputError
from nearproof.locks import try_folder
from nearproof.runs.kind import Kind, find_kind
from nearproof.runs.record import RUN_FILE, ProbeRecord, RunRecord
from nearproof.spec.document import validate
from nearproof.spec.task import Task

MAX_FILE_BYTES = 16 << 20


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    record: RunRecord
    task: Task
    """The rules as they were when it ran."""

    @classmethod
    def of(cls, folder: Path, record: RunRecord, file: Path = Path(RUN_FILE)) -> Self:
        return cls(
            folder, record, validate(find_kind(record.rules["kind"]).rules, record.rules, file)
        )

    @property
    def kind(self) -> Kind[Any, Any]:
        return find_kind(self.task.kind)

    @property
    def is_judged(self) -> bool:
        """Whether it ran to the end, so that its figures can be believed."""
        return self.record.status in ("ok", "below_gate")

    @cached_property
    def is_running(self) -> bool:
        """A run holds a lock on its folder for as long as it lives."""
        if self.record.status != "interrupted":
            return False
        with suppress(OSError), try_folder(self.folder, shared=True) as is_free:
            return not is_free
        return False

    @property
    def winner(self) -> ProbeRecord | None:
        return next((p for p in self.record.probes if p.number == self.record.winner), None)

    def read(self, name: str) -> bytes:
        """A file that the record names. Nothing, unless it is a small one inside the folder."""
        try:
            path = (self.folder / name).resolve()
            inside = path.is_relative_to(self.folder.resolve()) and path.is_file()
        except (OSError, RuntimeError, ValueError):  # too long a name, a loop of links, a NUL
            return b""
        return path.read_bytes() if inside and path.stat().st_size <= MAX_FILE_BYTES else b""


def load_runs(paths: Iterable[Path]) -> list[StoredRun]:
    """Each path is a run's folder, its run.json, or a folder with runs at any depth below it."""
    files: dict[Path, Path] = {}
    for path in paths:
        found = [path] if path.is_file() else list(_run_files(path))
        if not found:
            fault = f"holds no {RUN_FILE}" if path.exists() else "does not exist"
            raise InputError(f"{path} {fault}: give a folder that `nearproof run` wrote")
        for file in found:
            files.setdefault(file.resolve(), file)
    runs = [load_run(file) for file in files.values()]
    return [run for run in runs if not run.record.errand]


def load_run(file: Path) -> StoredRun:
    if file.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{file} is over {MAX_FILE_BYTES >> 20} MiB, too large for a {RUN_FILE}")
    try:
        record = parse_record(file.read_text(encoding="utf-8-sig"), file)
    except UnicodeDecodeError:
        raise InputError(f"{file} is not a {RUN_FILE}: it is not UTF-8 text") from None
    except ValidationError as error:
        fault = error.errors()[0]
        if fault["loc"] == ("format_version",):
            raise InputError(f"{file} has a newer format: upgrade nearproof") from None
        cause = ": ".join([*map(str, fault["loc"]), fault["msg"]])
        raise InputError(f"{file} is not a {RUN_FILE}: {cause}") from None
    return StoredRun.of(file.parent, record, file)


def parse_record(text: str | bytes, file: Path) -> RunRecord:
    """As the model of its own kind. Raises `ValidationError`."""
    kind = find_kind(RunRecord.model_validate_json(text).rules.get("kind"), f"{file}: rules")
    record: RunRecord = kind.record.model_validate_json(text)
    return record


def _run_files(top: Path) -> Iterator[Path]:
    for parent, folders, _ in os.walk(top):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        if (file := Path(parent, RUN_FILE)).is_file():
            folders.clear()  # what lies inside a run was written by its submission
            yield file

"""Reads runs back from their folders, which anyone may have written."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic import ValidationError

from nearproof.errors import InputError
from nearproof.runs.folder import INDEX, MAX_FILE_BYTES, StoredRun
from nearproof.runs.kind import find_kind
from nearproof.runs.record import RUN_FILE, RunRecord
from nearproof.spec.document import validate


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
        record = _parse(file.read_text(encoding="utf-8-sig"), file)
    except UnicodeDecodeError:
        raise InputError(f"{file} is not a {RUN_FILE}: it is not UTF-8 text") from None
    except ValidationError as error:
        fault = error.errors()[0]
        if fault["loc"] == ("format_version",):
            raise InputError(f"{file} has a newer format: upgrade nearproof") from None
        cause = ": ".join([*map(str, fault["loc"]), fault["msg"]])
        raise InputError(f"{file} is not a {RUN_FILE}: {cause}") from None
    return with_rules(file.parent, record, file)


def with_rules(folder: Path, record: RunRecord, file: Path = Path(RUN_FILE)) -> StoredRun:
    rules = find_kind(record.rules["kind"]).rules
    return StoredRun(folder, record, validate(rules, record.rules, file))


def earlier_run(out: Path) -> RunRecord | None:
    """The run that a folder holds, if it came as far as taking its submission."""
    try:
        record = _parse((out / RUN_FILE).read_bytes(), out / RUN_FILE)
    except FileNotFoundError:
        return None
    except ValidationError:
        raise InputError(f"{out / RUN_FILE} is not the record of a run to resume") from None
    return record if record.submission else None


def index_builder(given: Path) -> StoredRun:
    """For --index-from: a run that has its index, or one that searched such a run's."""

    def load(folder: Path) -> StoredRun:
        if not (folder / RUN_FILE).is_file():
            raise InputError(f"--index-from: {folder} is not the folder of a run")
        return load_run(folder / RUN_FILE)

    is_inside = given.name in (RUN_FILE, INDEX) and not (given / RUN_FILE).exists()
    run = load(given.parent if is_inside else given)
    return load(Path(run.record.built_by.run)) if run.record.built_by else run


def _parse(text: str | bytes, file: Path) -> RunRecord:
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

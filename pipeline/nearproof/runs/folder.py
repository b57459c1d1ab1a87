"""A run's folder: what lies in it, and who holds it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path

from nearproof.data.cache import DRAFT_SUFFIX
from nearproof.errors import InputError
from nearproof.locks import try_folder
from nearproof.runs.record import RUN_FILE, ProbeRecord, RunRecord
from nearproof.sandbox.files import SCRATCH_PREFIX, remove
from nearproof.spec.task import Task

SUBMITTED = "submitted"
"""Holds the copy of the submission."""
INDEX = "index"
WRITTEN = "written"
"""Holds what an entry with its own image wrote, but for the files that became probes."""
KEPT = "kept"
"""Holds what each stage put in the folder of this name in its scratch folder."""
CHECKPOINT = ".checkpoint"
"""Is there once the build has finished, and for as long as the index is."""
_OWN_NAMES = RUN_FILE, "logs", SUBMITTED, INDEX, KEPT, CHECKPOINT
"""A run replaces or removes these, so it starts only where there are none."""
CPUS = "kind or number of CPUs"
MAX_FILE_BYTES = 16 << 20


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    record: RunRecord
    task: Task
    """The rules as they were when it ran."""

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


def default_folder(task: str) -> Path:
    return Path("runs", f"{task}-{datetime.now():%Y%m%d-%H%M%S}")


@contextmanager
def claim(out: Path | None, task: str, resume: bool) -> Iterator[Path]:
    """Hold a folder until the block ends. Only with `resume` may it have a run in it already."""
    if resume and not out:
        raise InputError("--resume needs the --out of the run to carry on with")
    default = default_folder(task)
    for folder in [out] if out else [default, *(Path(f"{default}-{n}") for n in range(2, 100))]:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError, PermissionError) as error:
            raise InputError(f"--out {folder} cannot be made a folder: {error.strerror}") from None
        with try_folder(folder, shared=False) as is_ours:
            if not is_ours:
                obstacle = "is in use by a run that is still going: give another --out"
                continue
            taken = [name for name in _OWN_NAMES if os.path.lexists(folder / name)]
            taken += (path.name for path in folder.glob(f"{SCRATCH_PREFIX}*"))
            if not taken or (resume and RUN_FILE in taken):
                yield folder
                return
            obstacle = f"already holds a run's {taken[0]}: give another --out"
            obstacle += ", or --resume" * (RUN_FILE in taken)
    raise InputError(f"{folder} {obstacle}")


def release(out: Path, *made: Path) -> None:
    """Undo the claim of a run that never began."""
    clear_scratch(out)
    remove(out / SUBMITTED, out / "logs", out / RUN_FILE, *made)
    with suppress(OSError):  # it holds the user's own files, or is the current folder
        out.rmdir()


def clear_scratch(out: Path) -> None:
    drafts = (f"*{DRAFT_SUFFIX}", f"results*/*/*/*{DRAFT_SUFFIX}", f"{SCRATCH_PREFIX}*")
    remove(*(path for pattern in drafts for path in out.glob(pattern)))


def build_facts(record: RunRecord) -> dict[str, object]:
    """What a build depends on besides its data, each by its name in a sentence."""
    options = record.options
    return {
        "task or tier": record.rules,
        "submission": record.submission and record.submission.sha256,
        "--runner": record.runner,
        "--seed": record.seed,
        "--rehearse": record.rehearsal,
        "--cpus, --memory or --timeout": (options.cpus, options.memory_bytes, options.timeout_s),
        CPUS: (record.machine.cpu, record.machine.cpus),
    }

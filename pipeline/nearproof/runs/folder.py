"""A run's folder: who holds it, and what an unfinished run leaves in it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from pydantic import ValidationError

from nearproof.data.cache import DRAFT_SUFFIX
from nearproof.errors import InputError
from nearproof.locks import try_folder
from nearproof.runs.record import RUN_FILE, RunRecord
from nearproof.runs.stored import parse_record
from nearproof.sandbox.files import SCRATCH_PREFIX, remove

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


def earlier_run(out: Path) -> RunRecord | None:
    """The run that a folder holds, if it came as far as taking its submission."""
    try:
        record = parse_record((out / RUN_FILE).read_bytes(), out / RUN_FILE)
    except FileNotFoundError:
        return None
    except ValidationError:
        raise InputError(f"{out / RUN_FILE} is not the record of a run to resume") from None
    return record if record.submission else None


def difference(earlier: RunRecord, now: RunRecord) -> str | None:
    """What keeps two records from being parts of one run. It is `CPUS` only if nothing else is."""

    def facts(record: RunRecord) -> dict[str, object]:
        options = record.options.model_dump(exclude={"recheck", "submission_file"})
        return {
            "task or tier": record.rules,
            "data": record.data and record.data.hashes,
            **build_facts(record),
            "--flavour, --strict or --probe": options,
            "--index-from": record.built_by and record.built_by.started,
        }

    before = facts(earlier)
    changed = (name for name, fact in facts(now).items() if fact != before[name])
    return min(changed, key=lambda name: name == CPUS, default=None)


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

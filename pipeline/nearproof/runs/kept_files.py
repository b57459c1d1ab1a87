"""The files that a stage wants kept, such as profiles. They leave its scratch folder at its end."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from nearproof.runs.folder import KEPT
from nearproof.sandbox.files import regular_files, unlock
from nearproof.spec.units import format_size

MAX_BYTES = 256 << 20
MAX_FILES = 1000


def collect(scratch: Path, out: Path, stage: str) -> Iterator[str]:
    """Moves plain files, the smallest first, and yields notes on them."""
    source = scratch / KEPT
    if not source.is_dir():
        return
    names = itertools.chain([stage], (f"{stage}-{n}" for n in itertools.count(2)))
    target = next(out / KEPT / name for name in names if not (out / KEPT / name).exists())
    unlock(source)
    try:
        files = sorted(regular_files(source), key=lambda file: file[1])
        totals = itertools.accumulate(size for _, size in files[:MAX_FILES])
        count = sum(total <= MAX_BYTES for total in totals)
        for path, _ in files[:count]:
            kept = target / path.relative_to(source)
            kept.parent.mkdir(parents=True, exist_ok=True)
            path.rename(kept).chmod(0o644)
    except OSError as error:
        yield f"The {stage} stage's files could not all be kept: {error.strerror}."
        return
    if count:
        yield f"The {stage} stage left {count:,} file{'s' * (count != 1)} in {KEPT}/{target.name}/."
    if lost := [path.name for path, _ in files[count:]]:
        yield (
            f"A stage may keep {format_size(MAX_BYTES)} in {MAX_FILES:,} files, so the {stage} "
            f"stage lost {lost[-1]!r}" + f" and {len(lost) - 1:,} more" * (len(lost) > 1) + "."
        )

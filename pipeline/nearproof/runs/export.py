"""What every kind's export shares. An export is written whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from nearproof.errors import InputError
from nearproof.paths import is_taken
from nearproof.progress import Progress
from nearproof.runs.job import Request, execute
from nearproof.runs.kind import Exported, ExportOrder, find_kind, load_task
from nearproof.sandbox.runner import Runner

EXPORTS = Path("exports")
"""The folder of the exports that are given no other."""


def export(
    request: Request, out: Path, runner: Runner, progress: Progress, *, check: bool = True
) -> Exported:
    task = load_task(request.task)
    return find_kind(task.kind).export(task, ExportOrder(request, out, runner, progress, check))


def checked(order: ExportOrder, path: Path, notes: list[str]) -> Exported:
    """Judges what was written as anyone's submission, if the order asks for that."""
    # The export has these options built in.
    request = replace(
        order.request, submission=path, probes=(), requirements=(), settings={}, algorithm=None
    )
    return Exported(
        path, execute(request, order.runner, order.progress) if order.check else None, notes
    )


@contextmanager
def drafted(out: Path) -> Iterator[Path]:
    """A path that becomes `out` once it is complete."""
    refuse_if_taken(out)
    out = out.resolve()
    nearest = next(folder for folder in out.parents if folder.exists())
    with TemporaryDirectory(prefix=".nearproof-", dir=nearest) as folder:
        yield Path(folder, out.name)
        refuse_if_taken(out)
        out.parent.mkdir(parents=True, exist_ok=True)
        Path(folder, out.name).rename(out)


def refuse_if_taken(out: Path) -> None:
    if is_taken(out):
        raise InputError(f"{out} exists, and is not overwritten: remove it, or give another --out")
    if file := next((above for above in out.parents if above.is_file()), None):
        raise InputError(f"--out {out} cannot be made, because {file} is a file")

"""nearproof from Python: run a task, and load runs as records. docs/python.md has an example."""

import warnings
from collections.abc import Iterable
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Unpack

from nearproof.api.inputs import Options, Submitted, request_for
from nearproof.api.records import ProbeRow, Run
from nearproof.progress import Progress, silent
from nearproof.report.standings import Board, leaderboards
from nearproof.runs import stored
from nearproof.runs.fallback import runner_for
from nearproof.runs.job import execute
from nearproof.runs.ranking import Standing
from nearproof.sandbox.runner import Runner

__all__ = ["Interrupted", "Options", "ProbeRow", "Run", "load_boards", "load_runs", "run"]


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a run, which can be resumed."""

    def __init__(self, run: Run) -> None:
        super().__init__(f"To carry on, repeat the call with resume=True, out={str(run.folder)!r}")
        self.run = run


def run(
    task: str | PathLike[str],
    submission: Submitted | None = None,
    *,
    runner: str | Runner | None = None,
    progress: Progress = silent,
    **options: Unpack[Options],
) -> Run:
    """Does what `nearproof run` does. A submission that fails gives a `Run` too.

    `submission` is a class, a path, git+URL@COMMIT or a baseline's name.
    Raises `InputError` and `MachineError`.
    """
    request = request_for(task, submission, options)
    if runner is None or isinstance(runner, str):
        runner = runner_for(runner, [request], partial(warnings.warn, stacklevel=3))
    job = execute(request, runner, progress)
    ended = Run.of(Standing(stored.with_rules(job.out, job.record), "", None), board=None)
    if job.record.stopped_by_user:
        raise Interrupted(ended)
    return ended


def load_boards(paths: Iterable[str | PathLike[str]]) -> list[Board]:
    """The leaderboards that `nearproof report` draws."""
    return leaderboards(stored.load_runs(map(Path, paths)))


def load_runs(folder: str | PathLike[str] = "runs", *more: str | PathLike[str]) -> list[Run]:
    """All runs below the folders, board by board and best first."""
    boards = load_boards([folder, *more])
    return [Run.of(entry, board.title) for board in boards for entry in board.entries]

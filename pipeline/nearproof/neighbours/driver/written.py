"""The folder that an entry writes its results in. It is part of the run, and so always kept."""

import itertools
import os
import time
from pathlib import Path

from nearproof.progress import Progress
from nearproof.runs.folder import WRITTEN
from nearproof.sandbox.files import regular_files, run_tool, unlock

SUFFIXES = (".h5", ".hdf5")
_COUNT_INTERVAL_S = 0.5


def new_results_folder(out: Path) -> Path:
    """Each try of a resumed run has its own."""
    names = itertools.chain([WRITTEN], (f"{WRITTEN}-{n}" for n in itertools.count(2)))
    folder = next(out / name for name in names if not os.path.lexists(out / name))
    folder.mkdir()
    return folder


def tidy(folder: Path) -> int:
    """Leaves only plain files, which are safe to open and to pass on, and returns their number."""
    unlock(folder)
    top = folder.absolute()
    run_tool("find", top, "(", "-type", "d", "-empty", "-o", "!", "-type", "d,f", ")", "-delete")
    return sum(1 for _ in regular_files(folder))


class Counter:
    """Shows how many result files there are. It may be called often."""

    def __init__(self, folder: Path, what: str, progress: Progress) -> None:
        self._folder, self._what, self._progress = folder, what, progress
        self._due = 0.0

    def __call__(self) -> None:
        if (started := time.monotonic()) < self._due:
            return
        names = (name for _, _, files in os.walk(self._folder) for name in files)
        if count := sum(name.endswith(SUFFIXES) for name in names):
            self._progress(f"{self._what}: {count:,} result file{'s' * (count != 1)}", 0, None)
        self._due = started + _COUNT_INTERVAL_S + 20 * (time.monotonic() - started)

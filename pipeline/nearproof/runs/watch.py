"""Notices when a file that stages read is replaced, overwritten or cut during a run."""

from pathlib import Path

from nearproof.data.watch import file_state
from nearproof.runs.folder import CHECKPOINT
from nearproof.runs.record import ProbeRecord, RunRecord
from nearproof.sandbox.files import remove
from nearproof.sandbox.outcome import Failure


class WatchedInputs:
    """What it has noticed stays on record, even if the file is put back."""

    def __init__(self, record: RunRecord, out: Path) -> None:
        self._record, self._checkpoint = record, out / CHECKPOINT
        self._sound: tuple[list[ProbeRecord], bool] = [], False
        """The probes, and whether there was a kept build, when the files were last intact."""
        self._states: dict[Path, tuple[int, ...]] = {}
        self._changed: Path | None = None
        self._touched: Path | None = None
        """It may be as it was, or rewritten with its time set back: only its ctime is new."""

    def add(self, path: Path) -> None:
        """For a file that stages read, or that the driver reads again itself."""
        self._states[path] = file_state(path) or ()

    def look(self, *, after_own_links: bool = False) -> None:
        """A hard link sets a file's ctime, and a runner may make one to share the file."""
        for path, before in self._states.items():
            now = self._states[path] = file_state(path) or ()
            if now[:-1] != before[:-1]:
                self._changed = self._touched = path
            elif now != before and not after_own_links:
                self._touched = path

    def check(self, is_failing: bool = False) -> None:
        """If a file has changed, drop what was measured since, and blame the machine.

        A mere doubt about a file is enough to keep a submission from being blamed.
        """
        self.look()
        if not self._touched:
            self._sound = list(self._record.probes), self._checkpoint.exists()
        if path := self._changed or (is_failing and self._touched):
            self._record.probes, has_build = self._sound
            self._record.withdraw_verdict()
            if not has_build:
                remove(self._checkpoint)
            reason = f"{path} changed during the run. Put it back as it was, and resume."
            raise Failure("interrupted", reason, machine_fault=True)

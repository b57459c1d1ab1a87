"""Notices when a file that stages read is replaced, overwritten or cut during a run."""

from pathlib import Path

from nearproof.data.watch import file_state


class WatchedInputs:
    """What it has noticed stays on record, even if the file is put back."""

    def __init__(self) -> None:
        self._states: dict[Path, tuple[int, ...]] = {}
        self.changed: Path | None = None
        self.touched: Path | None = None
        """It may be as it was, or rewritten with its time set back: only its ctime is new."""

    def add(self, path: Path) -> None:
        self._states[path] = file_state(path) or ()

    def look(self, *, after_own_links: bool = False) -> None:
        """A hard link sets a file's ctime, and a runner may make one to share the file."""
        for path, before in self._states.items():
            now = self._states[path] = file_state(path) or ()
            if now[:-1] != before[:-1]:
                self.changed = self.touched = path
            elif now != before and not after_own_links:
                self.touched = path

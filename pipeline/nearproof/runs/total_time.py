"""The limit on the time of a whole run."""

import time
from pathlib import Path

from nearproof.runs.folder import CHECKPOINT
from nearproof.runs.record import RunRecord
from nearproof.sandbox.files import remove
from nearproof.sandbox.outcome import Failure
from nearproof.spec.units import format_duration


class TotalTime:
    """It runs from the first stage, and includes a build that an earlier run made."""

    allowed_s: float | None = None

    def __init__(self, record: RunRecord, out: Path) -> None:
        self._record, self._out = record, out
        self._since: float | None = None

    def _spent_s(self) -> float:
        now = time.monotonic()
        if self._since is None:
            self._since = now - sum(stage.wall_s for stage in self._record.stages)
        return now - self._since

    def cut(self, timeout_s: float) -> float:
        """A stage's time limit, cut to what remains. The first call starts the clock."""
        if self.allowed_s is None:
            return timeout_s
        lost_s = sum(stage.lost_s or 0 for stage in self._record.stages)
        return max(0.0, min(timeout_s, self.allowed_s - self._spent_s() + lost_s))

    def check(self) -> None:
        """Lost time keeps an entry from being blamed, but it earns no pass."""
        if self.allowed_s and self._spent_s() > self.allowed_s:
            remove(self._out / CHECKPOINT)
            reason = (
                f"A busy machine made the run pass its {format_duration(self.allowed_s)}. "
                "Resume it when the machine is quieter."
            )
            raise Failure("interrupted", reason, machine_fault=True)

    def rewind(self, spent_s: float = 0) -> None:
        """For work that is our choice: each piece may take as long as if it were the only one."""
        self._since = time.monotonic() - spent_s

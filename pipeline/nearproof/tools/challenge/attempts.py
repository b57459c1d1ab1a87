"""An entry's runs in one round: which of them are done again, and when the last one stands."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nearproof.errors import InputError
from nearproof.runs.folder import StoredRun
from nearproof.runs.record import RUN_FILE
from nearproof.runs.stored import load_run

MAX_ATTEMPTS = 3


@dataclass(frozen=True)
class Attempts:
    folder: Path
    """Of the latest. Earlier ones lie beside it."""

    @cached_property
    def run(self) -> StoredRun | None:
        try:
            return load_run(self.folder / RUN_FILE)
        except (FileNotFoundError, InputError):
            return None

    @property
    def is_unreadable(self) -> bool:
        """The disk may be to blame, or an entry that had too much to say."""
        return not self.run and (self.folder / RUN_FILE).exists()

    @property
    def is_settled(self) -> bool:
        """Whether the machine has given it a fair chance. No entry can put that off for ever."""
        if not (self.is_unreadable or (self.run and not self.run.record.stopped_by_user)):
            return False
        resumes = self.run.record.resumes if self.run else 0
        return not self._blames_the_machine or len(self._free_places) <= resumes

    def make_way(self) -> bool:
        """Whether it is to be run. What has no verdict is tried without end."""
        record = self.run and self.run.record
        if record and record.submission and not record.is_final:
            return True  # it resumes
        # A build that failed for a network's fault looks like any other that failed.
        is_doubtful = self._blames_the_machine or (record and record.status == "build_failed")
        if is_doubtful and (places := self._free_places):
            self.folder.rename(places[0])
            return True
        return not (self.is_unreadable or (record and record.is_final))

    @property
    def _blames_the_machine(self) -> bool:
        if not self.run:
            return self.is_unreadable
        return self.run.record.machine_fault or getattr(self.run.record, "disturbed", False)

    @property
    def _free_places(self) -> list[Path]:
        names = (f".{self.folder.name}-attempt-{n}" for n in range(1, MAX_ATTEMPTS))
        return [path for path in map(self.folder.with_name, names) if not path.exists()]

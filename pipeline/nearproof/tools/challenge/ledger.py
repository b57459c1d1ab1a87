"""ledger/: every entry that a team has handed in, and when. Entries are only ever added."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Annotated

from pydantic import Field

from nearproof.locks import exclusive
from nearproof.progress import Progress
from nearproof.spec.document import Model
from nearproof.tools.challenge.file import Challenge, Round
from nearproof.tools.challenge.folder import (
    LEDGER,
    RUNS,
    TEAMS,
    Label,
    Line,
    Moment,
    Versioned,
    hidden_from_git,
    read,
    write,
)
from nearproof.tools.challenge.teams import Order


class Receipt(Model):
    task: Label
    number: int = Field(ge=1)
    """It is the team's nth entry to this task."""
    entry: Order
    commit: Annotated[str, Field(pattern="^[0-9a-f]{40}$")] | None = None
    problem: str | None = None
    """Why its branch or tag has no commit yet."""
    received: Moment
    unsure: bool = False
    """It came by `received`, but perhaps before a deadline. Only the organiser can know."""


class TeamLedger(Versioned):
    """One team's page of the ledger."""

    authors: list[Line] = Field(default_factory=list)
    receipts: list[Receipt] = Field(default_factory=list)


class _Clock(Versioned):
    looked: Moment
    unread: list[str] = Field(default_factory=list)
    """The teams whose folders have been refused ever since a deadline passed."""


@dataclass(frozen=True)
class Part:
    """What one team has in one round."""

    team: str
    authors: list[str]
    punctual: list[Receipt]
    """Those that are run, the oldest first. The last one counts."""
    late: list[Receipt]


@dataclass(frozen=True)
class Ledger:
    challenge: Challenge

    @property
    def folder(self) -> Path:
        return self.challenge.home / LEDGER

    def held(self, progress: Progress) -> AbstractContextManager[None]:
        lock = hidden_from_git(self.challenge.home / RUNS) / ".ledger"
        return exclusive(lock, "Waiting for the ledger", progress)

    def account_file(self, team: str) -> Path:
        return self.folder / "teams" / f"{team}.yaml"

    def glue_folder(self, digest: str) -> Path:
        return self.folder / "glue" / Path(digest).name

    def account(self, team: str) -> TeamLedger:
        return (
            read(TeamLedger, path) if (path := self.account_file(team)).exists() else TeamLedger()
        )

    def accounts(self) -> dict[str, TeamLedger]:
        """A team whose folder is gone has withdrawn."""
        teams = (path.stem for path in sorted(self.folder.glob("teams/*.yaml")))
        home = self.challenge.home
        return {team: self.account(team) for team in teams if (home / TEAMS / team).is_dir()}

    def looked(self, team: str = "") -> datetime | None:
        """A time by which all entries, or a team's, were in. It only moves on to pass a deadline.

        So a deadline has passed once `judge` has seen it pass, and not before.
        """
        clock = self._clock()
        return clock.looked if clock and team not in clock.unread else None

    def note_look(self, started: datetime, unread: list[str]) -> None:
        old = self._clock()
        if old and not self.challenge.deadlines_between(old.looked, started):
            started, unread = old.looked, [team for team in old.unread if team in unread]
        if (clock := _Clock(looked=started, unread=unread)) != old:
            write(clock, self.folder / "clock.yaml")

    def _clock(self) -> _Clock | None:
        return read(_Clock, path) if (path := self.folder / "clock.yaml").exists() else None

    def has_passed(self, moment: datetime | None) -> bool:
        return not moment or moment < (self.looked() or moment)

    def parts(self, each: Round, accounts: dict[str, TeamLedger]) -> Iterator[Part]:
        """A public round runs what came while it was open, and a private one only what counts."""
        end = self.challenge.last_deadline(each.name)
        for team, account in accounts.items() if self.has_passed(each.opens) else ():
            receipts = [receipt for receipt in account.receipts if receipt.task == each.name]
            in_time = [receipt for receipt in receipts if receipt.received <= each.phase.closes]
            earlier = [] if each.phase.private else in_time[:-1]
            punctual = [r for r in earlier if not each.opens or r.received > each.opens]
            late = [r for r in receipts if r not in in_time and (r.unsure or r.received > end)]
            if in_time or late:
                yield Part(team, account.authors, punctual + in_time[-1:], late)

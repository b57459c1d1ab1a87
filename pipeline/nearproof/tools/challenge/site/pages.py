"""Writes a site: index.html, rules.html, and PHASE/TASK/ with a board and a page for each entry."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import yaml

from nearproof.report.page import templates
from nearproof.report.standings import Board, leaderboards
from nearproof.report.tables import csv_rows, csv_text
from nearproof.runs.folder import SUBMITTED
from nearproof.runs.kind import find_kind
from nearproof.runs.ranking import Rule, Standing
from nearproof.sandbox.files import regular_files
from nearproof.spec.units import format_duration, format_size
from nearproof.tools.challenge.site import text
from nearproof.tools.challenge.site.downloads import public_record, write_archive, write_data
from nearproof.tools.challenge.site.folder import replacing
from nearproof.tools.challenge.site.model import ShownEntry, ShownPhase, ShownRound, Site

_GITHUB_FILE_BYTES = 100 << 20


def write_site(site: Site, out: Path) -> list[str]:
    """Returns notes for the organiser."""
    phases = [(phase, [_Round(phase, each) for each in phase.rounds]) for phase in site.phases]
    environment = templates(__package__)
    environment.globals.update(site=site, phases=phases, text=text)
    environment.globals.update(duration=format_duration, size=format_size)
    with replacing(out) as draft:

        def write(name: str, template: str, **values: object) -> None:
            page = environment.get_template(template).render(root="../" * name.count("/"), **values)
            (draft / name).write_text(page, encoding="utf-8", errors="backslashreplace")

        (draft / ".nojekyll").touch()
        write("index.html", "index.html")
        write("rules.html", "rules.html")
        for shown in (each for _, rounds in phases for each in rounds):
            shown.write_files(draft)
            write(f"{shown.folder}/index.html", "round.html", round=shown)
            for page in shown.pages():
                page.write_files(draft / shown.folder)
                write(f"{shown.folder}/{page.name}.html", "entry.html", round=shown, page=page)
        return [
            f"{out / path.relative_to(draft)} has {format_size(size)}. GitHub refuses a file of "
            f"over {format_size(_GITHUB_FILE_BYTES)}."
            for path, size in sorted(regular_files(draft))
            if size > _GITHUB_FILE_BYTES
        ]


def _page_name(entry: ShownEntry) -> str:
    return f"{text.slug(entry.team)}-{entry.number}"


@dataclass(frozen=True)
class _Round:
    phase: ShownPhase
    given: ShownRound

    @property
    def folder(self) -> str:
        return f"{text.slug(self.phase.name)}/{text.slug(self.given.name)}"

    @cached_property
    def rule(self) -> Rule:
        return find_kind(self.given.task.kind).ranking(self.given.task)

    @property
    def task_file(self) -> str:
        rules = self.given.task.model_dump(mode="json", by_alias=True, exclude_none=True)
        return yaml.safe_dump(rules, sort_keys=False, allow_unicode=True)

    @cached_property
    def boards(self) -> list[Board]:
        """More than one if the conditions changed between runs."""
        runs = [(replace(entry.run), entry.team) for entry in self.given.entries if entry.run]
        teams = {id(run): team for run, team in runs}
        return leaderboards([run for run, _ in runs], lambda run: teams[id(run)])

    @cached_property
    def absent(self) -> list[ShownEntry]:
        return [entry for entry in self.given.entries if not entry.run]

    @cached_property
    def by_team(self) -> dict[str, ShownEntry]:
        return {entry.team: entry for entry in self.given.entries}

    def address(self, team: str) -> str:
        return f"{_page_name(self.by_team[team])}.html"

    @property
    def has_data(self) -> bool:
        return any(file.path for file in self.given.files)

    def write_files(self, top: Path) -> None:
        (folder := top / self.folder).mkdir(parents=True)
        (folder / "task.yaml").write_bytes(self.task_file.encode())
        if self.has_data:
            write_data(folder / "data.tar.gz", self.given.files)
        if self.given.seal_text is not None:
            (folder / "seal.json").write_bytes(self.given.seal_text.encode())
        rows = [(self.by_team[standing.label], row) for standing, row in csv_rows(self.boards)]
        rows += [(e, {"verdict": e.verdict, "reason": e.reason}) for e in self.absent]
        table = [
            {"team": e.team, "authors": ", ".join(e.authors), "source": e.source}
            | {"commit": e.commit, **row, "run": self.address(e.team)}
            for e, row in rows
        ]
        (folder / "board.csv").write_bytes(csv_text(table))

    def pages(self) -> Iterator["_Page"]:
        placed = {each.label: (board, each) for board in self.boards for each in board.entries}
        for counted in self.given.entries:
            pages: list[_Page] = []
            for entry in sorted([*counted.history, counted], key=lambda entry: -entry.number):
                board, standing = placed.get(entry.team, (None, None))
                if entry is not counted:
                    board = leaderboards([entry.run])[0] if entry.run else None
                    standing = Standing(entry.run, entry.team, None) if entry.run else None
                pages.append(_Page(self, entry, entry is counted, board, standing, pages))
            yield from pages


@dataclass(frozen=True)
class _Page:
    round: _Round
    entry: ShownEntry
    counts: bool
    board: Board | None
    standing: Standing | None
    history: list["_Page"]
    """All of the team's, the newest first."""

    @property
    def name(self) -> str:
        return _page_name(self.entry)

    @property
    def charted(self) -> list[Standing]:
        """Itself, beside the first or else the next."""
        if not (self.board and self.standing):
            return []
        rivals = [each for each in self.board.entries[:2] if each.rank and self.counts]
        return [self.standing, *[each for each in rivals if each is not self.standing][:1]]

    @property
    def has_record(self) -> bool:
        return bool(self.entry.run) and not self.round.phase.is_sealed

    @property
    def has_verdict(self) -> bool:
        """One that a rerun can give again."""
        record = self.entry.run and self.entry.run.record
        return bool(record and record.is_final and record.data and record.submission)

    @property
    def has_archive(self) -> bool:
        run = self.entry.run
        has_code = run and self.entry.with_code and (run.folder / SUBMITTED).is_dir()
        return bool(has_code) and self.has_record and self.has_verdict

    def write_files(self, folder: Path) -> None:
        if (run := self.entry.run) and self.has_record:
            record = public_record(run, self.round.given.sources)
            (folder / f"{self.name}.json").write_bytes(record)
            if self.has_archive:
                archive = folder / f"{self.name}.tar.gz"
                write_archive(archive, self.name, record, run.folder / SUBMITTED)

"""Leaderboards as a terminal table, CSV and JSON."""

import csv
import io
import json
from collections.abc import Iterator, Mapping, Sequence

from pydantic_core import to_json
from rich.console import Console

from nearproof.display.console import new_table, printable
from nearproof.report.standings import Board
from nearproof.runs.ranking import Standing

FORMAT_VERSION = 1
SHARED_RANKS = "A run shares the rank of the best run whose interval overlaps its own."
OWN_RANKS = "S marks the ranks of self-timed entries, whose times are their own claims."
MANY_BOARDS = 3
_CONDITIONS = ("data", "queries", "machine", "runner", "limits", "rules", "timing")


def show_boards(console: Console, boards: Sequence[Board]) -> None:
    for board in boards:
        console.print(printable(f"{board.title}. {board.rule.summary}"), style="bold")
        for name, value in board.conditions.items():
            console.print(f"{name + ':':9}{printable(value)}", style="dim", soft_wrap=True)
        table = new_table("rank")
        table.add_column("submission", overflow="fold")
        table.add_column("verdict")
        for figure in board.rule.columns:
            table.add_column(board.rule.column(figure)[0], justify="right", no_wrap=True)
        if board.has_intervals:
            table.add_column("interval", justify="right")
        for entry in board.entries:
            style = (
                "bold green" if entry.rank == 1 else "" if entry.rank else _unranked_style(entry)
            )
            interval = [board.rule.interval_cell(entry)] * board.has_intervals
            names = entry.place or "-", printable(entry.label), entry.verdict
            table.add_row(*names, *board.rule.cells(entry), *interval, style=style)
        console.print("", table, "")
        if board.has_intervals:
            console.print(SHARED_RANKS, style="dim", end="\n\n")
        if board.has_self_timed:
            console.print(OWN_RANKS, style="dim", end="\n\n")
        unranked = [entry for entry in board.entries if not entry.rank]
        for entry in unranked:
            cause = printable(f"{entry.label}: {entry.reason}")
            console.print(cause, style=_unranked_style(entry), soft_wrap=True)
        console.print(end="\n" * bool(unranked))
    if rows := overview(boards):  # last, where the terminal leaves it in sight
        table = new_table(*rows[0])
        for row in rows:
            table.add_row(*map(printable, row.values()))
        console.print(table, "")


def overview(boards: Sequence[Board]) -> list[dict[str, str]]:
    """A line for each board, if there are many."""
    rows = []
    for board in boards:
        winners, rule = board.winners, board.rule
        names = [entry.label + " (self-timed)" * entry.is_self_timed for entry in winners[:3]]
        more = f" and {len(winners) - 3} more" * (len(winners) > 3)
        heading, show = rule.column(rule.by)
        figure = winners[0].figures[rule.by] if winners else None
        rows.append(
            {
                "board": board.title,
                "ranked": f"{sum(bool(e.rank) for e in board.entries)} of {len(board.entries)}",
                "first": ", ".join(names) + more or "nobody",
                "with": "" if figure is None else f"{heading} {show(figure)}",
            }
        )
    return rows if len(rows) >= MANY_BOARDS else []


def _unranked_style(entry: Standing) -> str:
    return "dim" if entry.run.is_running else "red"


def as_json(boards: Sequence[Board]) -> bytes:
    document = {
        "format_version": FORMAT_VERSION,
        "boards": [
            {
                "task": board.task.name,
                "title": board.title,
                "ranked_by": board.rule.by,
                "conditions": board.conditions,
                "entries": [
                    _row(entry)
                    | _interval(entry)
                    | {"timing": entry.timing}
                    | {"notes": entry.run.record.notes, "probes": entry.run.record.probes}
                    for entry in board.entries
                ],
            }
            for board in boards
        ],
    }
    return to_json(document, indent=2, inf_nan_mode="null") + b"\n"


def as_csv(boards: Sequence[Board]) -> bytes:
    return csv_text([row for _, row in csv_rows(boards)])


def csv_rows(boards: Sequence[Board]) -> Iterator[tuple[Standing, dict[str, object]]]:
    for number, board in enumerate(boards, 1):
        for entry in board.entries:
            row = {"board": number, "task": board.task.name} | _row(entry)
            row["params"] = json.dumps(entry.probe.params) if entry.probe else None
            row |= {name: board.conditions.get(name) for name in _CONDITIONS}
            yield entry, row | {"timing": entry.timing} | _interval(entry)


def csv_text(rows: Sequence[Mapping[str, object]]) -> bytes:
    """The byte-order mark is how a spreadsheet knows UTF-8."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list({name: None for row in rows for name in row}))
    writer.writeheader()
    writer.writerows({name: _inert(value) for name, value in row.items()} for row in rows)
    return text.getvalue().encode("utf-8-sig")


def _row(entry: Standing) -> dict[str, object]:
    record = entry.run.record
    return {
        "rank": entry.rank,
        "submission": record.submission.name if record.submission else None,
        "status": record.status,
        "verdict": entry.verdict,
        "probe": entry.probe.number if entry.probe else None,
        **entry.figures,
        "reason": entry.reason,
        "run": printable(str(entry.run.folder)),
    }


def _interval(entry: Standing) -> dict[str, float | None]:
    low, high = entry.interval or (None, None)
    return {"interval_low": low, "interval_high": high}


def _inert(value: object) -> object:
    """An apostrophe keeps a spreadsheet from reading text as a formula, a number or a date."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    # Where the semicolon separates cells, one inside a text starts a new cell.
    parts = (f"'{p}" if p.lstrip(' "')[:1] in tuple("=+-@") else p for p in text.split(";"))
    text = ";".join(parts)
    return f"'{text}" if text.lstrip()[:1].isdigit() else text

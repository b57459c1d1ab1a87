"""Reruns beside their originals: on the terminal, and in Markdown for a CI job's summary."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from rich.console import Console

from nearproof.display.console import new_table, printable
from nearproof.errors import NearproofError
from nearproof.tools.reproduce.compare import Comparison

Outcomes = Mapping[Path, Comparison | NearproofError]
"""By the original's folder. An error is why it could not be run again."""

_HEADERS = ("run", "task", "result", "status", "largest gap", "search time", "build time")
_MAX_DIFFERENCES = 5
_STYLES = {"reproduced": "green", "DIFFERS": "red", "NOT RUN": "red"}


def show_outcomes(console: Console, outcomes: Outcomes, tolerance: float) -> None:
    table = new_table(*_HEADERS)
    for row in _rows(outcomes):
        table.add_row(*map(printable, row), style=_STYLES.get(row[2], "yellow"))
    console.print(table, "")
    for line in (*_remarks(outcomes), _legend(tolerance)):
        console.print(printable(line), soft_wrap=True)
    for folder, outcome in outcomes.items():
        if isinstance(outcome, Comparison):
            console.print(printable(f"Rerun of {folder}: {outcome.after.folder}"), soft_wrap=True)


def as_markdown(outcomes: Outcomes, tolerance: float) -> str:
    rows = [_HEADERS, ["---"] * len(_HEADERS), *([*map(_code, row)] for row in _rows(outcomes))]
    lines = ["### nearproof reproduce", "", *(f"| {' | '.join(row)} |" for row in rows), ""]
    if remarks := [f"    {printable(line)}" for line in _remarks(outcomes)]:
        lines += [*remarks, ""]
    return "\n".join([*lines, _legend(tolerance), "", ""])


def _rows(outcomes: Outcomes) -> Iterator[list[str]]:
    for folder, outcome in outcomes.items():
        if not isinstance(outcome, Comparison):
            yield [str(folder), "", "NOT RUN", "", "", "", ""]
            continue
        gaps = [gap for gap, _ in outcome.gaps]
        ratios = (outcome.search_ratio, outcome.build_ratio)
        yield [
            str(folder),
            outcome.before.task.name,
            outcome.result,
            outcome.after.record.status,
            f"{max(gaps):.4f}" if gaps else "",
            *(f"{ratio:.2f}x" if ratio else "" for ratio in ratios),
        ]


def _remarks(outcomes: Outcomes) -> Iterator[str]:
    for folder, outcome in outcomes.items():
        if not isinstance(outcome, Comparison):
            yield f"{folder}: {outcome}"
            continue
        differences = outcome.differences
        if (more := len(differences) - _MAX_DIFFERENCES) > 0:
            differences[_MAX_DIFFERENCES:] = [f"Further differences: {more}."]
        yield from (f"{folder}: {line}" for line in (*differences, *outcome.caveats()))


def _legend(tolerance: float) -> str:
    return (
        f"Recall, quality and reward may differ by {tolerance:g}. "
        "Times are the rerun's over the original's."
    )


def _code(text: str) -> str:
    """A code span, in which Markdown makes no link, tag or mention of someone's text."""
    inert = printable(text).replace("`", r"\x60").replace("|", r"\x7c")
    return f"`{inert}`" if text else ""

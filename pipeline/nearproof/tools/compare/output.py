"""A comparison on the terminal, and as JSON."""

import json
import statistics
from collections.abc import Iterator

from rich.console import Console

from nearproof.display.console import new_table, params_text, printable, show_notes
from nearproof.runs.ranking import cell
from nearproof.spec.units import format_duration
from nearproof.tools.compare.estimate import CONFIDENCE, Timed, around, ladder
from nearproof.tools.compare.rounds import LABELS, Duel

FORMAT_VERSION = 1
_SAME_RECALL = 5e-4
_ROUGH = 2
"""Between probes whose times differ by more than this factor, the curve is a guess."""


def show_comparison(console: Console, comparison: Duel) -> None:
    found, record = comparison.estimate, comparison.sides[0].record
    assert record.data
    heading = f"{record.task} on {record.data.label}, {record.runner} runner"
    console.print(printable(f"{heading}: {len(comparison.rounds)} rounds"), style="bold")
    table = new_table("", "submission", "probes (recall)", "recall", "time", record.rate_heading)
    for place, side in enumerate(comparison.sides):
        assert side.record.submission
        probes = (
            printable(f"{params_text(side.params[p.number])[:60] or 'defaults'} ({p.recall:.4f})")
            for p in _used(comparison, place)
        )
        seconds, name = found.seconds[place], printable(side.record.submission.name)
        figures = format_duration(seconds), cell("queries_per_s", record.data.queries / seconds)
        recall = cell("recall", found.recalls[place])
        table.add_row(LABELS[place], name, "\n".join(probes), recall, *figures)
    console.print("", table, "")
    show_notes(console, _notes(comparison))
    console.print(_verdict(comparison), style="bold", soft_wrap=True)


def as_json(comparison: Duel) -> str:
    found = comparison.estimate
    document = {
        "format_version": FORMAT_VERSION,
        "faster": found.ratio.faster,
        "at_equal_recall": _is_level(comparison),
        **found.model_dump(),
        "verdict": _verdict(comparison),
        "notes": _notes(comparison),
        "rounds": [[[p.model_dump() for p in side] for side in each] for each in comparison.rounds],
    }
    return json.dumps(document)


def _used(comparison: Duel, place: int) -> list[Timed]:
    return around(ladder(comparison.sides[place].probes), comparison.recall)


def _is_level(comparison: Duel) -> bool:
    a, b = comparison.estimate.recalls
    return abs(a - b) <= _SAME_RECALL


def _verdict(comparison: Duel) -> str:
    ratio, recalls = comparison.estimate.ratio, comparison.estimate.recalls
    figure = (
        f"B is {ratio.value:.3f} times as fast as A "
        f"({100 * CONFIDENCE:g} % interval {ratio.low:.3f} to {ratio.high:.3f})"
    )
    if not _is_level(comparison):
        thorough = LABELS[recalls[1] > recalls[0]]
        word = f"{thorough} IS FASTER AND FINDS MORE" if ratio.faster == thorough else "NOT LEVEL"
        return (
            f"{word}: {figure}, but A has recall {recalls[0]:.4f} and B {recalls[1]:.4f}. "
            "For a ratio at equal recall, give them probes that overlap, as `nearproof tune` does."
        )
    if ratio.faster:
        return f"{ratio.faster} IS FASTER: At recall {recalls[0]:.4f}, {figure}."
    advice = "" if ratio.is_narrow else " A longer --time narrows that."
    return f"NO CLEAR DIFFERENCE: At recall {recalls[0]:.4f}, {figure}.{advice}"


def _notes(comparison: Duel) -> list[str]:
    of_jobs = (note for side in comparison.sides for note in side.record.notes)
    return list(dict.fromkeys([*of_jobs, *_caveats(comparison)]))


def _caveats(comparison: Duel) -> Iterator[str]:
    scoring, gate = comparison.task.scoring, comparison.task.scoring.recall_gate
    if comparison.estimate.repeats_refused:
        yield (
            "Repeated queries took other times than new ones, as with a cache of answers. "
            "So only each container's first answers count, which widens the interval."
        )
    for place, side in enumerate(comparison.sides):
        label, first, data = LABELS[place], side.probes[0], side.record.data
        assert data
        if scored := scoring.score(first.recall, 1000 * first.seconds[0] / data.queries):
            yield f"The task scores only the first probe. {label}, timed once: {scored.reason}"
        elif max(probe.recall for probe in side.probes) < gate:
            yield f"No probe of {label} reaches the gate of {gate:g}."
        if _widest(comparison, place) > _ROUGH:
            yield f"The probes of {label} lie far apart, so the time between them is a rough guess."


def _widest(comparison: Duel, place: int) -> float:
    sides = (each[place] for each in comparison.rounds)
    return statistics.median(probes[-1].typical_s / probes[0].typical_s for probes in sides)

"""An explained run on the terminal."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np
from rich.console import Console

from nearproof.display.console import new_table, printable, show_notes
from nearproof.neighbours.explanation import ORDERS, Explanation
from nearproof.neighbours.record import SearchProbe, SearchRecord
from nearproof.neighbours.rules import NeighbourTask
from nearproof.report.terminal import heading, show_ending
from nearproof.runs.driving import IMAGE_LOG
from nearproof.runs.folder import StoredRun
from nearproof.sandbox.images.log import plain_lines
from nearproof.spec.units import format_duration
from nearproof.tools.explain.findings import BadQuery, Diagnosis

_BAR, _ROWS, _MISSED_SHOWN, _LOG_LINES = 30, 10, 3, 30


def show_verdict(console: Console, run: StoredRun) -> None:
    record = run.record
    console.print(printable(heading(record)), style="bold")
    show_ending(console, record)
    if record.is_judged:
        return
    log = record.stages[-1].log if record.stages else str(IMAGE_LOG)
    if lines := plain_lines(run.read(log).decode(errors="replace"))[-_LOG_LINES:]:
        console.print(printable(f"{run.folder / log} ends:"), soft_wrap=True)
        for line in lines:
            console.print(printable(f"| {line}"), soft_wrap=True)


def show_gate(
    console: Console, task: NeighbourTask, record: SearchRecord, probe: SearchProbe
) -> None:
    """The probe, the next ones up and down, and the nearest on each side of the gate."""
    gate = task.scoring.recall_gate
    if not (gate and record.data and probe.recall is not None):
        return
    rising = sorted((p for p in record.probes if p.recall is not None), key=_recall)
    place, passing = rising.index(probe), sum(_recall(p) < gate for p in rising)
    rows = []
    for each in sorted({place - 1, place, place + 1, passing - 1, passing} & {*range(len(rising))}):
        other = rising[each]
        margin = _recall(other) - gate
        neighbours = int(np.floor(round(margin * record.data.queries * task.k, 6)))
        figures = f"{other.recall:.4f}", f"{margin:+.4f}", f"{neighbours:+,}"
        time, mark = format_duration(other.querytime or 0), "< explained" * (other is probe)
        rows.append((str(other.number), other.label[:60], *figures, time, mark))
    word = "target" if task.scoring.scores_first_probe else "gate"
    headings = "probe", "params", "recall", f"to the {word}", "in neighbours", "time", ""
    _table(console, f"Around the {word} of {gate:g}", headings, rows)
    if probe.latency_ms and not task.scoring.ranks_by_time:
        allowed_ms = task.scoring.latency_gate_ms
        console.print(f"It took {probe.latency_ms:.3g} ms a query, of {allowed_ms:g} ms allowed.")


def show_latencies(console: Console, record: SearchRecord) -> None:
    if not (timed := record.latencies):
        return
    names = ("slowest" if each == 100 else f"p{each}" for each in timed.percentiles)
    clocks = {"by the host, there and back": timed.host_ms, "in its process": timed.claimed_ms}
    rows = [(clock, *(f"{ms:.3g}" for ms in times)) for clock, times in clocks.items()]
    title = f"Latency in ms of {timed.queries:,} single queries, with probe {timed.probe}"
    _table(console, title + ", on a busy machine" * timed.disturbed, ("", *names), rows)


def show_findings(console: Console, task: NeighbourTask, findings: Diagnosis) -> None:
    found, k = findings.explanation, task.k
    asked = "queries" if task.has_queries else "rows"
    of_searches = len(searches := findings.recall_by_search) > 1
    title = f"Probe {found.probe} has recall {found.recall:.4f} on {found.queries:,} {asked}"
    title += ", the official ones in all searches" * of_searches
    _table(console, title, (f"found of {k}", asked, "share", "of all misses", ""), _spread(found))
    if k > 1:
        first, *_, last = findings.found_by_rank
        console.print(
            f"It found {first:.1%} of the nearest neighbours, and {last:.1%} at rank {k}."
        )

    rows = [
        (f"{low:.3g} to {high:.3g}", f"{group.queries:,}", *_with_bar(group.recall))
        for group in found.by_hardness
        for low, high in [group.between]
    ]
    title = f"Recall by hardness, {ORDERS[found.measure]}"
    _table(console, title, (found.measure, asked, "recall", ""), rows)
    if of_searches:
        parts = np.array_split(np.arange(len(searches)), min(_ROWS, len(searches)))
        along = (
            (_span(p[0] + 1, p[-1] + 1), *_with_bar(np.take(searches, p).mean())) for p in parts
        )
        _table(console, "Recall along the runbook", ("searches", "recall", ""), along)
    if findings.worst:
        distance = "L2" if task.searched_metric == "l2" else "1 - dot"
        headings = (
            "",
            "found",
            found.measure,
            f"missed: id (rank, {distance})",
            "first given instead",
        )
        _table(console, "The worst, with ids from 0", headings, map(_cells, findings.worst))
    show_notes(console, findings.notes)


def _spread(found: Explanation) -> Iterator[tuple[str, ...]]:
    """All and none each have a row of their own."""
    k, counts = found.k, np.array(found.queries_by_hits)
    misses = counts * np.arange(k, -1, -1)
    edges = sorted({0, *np.linspace(1, k, _ROWS).round().astype(int).tolist(), k + 1})
    for low, stop in reversed(list(pairwise(edges))):
        count, lost = counts[low:stop].sum(), misses[low:stop].sum() / max(1, misses.sum())
        share = count / found.queries
        yield _span(low, stop - 1), f"{count:,}", f"{share:.1%}", f"{lost:.1%}", _bar(share)


def _cells(query: BadQuery) -> tuple[str, ...]:
    missed = [f"{row} ({rank}, {far:.5g})" for row, rank, far in query.missed[:_MISSED_SHOWN]]
    if more := query.missed[_MISSED_SHOWN:]:
        missed.append(f"and {len(more)} more")
    instead = "only padding"
    if query.instead:
        row, far = query.instead
        instead = f"{row} ({f'{far:.5g}' if np.isfinite(far) else 'deleted'})"
    return query.name, str(query.hits), f"{query.hardness:.3g}", ", ".join(missed), instead


def _table(
    console: Console, title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]
) -> None:
    table = new_table(*headings)
    for row in rows:
        table.add_row(*map(printable, row))
    console.print(f"\n{title}", style="bold", soft_wrap=True)
    console.print(table)


def _recall(probe: SearchProbe) -> float:
    return probe.recall or 0


def _span(first: int, last: int) -> str:
    return f"{first} to {last}" if last > first else str(first)


def _with_bar(recall: float) -> tuple[str, str]:
    return f"{recall:.4f}", _bar(recall)


def _bar(share: float) -> str:
    return "#" * round(_BAR * share)

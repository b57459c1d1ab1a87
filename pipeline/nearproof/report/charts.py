"""The page's charts. An entry's marks take their colour from its place on the board."""

import math
from collections.abc import Iterable, Iterator, Sequence
from xml.etree.ElementTree import Element

from nearproof.report.display import params_text
from nearproof.report.markup import tag
from nearproof.report.plot import Axis, Plot, Point, decade_ticks, even_ticks
from nearproof.report.standings import Board, Entry, cell, queries_per_s
from nearproof.run.record import ProbeRecord
from nearproof.run.stored import StoredRun
from nearproof.spec.scoring import Baseline, Regions
from nearproof.spec.units import format_duration, format_size

COLOURS = 10
_RECALL_TICKS = (1, 0.9, 0.8, 0.99, 0.95, 0.6, 0.4, 0.2, 0, 0.7, 0.5, 0.3, 0.1, 0.98, 0.85, 0.97)
_MEMORY_COLUMNS = 150
_Sample = tuple[float, float, float]
"""Seconds, anonymous bytes, and those with the page cache."""


def series(place: int) -> str:
    return f"series.s{place % COLOURS}"


def describe(probe: ProbeRecord) -> str:
    return params_text(probe.params)[:200] or "defaults"


def pareto_front(points: Iterable[Point]) -> list[Point]:
    """The points that no other beats on both axes, from left to right."""
    front: list[Point] = []
    for point in sorted(points, reverse=True):
        if not front or point[1] > front[-1][1]:
            front.append(point)
    return front[::-1]


def speed_chart(board: Board, k: int, gate: float, gate_name: str, width: int) -> Element | None:
    curves = [list(_curve(entry)) for entry in board.entries]
    points = [point for curve in curves for point, _ in curve]
    if not points:
        return None
    recalls, rates = zip(*points, strict=True)
    low, high = min(rates) / 1.5, max(rates) * 1.5
    y = Axis("queries per second", low, high, decade_ticks(low, high), _compact, math.log)
    plot = Plot(_recall_axis(k, min(*recalls, gate), gate), y, width, 400)

    judged = (c for entry, c in zip(board.entries, curves, strict=True) if entry.run.is_judged)
    marks = [
        plot.line("front", pareto_front(point for curve in judged for point, _ in curve)),
        plot.line("gate", [(gate, low), (gate, high)]),
        plot.text("middle.strong", (gate, high), f"{gate_name} {gate:g}", dy=-7),
    ]
    for place, entry in reversed(list(enumerate(board.entries))):  # the best is drawn on top
        style = "curve" if entry.run.is_judged else "curve.unfinished"
        own = [plot.line(style, pareto_front(point for point, _ in curves[place]))]
        for point, probe in sorted(curves[place], key=lambda pair: pair[1] is entry.run.winner):
            look, radius = ("counted", 5.5) if probe is entry.run.winner else ("probe", 2.8)
            own.append(plot.dot(look, point, radius, _tooltip(entry, probe)))
        marks.append(tag(f"g.{series(place)}", *own))
    short = plot.box("short", (0, low), (gate, high))
    return plot.draw("Recall against queries per second", *marks, behind=[short])


def region_chart(board: Board, k: int, bounds: Regions, baseline: Baseline) -> Element:
    floor, gate = bounds.min_recall, bounds.max_latency_ms
    recall, latency = baseline.recall_at_1, baseline.avg_query_time_ms
    top = 1.4 * max(gate, latency, 1e-3)
    y = Axis("ms a query", 0, top, [0, *decade_ticks(top / 100, top)], stretch=math.sqrt)
    plot = Plot(_recall_axis(k, floor - 0.15, 1), y, 440, 400)
    areas = [
        plot.box("short", (0, 0), (1, top)),
        plot.box("frontier", (floor, 0), (1, gate)),
        plot.box("tradeoff", (floor, latency), (recall, gate)),
        plot.box("dominates", (recall, 0), (1, latency)),
    ]
    marks = [
        plot.text("region", (floor, top), "dominated", 8, 17),
        plot.text("region", (floor, gate), "tradeoff", 8, 17),
        plot.text("region", (floor, latency), "on frontier", 8, 17),
        plot.text("region.end", (1, latency), "dominates", -4, 22),
        plot.dot("reference", (recall, latency), 4, f"recall {recall:g} at {latency:g} ms"),
        plot.text("strong.end", (recall, latency), "reference", -8, -7),
    ]
    for place, entry in reversed(list(enumerate(board.entries))):
        for (its_recall, rate), probe in _curve(entry):
            if probe is entry.run.winner:
                tooltip = f"{_tooltip(entry, probe)}, {entry.run.record.region}"
                dot = plot.dot("counted", (its_recall, 1000 / rate), 5.5, tooltip)
                marks.append(tag(f"g.{series(place)}", dot))
    return plot.draw("Each scored probe in the task's regions", *marks, behind=areas)


def language_chart(board: Board, ndcg: Sequence[dict[str, float]]) -> Element:
    """`ndcg` holds each entry's scores on one pool, by language."""
    codes = sorted({code for scores in ndcg for code in scores})
    values = [value for scores in ndcg for value in scores.values() if 0 <= value <= 1] or [0]
    low, high = max(0, min(values) - 0.04), min(1, max(values) + 0.04)
    x = Axis(
        "language of the query", -0.5, len(codes) - 0.5, range(len(codes)), lambda n: codes[int(n)]
    )
    plot = Plot(x, Axis("nDCG", low, high, even_ticks(low, high, 7)), 560, 300)
    marks = []
    for place, (entry, scores) in enumerate(zip(board.entries, ndcg, strict=True)):
        shift = 0.6 * ((place + 0.5) / len(ndcg) - 0.5)
        own = []
        for code, value in scores.items():
            at = codes.index(code) + shift
            own.append(plot.line("stem", [(at, low), (at, value)]))
            own.append(plot.dot("probe", (at, value), 4.5, f"{entry.label}, {code}: {value:.4f}"))
        marks.append(tag(f"g.{series(place)}", *own))
    return plot.draw("nDCG for each language", *marks)


def memory_chart(run: StoredRun) -> Element | None:
    """The stages end to end, on a scale of doublings: a limit is often far above the use."""
    stages = [(stage, _samples(run.read(stage.memory_samples))) for stage in run.record.stages]
    stages = [(stage, rows) for stage, rows in stages if rows and "memory_bytes" in stage.limits]
    if not stages:
        return None
    total_s = sum(rows[-1][0] for _, rows in stages) or 1
    limit = stages[0][0].limits["memory_bytes"]
    high = 2 * max(1 << 26, limit.asked, *(row[2] for _, rows in stages for row in rows))
    y = Axis("", 8 << 20, high, [1 << power for power in range(24, 50, 2)], format_size, math.log)
    plot, marks, start_s = Plot(_time_axis(total_s), y, 360, 200), [], 0.0
    for stage, rows in stages:
        peaks = _peaks(rows, total_s / _MEMORY_COLUMNS)
        peak = format_size(stage.peak_memory_bytes)
        summary = f"{stage.name}: {format_duration(stage.wall_s)}, peak {peak}"
        cache = plot.area("cache", [(start_s + s, total) for s, _, total in peaks])
        anonymous = plot.area("anonymous", [(start_s + s, own) for s, own, _ in peaks])
        marks.append(tag("g", tag("title", summary), cache, anonymous))
        marks.append(plot.line("stage", [(start_s, y.low), (start_s, y.high)]))
        if rows[-1][0] > 0.02 * len(stage.name) * total_s:  # where there is room for the name
            marks.append(plot.text("name", (start_s, y.high), stage.name, 2, -6))
        start_s += rows[-1][0]
    words = f"limit {format_size(limit.asked)}" + ("" if limit.enforced else ", not enforced")
    marks.append(plot.line("limit", [(0, limit.asked), (total_s, limit.asked)]))
    marks.append(plot.text("end.limit", (total_s, limit.asked), words, -2, 14))
    return plot.draw("Memory over time, against the limit", *marks)


def _samples(text: bytes) -> list[_Sample]:
    """A killed run may end mid-line."""
    rows = []
    for line in text.splitlines()[1:]:
        try:
            seconds, anonymous, cache = map(float, line.split(b","))
        except ValueError:
            continue
        if all(0 <= value < 1e18 for value in (seconds, anonymous, cache)):
            rows.append((round(seconds, 2), anonymous, anonymous + cache))
    return sorted(rows)


def _peaks(rows: list[_Sample], step_s: float) -> list[_Sample]:
    """Fewer rows, and still every peak."""
    columns: dict[int, _Sample] = {}
    for seconds, anonymous, total in rows:
        _, most_anonymous, most = columns.get(column := int(seconds / step_s), (0, 0, 0))
        columns[column] = seconds, max(anonymous, most_anonymous), max(total, most)
    return list(columns.values())


def _curve(entry: Entry) -> Iterator[tuple[Point, ProbeRecord]]:
    for probe in entry.run.record.probes:
        if (rate := queries_per_s(probe)) and probe.recall is not None and 0 <= probe.recall <= 1:
            yield (probe.recall, rate), probe


def _recall_axis(k: int, lowest: float, gate: float) -> Axis:
    """Where the contest is over the last few misses, they get more room."""
    low = max(0.0, math.floor(20 * lowest - 0.2) / 20)
    if gate < 0.9:
        return Axis(f"recall@{k}", low, 1, even_ticks(low, 1, 12))
    return Axis(f"recall@{k}", low, 1, _RECALL_TICKS, stretch=lambda r: -math.log(1.01 - r))


def _time_axis(total_s: float) -> Axis:
    units = {3600: "hours", 60: "minutes", 1: "seconds"}
    unit_s = next((length for length in units if total_s > 3 * length), 1)
    ticks = [tick * unit_s for tick in even_ticks(0, total_s / unit_s, 6)]
    return Axis(units[unit_s], 0, total_s, ticks, lambda seconds: f"{seconds / unit_s:g}")


def _tooltip(entry: Entry, probe: ProbeRecord) -> str:
    return (
        f"{entry.label}, probe {probe.number} ({describe(probe)}): recall "
        f"{cell('recall', probe.recall)}, {cell('queries_per_s', queries_per_s(probe))} queries/s"
    )


def _compact(value: float) -> str:
    unit, suffix = (1e6, "M") if value >= 1e6 else (1e3, "k") if value >= 1e3 else (1, "")
    return f"{value / unit:g}{suffix}"

"""A run's memory over time."""

import math
from xml.etree.ElementTree import Element

from nearproof.display.plot import Axis, Plot, even_ticks, tag
from nearproof.runs.folder import StoredRun
from nearproof.spec.units import format_duration, format_size

_MEMORY_COLUMNS = 150
_Sample = tuple[float, float, float]
"""Seconds, anonymous bytes, and those with the page cache."""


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


def _time_axis(total_s: float) -> Axis:
    units = {3600: "hours", 60: "minutes", 1: "seconds"}
    unit_s = next((length for length in units if total_s > 3 * length), 1)
    ticks = [tick * unit_s for tick in even_ticks(0, total_s / unit_s, 6)]
    return Axis(units[unit_s], 0, total_s, ticks, lambda seconds: f"{seconds / unit_s:g}")

"""A streaming task's charts: recall and time over the steps of the runbook."""

import math
import statistics
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from nearproof.display.plot import Axis, Chart, Plot, Point, even_ticks, series, tag
from nearproof.neighbours.stream_record import OFFICIAL, Pass, StreamProbe
from nearproof.runs.ranking import Standing
from nearproof.spec.units import format_duration

_QUERIES_A_POINT = 250
"""With fewer, a curve shows mostly which queries were drawn."""
_MOST_POINTS = 320
_Curve = tuple[str, list[Point]]
"""Its style, and its points."""


def stream_charts(k: int, standings: Sequence[Standing]) -> Iterator[Chart]:
    passes = [list(_passes(entry)) for entry in standings]
    recalls = [[(style, _recalls(each)) for style, each in own] for own in passes]
    clocks = [[(style, _clock(each)) for style, each in own] for own in passes]
    if not (values := _values(recalls)):
        return
    keys = [("claimed", OFFICIAL)] * any(len(own) > 1 for own in passes)
    gap = max(1e-3, 1 - min(values)) * 1.1
    y = Axis(f"recall@{k}", low := max(0, 1 - gap), 1, even_ticks(low, 1, 8))
    yield Chart("speed", "Recall over the steps", _draw(standings, recalls, y), keys)
    high = max(1e-3, *_values(clocks)) * 1.05
    unit_s = 60 if high > 180 else 1
    ticks = [tick * unit_s for tick in even_ticks(0, high / unit_s, 8)]
    y = Axis("time spent", 0, high, ticks, lambda s: format_duration(s) if s else "0")
    yield Chart("speed", "Time over the steps", _draw(standings, clocks, y), keys)


def _passes(entry: Standing) -> Iterator[tuple[str, Pass]]:
    if isinstance(probe := entry.run.winner, StreamProbe):
        if probe.fresh:
            yield "curve.claimed", probe.official
        yield "curve", probe.fresh or probe.official


def _recalls(played: Pass) -> list[Point]:
    steps = played.steps
    width = math.ceil(max(_QUERIES_A_POINT / max(1, played.judged), len(steps) / _MOST_POINTS))
    groups = (steps[start : start + width] for start in range(0, len(steps), width))
    return [
        (statistics.fmean(s.step for s in group), statistics.fmean(s.recall for s in group))
        for group in groups
    ]


def _clock(played: Pass) -> list[Point]:
    every = math.ceil(len(played.steps) / _MOST_POINTS) or 1
    return [(0, 0), *((step.step, step.clock_s) for step in played.steps[::-every][::-1])]


def _values(curves: Sequence[Sequence[_Curve]]) -> list[float]:
    return [value for own in curves for _, points in own for _, value in points]


def _draw(standings: Sequence[Standing], curves: Sequence[Sequence[_Curve]], y: Axis) -> Element:
    last = max(1, *(step for own in curves for _, points in own for step, _ in points))
    ticks = [tick for tick in even_ticks(0, last, 8) if tick == int(tick)]
    plot, marks = Plot(Axis("step", 0, last, ticks), y, 560, 340), []
    for place, entry in reversed(list(enumerate(standings))):  # the best is drawn on top
        lines = (plot.line(style, points + points[-1:]) for style, points in curves[place])
        marks.append(tag(f"g.{series(place)}", tag("title", entry.label), *lines))
    return plot.draw(f"{y.title} over the steps", *marks)

"""A search task's charts: recall against speed, and the regions of a score."""

import math
from collections.abc import Iterable, Iterator, Sequence
from xml.etree.ElementTree import Element

from nearproof.display.plot import (
    WIDTH,
    Axis,
    Chart,
    Plot,
    Point,
    decade_ticks,
    even_ticks,
    series,
    tag,
)
from nearproof.neighbours.record import SearchRecord
from nearproof.neighbours.rules import NeighbourTask
from nearproof.neighbours.scoring.rule import Baseline, Regions
from nearproof.runs.ranking import Standing, cell
from nearproof.runs.record import ProbeRecord

_RECALL_TICKS = (1, 0.9, 0.8, 0.99, 0.95, 0.6, 0.4, 0.2, 0, 0.7, 0.5, 0.3, 0.1, 0.98, 0.85, 0.97)


def charts(task: NeighbourTask, standings: Sequence[Standing]) -> Iterator[Chart]:
    scoring, bounds = task.scoring, task.scoring.region_bounds
    gate_name = "target" if scoring.scores_first_probe else "gate"
    regions = region_chart(standings, task.k, *bounds) if bounds else None
    unit = "queries" if task.has_queries else "rows"
    speed = speed_chart(standings, task.k, scoring.recall_gate, gate_name, unit)
    if speed is not None:
        keys = [("front", "Pareto front"), ("counted", "the probe that counts")]
        keys += [("interval", "its interval")] * any(map(_interval, standings))
        keys += [("claimed", "self-timed")] * any(entry.is_self_timed for entry in standings)
        yield Chart("speed", "Recall against speed", speed, keys)
        if regions is not None:
            caption = "Each run's scored probe. Lower is faster."
            yield Chart("regions", "Regions", regions, caption=caption)


def pareto_front(points: Iterable[Point]) -> list[Point]:
    """The points that no other beats on both axes, from left to right."""
    front: list[Point] = []
    for point in sorted(points, reverse=True):
        if not front or point[1] > front[-1][1]:
            front.append(point)
    return front[::-1]


def speed_chart(
    standings: Sequence[Standing], k: int, gate: float, gate_name: str, unit: str
) -> Element | None:
    curves = [list(_curve(entry)) for entry in standings]
    points = [point for curve in curves for point, _ in curve]
    if not points:
        return None
    recalls, rates = zip(*points, strict=True)
    low, high = min(rates) / 1.5, max(rates) * 1.5
    y = Axis(f"{unit} per second", low, high, decade_ticks(low, high), _compact, math.log)
    plot = Plot(_recall_axis(k, min(*recalls, gate), gate), y, WIDTH, 440)

    sure = [
        [point for point, probe in curve if _look(entry, probe) != "unconfirmed"]
        for entry, curve in zip(standings, curves, strict=True)
    ]
    only_claims = all(entry.is_self_timed for entry in standings)
    judged = (
        own
        for entry, own in zip(standings, sure, strict=True)
        if entry.run.record.is_judged and (only_claims or not entry.is_self_timed)
    )
    marks = [
        plot.line("front", pareto_front(point for own in judged for point in own)),
        plot.line("gate", [(gate, low), (gate, high)]),
        plot.text("middle.strong", (gate, high), f"{gate_name} {gate:g}", dy=-7)
        if plot.x.share(gate) > 0.4  # further left, it would meet the axis's title on a phone
        else plot.text("strong", (gate, low), f"{gate_name} {gate:g}", dx=6, dy=-8),
    ]
    for place, entry in reversed(list(enumerate(standings))):  # the best is drawn on top
        style = (
            "curve"
            + ".claimed" * entry.is_self_timed
            + ".unfinished" * (not entry.run.record.is_judged)
        )
        own = [plot.line(style, pareto_front(sure[place]))]
        if ends := _interval(entry):
            own.append(plot.line("interval", ends))
        for point, probe in sorted(curves[place], key=lambda pair: pair[1] is entry.run.winner):
            look = _look(entry, probe)
            own.append(
                plot.dot(look, point, 5.5 if look == "counted" else 2.8, _tooltip(entry, probe))
            )
        marks.append(tag(f"g.{series(place)}", *own))
    short = plot.box("short", (0, low), (gate, high))
    return plot.draw(f"Recall against {unit} per second", *marks, behind=[short])


def region_chart(
    standings: Sequence[Standing], k: int, bounds: Regions, baseline: Baseline
) -> Element:
    floor, gate = bounds.min_recall, bounds.max_latency_ms
    recall, latency = baseline.recall_at_1, baseline.avg_query_time_ms
    top = 1.4 * max(gate, latency, 1e-3)
    y = Axis("ms a query", 0, top, [0, *decade_ticks(top / 100, top)], stretch=math.sqrt)
    plot = Plot(_recall_axis(k, floor - 0.15, 1), y, 440, 440)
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
    for place, entry in reversed(list(enumerate(standings))):
        for (its_recall, rate), probe in _curve(entry):
            if probe is entry.run.winner:
                tooltip = f"{_tooltip(entry, probe)}, {_record(entry).region}"
                dot = plot.dot("counted", (its_recall, 1000 / rate), 5.5, tooltip)
                marks.append(tag(f"g.{series(place)}", dot))
    return plot.draw("Each scored probe in the task's regions", *marks, behind=areas)


def _curve(entry: Standing) -> Iterator[tuple[Point, ProbeRecord]]:
    for probe in entry.run.record.probes:
        if (rate := probe.queries_per_s) and probe.recall is not None and 0 <= probe.recall <= 1:
            yield (probe.recall, rate), probe


def _record(entry: Standing) -> SearchRecord:
    assert isinstance(entry.run.record, SearchRecord)
    return entry.run.record


def _look(entry: Standing, probe: ProbeRecord) -> str:
    if probe is entry.run.winner:
        return "counted"
    return "unconfirmed" if _record(entry).is_unconfirmed(probe) else "probe"


def _interval(entry: Standing) -> list[Point]:
    probe = _record(entry).counted
    if not probe or not probe.querytime_interval or probe.recall is None:
        return []
    return [(probe.recall, rate) for rate in map(probe.rate, probe.querytime_interval) if rate]


def _recall_axis(k: int, lowest: float, gate: float) -> Axis:
    """Where the contest is over the last few misses, they get more room."""
    low = max(0.0, math.floor(20 * lowest - 0.2) / 20)
    if gate < 0.9:
        return Axis(f"recall@{k}", low, 1, even_ticks(low, 1, 12))
    return Axis(f"recall@{k}", low, 1, _RECALL_TICKS, stretch=lambda r: -math.log(1.01 - r))


def _tooltip(entry: Standing, probe: ProbeRecord) -> str:
    doubts = ", self-timed" * entry.is_self_timed
    doubts += ", unconfirmed" * (_look(entry, probe) == "unconfirmed")
    return (
        f"{entry.label}, probe {probe.number} ({probe.label}): recall "
        f"{cell('recall', probe.recall)}, {cell('queries_per_s', probe.queries_per_s)} queries/s"
    ) + doubts


def _compact(value: float) -> str:
    unit, suffix = (1e6, "M") if value >= 1e6 else (1e3, "k") if value >= 1e3 else (1, "")
    return f"{value / unit:g}{suffix}"

"""explain.json, which `nearproof explain` leaves in a run's folder, and its charts.

It holds only totals: nothing in it names a query or a neighbour.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import accumulate
from typing import Annotated, Literal
from xml.etree.ElementTree import Element

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from nearproof.display.plot import Axis, Chart, Plot, Point, decade_ticks, even_ticks, series, tag
from nearproof.neighbours.record import SearchRecord
from nearproof.runs.folder import StoredRun
from nearproof.runs.ranking import Standing

EXPLANATION_FILE = "explain.json"
_SIZE = 540, 340
_MOST_DOTS = 40
Measure = Literal["contrast", "matching share"]
ORDERS: Mapping[Measure, str] = {
    "contrast": "from the hardest to the easiest",
    "matching share": "from the narrowest filter to the widest",
}
Curves = Mapping[int, Sequence[tuple[Point, str]]]
"""By the place on the board: points, each with its tooltip."""


class Group(BaseModel, frozen=True):
    """Queries that are about equally hard."""

    queries: int
    between: tuple[float, float]
    recall: Annotated[float, Field(ge=0, le=1)]


class Explanation(BaseModel, frozen=True):
    format_version: Literal[1] = 1
    started: datetime
    """As in the run that it explains."""
    probe: int
    queries_by_hits: Annotated[list[NonNegativeInt], Field(min_length=2)]
    """How many found 0, 1, and so on up to all k of their neighbours."""
    measure: Measure
    by_hardness: list[Group]
    """By that measure, rising."""

    @property
    def k(self) -> int:
        return len(self.queries_by_hits) - 1

    @property
    def queries(self) -> int:
        return sum(self.queries_by_hits)

    @property
    def recall(self) -> float:
        found = sum(hits * count for hits, count in enumerate(self.queries_by_hits))
        return found / (self.queries * self.k)


def stored_explanation(run: StoredRun) -> Explanation | None:
    try:
        found = Explanation.model_validate_json(run.read(EXPLANATION_FILE))
    except ValidationError:
        return None
    return found if found.started == run.record.started and found.queries else None


def explained_charts(standings: Sequence[Standing]) -> Iterator[Chart]:
    """With a curve for each run that was explained."""
    stored = ((place, stored_explanation(entry.run)) for place, entry in enumerate(standings))
    if not (explained := {place: found for place, found in stored if found}):
        return
    tenths = even_ticks(0, 1, 5)
    if spreads := {place: _spread(found) for place, found in explained.items() if found.k > 1}:
        x = Axis("a query's recall", 0, 1, tenths)
        y = Axis("queries that reach it", 0, 1, tenths, "{:.0%}".format)
        yield Chart("explained", "Spread of recall", _draw(x, y, spreads, standings))

    groups = {place: _by_hardness(found) for place, found in explained.items()}
    low = math.floor(10 * min([0.9, *(y for each in groups.values() for (_, y), _ in each)])) / 10
    order = ORDERS[next(iter(explained.values())).measure]
    x = Axis(f"queries, {order}", 0, 1, tenths, "{:.0%}".format)
    drawn = _draw(x, Axis("recall", low, 1, even_ticks(low, 1, 6)), groups, standings)
    yield Chart("explained", "Recall by hardness", drawn)

    latencies = {place: _latencies(standings[place].run) for place in explained}
    if times := [ms for each in latencies.values() for (_, ms), _ in each]:
        low, high = min(times) / 1.5, max(times) * 1.5
        x = Axis("percentile", 50, 100, (50, 100, 99, 90, 95, 75), stretch=_towards_the_tail)
        y = Axis("ms", low, high, decade_ticks(low, high), stretch=math.log)
        drawn, caption = _draw(x, y, latencies, standings), "By the host's clock."
        yield Chart("explained", "Latency of single queries", drawn, caption=caption)


def _spread(found: Explanation) -> list[tuple[Point, str]]:
    reaching = [*accumulate(reversed(found.queries_by_hits))][::-1]
    return [
        ((hits / found.k, count / found.queries), f"{count:,} found {hits} or more of {found.k}")
        for hits, count in enumerate(reaching)
    ]


def _by_hardness(found: Explanation) -> list[tuple[Point, str]]:
    return [
        (
            ((place + 0.5) / len(found.by_hardness), group.recall),
            "recall {:.4f} at {} {:.3g} to {:.3g}".format(
                group.recall, found.measure, *group.between
            ),
        )
        for place, group in enumerate(found.by_hardness)
    ]


def _latencies(run: StoredRun) -> list[tuple[Point, str]]:
    timed = run.record.latencies if isinstance(run.record, SearchRecord) else None
    points = zip(timed.percentiles, timed.host_ms, strict=False) if timed else ()
    return [((p, ms), f"p{p} {ms:.3g} ms") for p, ms in points if 1e-6 < ms < 1e9]


def _towards_the_tail(percentile: float) -> float:
    return -math.log(100.5 - percentile)


def _draw(x: Axis, y: Axis, curves: Curves, standings: Sequence[Standing]) -> Element:
    plot, marks = Plot(x, y, *_SIZE), []
    for place, curve in reversed(list(curves.items())):  # the best is drawn on top
        dots = [
            plot.dot("probe", point, 2.8, f"{standings[place].label}: {words}")
            for point, words in curve[:: 1 + len(curve) // _MOST_DOTS]
        ]
        line = plot.line("curve", (point for point, _ in curve))
        marks.append(tag(f"g.{series(place)}", line, *dots))
    return plot.draw(f"{y.title} against {x.title}", *marks)

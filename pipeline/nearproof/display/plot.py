"""Axes and marks in SVG, built as a tree so that text is escaped. The style sheet has the look."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from nearproof.display.console import printable

Child = Element | str | None
Point = tuple[float, float]
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 18, 24, 42
_TICK_SPACING_X, _TICK_SPACING_Y = 46, 24
WIDTH = 680
"""Of the widest chart whose text can still be read on a phone."""
COLOURS = 8
"""The first places on a board each have one. The rest are grey until they are pointed at."""


def tag(name: str, /, *children: Child, **attributes: str | float) -> Element:
    """`name` may carry classes, as in `td.number`. An attribute's `_` stands for `-`."""
    name, *classes = name.split(".")
    element = Element(name, {"class": " ".join(classes)} if classes else {})
    for key, value in attributes.items():
        text = printable(value) if isinstance(value, str) else f"{round(value, 1):g}"
        element.set(key.replace("_", "-"), text)
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + printable(child)
        elif child:
            element.text = (element.text or "") + printable(child)
    return element


def series(place: int) -> str:
    """The classes that tie an entry's marks to its place on the board."""
    return f"series.s{place}" + ".rest" * (place >= COLOURS)


@dataclass(frozen=True)
class Chart:
    style: str
    title: str
    svg: Element
    keys: Sequence[tuple[str, str]] = ()
    """The style and the meaning of each mark that the legend explains."""
    caption: str = ""
    """Stands before the keys."""


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: Sequence[float]
    """Best first: a tick is dropped if it would crowd an earlier one."""
    label: Callable[[float], str] = "{:g}".format
    stretch: Callable[[float], float] = float

    def share(self, value: float) -> float:
        """From 0 at `low` to 1 at `high`. A value beyond either lands on it."""
        start, end = self.stretch(self.low), self.stretch(self.high)
        return (self.stretch(min(max(value, self.low), self.high)) - start) / (end - start or 1)

    def spaced_ticks(self, gap: float) -> list[float]:
        kept: list[float] = []
        for tick in (tick for tick in self.ticks if self.low <= tick <= self.high):
            if all(abs(self.share(tick) - self.share(other)) >= gap for other in kept):
                kept.append(tick)
        return kept


def even_ticks(low: float, high: float, at_most: int) -> list[float]:
    least = (high - low) / at_most
    power = 10.0 ** math.floor(math.log10(least))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
    return [round(n * step, 10) for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def decade_ticks(low: float, high: float) -> list[float]:
    """Powers of ten, with more ticks between them the fewer they are."""
    if high < 6 * low:
        return even_ticks(low, high, 7)
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    factors = (1, 2, 5) if high / low < 3000 else (1,)
    return [factor * 10.0**power for factor in factors for power in powers]


class Plot:
    """Each method makes a mark from data coordinates. `draw` stacks them over the axes."""

    def __init__(self, x: Axis, y: Axis, width: int, height: int) -> None:
        self.x, self.y, self._width, self._height = x, y, width, height
        self._across, self._up = width - _LEFT - _RIGHT, height - _TOP - _BOTTOM

    def line(self, style: str, points: Iterable[Point]) -> Element:
        pixels = " ".join("{:.1f},{:.1f}".format(*self._at(point)) for point in points)
        return tag(f"polyline.{style}", points=pixels)

    def area(self, style: str, points: Sequence[Point]) -> Element:
        return self.line(style, [(points[0][0], self.y.low), *points, (points[-1][0], self.y.low)])

    def box(self, style: str, lower_left: Point, upper_right: Point) -> Element:
        (left, bottom), (right, top) = self._at(lower_left), self._at(upper_right)
        size = {"width": max(0, right - left), "height": max(0, bottom - top)}
        return tag(f"rect.{style}", x=left, y=top, **size)

    def dot(self, style: str, point: Point, radius: float, tooltip: str) -> Element:
        x, y = self._at(point)
        return tag(f"circle.{style}", tag("title", tooltip), cx=x, cy=y, r=radius)

    def text(self, style: str, point: Point, words: str, dx: float = 0, dy: float = 0) -> Element:
        x, y = self._at(point)
        return tag(f"text.{style}", words, x=x + dx, y=y + dy)

    def draw(self, description: str, *marks: Element, behind: Sequence[Element] = ()) -> Element:
        x, y, frame = self.x, self.y, []
        for tick in x.spaced_ticks(_TICK_SPACING_X / self._across):
            frame.append(self.line("grid", [(tick, y.low), (tick, y.high)]))
            frame.append(self.text("middle", (tick, y.low), x.label(tick), dy=17))
        for tick in y.spaced_ticks(_TICK_SPACING_Y / self._up):
            frame.append(self.line("grid", [(x.low, tick), (x.high, tick)]))
            frame.append(self.text("end", (x.low, tick), y.label(tick), dx=-8, dy=4))
        frame.append(self.line("axis", [(x.low, y.low), (x.high, y.low)]))
        frame.append(self.text("end.name", (x.high, y.low), x.title, dy=36))
        frame.append(self.text("name", (x.low, y.high), y.title, dx=2 - _LEFT, dy=-12))
        size = {"viewBox": f"0 0 {self._width} {self._height}", "style": f"--width: {self._width}"}
        return tag("svg", *behind, *frame, *marks, **size, role="img", aria_label=description)

    def _at(self, point: Point) -> Point:
        across, up = self.x.share(point[0]), self.y.share(point[1])
        return _LEFT + across * self._across, _TOP + (1 - up) * self._up

"""A submission's declared parameters, as a lattice of settings."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from pydantic import JsonValue

from nearproof.spec.submission import Params, Range

NOTCH = 1.04
"""The ratio between neighbouring values of a range."""
_FEWEST_NOTCHES, _MOST_NOTCHES = 96, 400

Point = tuple[int, ...]
"""A position on each axis."""


@dataclass(frozen=True)
class Knob:
    name: str
    values: list[JsonValue]
    """Small whole numbers repeat, so that a step means the same everywhere."""
    is_ordered: bool


def axes_of(parameters: Mapping[str, Range | list[JsonValue]]) -> list[Knob]:
    return [
        Knob(name, _notches(span), True) if isinstance(span, Range) else Knob(name, span, False)
        for name, span in parameters.items()
    ]


def moved(axes: list[Knob], point: Point, direction: Point, steps: int) -> Point:
    """Each coordinate stops at the end of its axis."""
    return tuple(
        min(max(at + sign * steps, 0), len(axis.values) - 1)
        for axis, at, sign in zip(axes, point, direction, strict=True)
    )


def params_at(axes: list[Knob], point: Point) -> Params:
    return {axis.name: axis.values[at] for axis, at in zip(axes, point, strict=True)}


def _notches(span: Range) -> list[JsonValue]:
    """Geometric, as effort is. A range of floats that reaches down to 0 is linear."""
    if span.min > 0 or span.is_whole:
        shift = 0 if span.min > 0 else 1 - span.min
        low, high = float(span.min + shift), float(span.max + shift)
        count = round(min(math.log(high / low, NOTCH), _MOST_NOTCHES))
        values = np.geomspace(low, high, max(count, _FEWEST_NOTCHES)) - shift
    else:
        values = np.linspace(span.min, span.max, _FEWEST_NOTCHES)
    # Enough digits to tell neighbours apart, and no more for a person to read.
    decimals = 1 - np.floor(np.log10(np.maximum(np.gradient(values), 1e-300)))
    rounded = (
        round(value) if span.is_whole else round(value, int(places))
        for value, places in zip(values.tolist(), decimals, strict=True)
    )
    return [min(max(value, span.min), span.max) for value in rounded]

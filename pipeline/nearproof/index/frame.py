"""Moves vectors to where float32 keeps them apart, without changing a digit of their differences.

The codes and lists are made in float32. Timestamps lose their differences in it, and tiny values
their squares. So such rows have an origin subtracted, and are multiplied by a power of two.
"""

import math
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from nearproof.errors import InputError
from nearproof.index.arrays import Doubles, Floats, RowNumbers, Vectors, is_wide, spot_checks
from nearproof.index.config import Metric
from nearproof.index.inputs import LARGEST_NORM, WHOLE_IN_FLOAT64, require_finite
from nearproof.index.lazy import cached_property
from nearproof.index.workers import blocks_of

SMALLEST_PRODUCT = 1e-30
"""Under this, float32 loses terms of a dot product."""

_FAR = 256
"""A column is moved if it lies this many spreads from 0."""
_SPREAD_OF_EQUAL_ROWS = 2.0**16
_SCALE_OF_HUGE_ROWS = 2.0**-16
"""It brings any row of 64-bit integers within LARGEST_NORM."""
_FURTHEST_ORIGIN = 2.0**64
_LONGEST_ORIGIN_IN_A_GRAPH = 1e19
"""float32 holds its square."""
_TINY = 1e-15
_USUAL_SHARE = 0.9


@dataclass(frozen=True, eq=False)
class Frame:
    """The engine holds the row x as `(x - origin) * scale`."""

    origin: Doubles | None = None
    scale: float = 1.0

    @cached_property
    def moves(self) -> bool:
        return self.origin is not None or self.scale != 1

    @classmethod
    def suggested_by(cls, rows: Vectors, metric: Metric) -> Self:
        """From a few of the rows, and blind to wild values among them."""
        with np.errstate(all="ignore"):
            sample = rows[spot_checks(len(rows))].astype(np.float64)
            middle = np.sort(sample, axis=0)[len(sample) // 2]
            spread, origin = _usual_size(sample - middle), None
            movable = abs(middle) < _FURTHEST_ORIGIN
            huge = movable & (abs(middle) > WHOLE_IN_FLOAT64) & is_wide(rows.dtype)
            # Differences of float32 values are precise, but their products cancel.
            if metric != "cosine" and (is_wide(rows.dtype) or (metric == "ip" and spread > 0)):
                unit = spread or _SPREAD_OF_EQUAL_ROWS
                far = huge | (movable & (abs(middle) > _FAR * unit))
                # A round origin has few digits, so subtracting it seldom costs any.
                step = _power_of_two(unit)
                origin = np.where(far, np.round(middle / step) * step, 0) if far.any() else None
            size = spread if metric == "l2" else 0
            size = size or _usual_size(sample if origin is None else sample - origin)
        if metric == "l2" and huge.any():
            return cls(origin, _SCALE_OF_HUGE_ROWS)
        return cls(origin, 1 / _power_of_two(size) if 1e-300 < size < _TINY else 1.0)

    @classmethod
    def fitted_to(cls, rows: Vectors, metric: Metric) -> Self:
        """One that holds all the rows. Raises InputError if there is none."""
        frame = cls.suggested_by(rows, metric)
        lossy, overflows = frame._faults(rows)
        if lossy.any() or overflows:
            origin = None if frame.origin is None else np.where(lossy, 0, frame.origin)
            origin = origin if origin is not None and origin.any() else None
            frame = cls(origin, 1.0 if overflows else frame.scale)
            if (lossy := frame.lossy_columns(rows)).any():
                raise too_many_digits("vectors", lossy)
        return frame

    def holds(self, rows: Vectors) -> bool:
        lossy, overflows = self._faults(rows)
        return not (lossy.any() or overflows)

    def lossy_columns(self, rows: Vectors) -> NDArray[np.bool_]:
        return self._faults(rows)[0]

    def rows(self, rows: Vectors, metric: Metric) -> Vectors:
        """As the engine holds them. They are moved when they are read, so nothing is copied."""
        moved = cast(Vectors, _MovedRows(rows, self)) if self.moves else rows
        if metric == "cosine" and is_wide(rows.dtype):
            for block in blocks_of(*rows.shape):
                _require_direction(moved[block], "vectors", range(len(rows))[block])
        return moved

    def queries(self, queries: Vectors, metric: Metric, numbers: RowNumbers) -> Vectors:
        """As the engine takes them: contiguous, and float64 where float32 might round them."""
        if not (is_wide(queries.dtype) or (self.moves and metric == "l2")):
            return np.ascontiguousarray(queries, np.float32)
        # A dot product ranks the moved rows as it does the given ones, and so does a cosine.
        frame = self if metric == "l2" else UNMOVED
        if _may_exceed_float64(queries.dtype) and (lossy := frame.lossy_columns(queries)).any():
            raise too_many_digits("queries", lossy)
        if metric == "cosine":
            moved = frame.move(queries)
            return np.asarray(np.ldexp(moved, -np.frexp(abs(moved).max(1, keepdims=True))[1]))
        if metric == "ip":
            _require_direction(queries, "queries", numbers)
        moved = frame.move(queries)
        if frame.scale > 1 and (far := _overflowing(moved)).any():
            raise InputError(
                f"Row {numbers[int(far.argmax())]} of the queries is over {LARGEST_NORM:g} times "
                "as far from the indexed vectors as they are from each other."
            )
        return moved

    def distances(
        self, found: Floats, queries: Vectors, metric: Metric, query_scale: float = 1.0
    ) -> Floats:
        """From those that the engine found. `queries` are the user's, times `query_scale`."""
        if not self.moves or metric == "cosine":
            return found
        distances = found.astype(np.float64)
        if metric == "l2":
            return (distances / self.scale).astype(np.float32)
        products = (1 - distances) / self.scale
        if self.origin is not None:
            products += (queries.astype(np.float64) @ self.origin)[:, None]
        return np.asarray(1 - products / query_scale, np.float32)

    def asking_rows(self, moved: Vectors, metric: Metric) -> tuple[Vectors | None, float]:
        """The queries of the rows' graph, unless the moved rows will do, and their scale."""
        if metric != "ip" or self.origin is None:
            return None, self.scale
        if (length := math.hypot(*self.origin)) > _LONGEST_ORIGIN_IN_A_GRAPH:
            raise InputError(
                f"The vectors are about {length:.3g} long, so their dot products are too large for "
                "float32. Divide them by a large number, which keeps their neighbours."
            )
        scale = min(self.scale, _power_of_two(LARGEST_NORM / 4 / length))
        queries = self.restore(moved[:]) * scale
        require_finite(queries, "vectors", range(len(queries)))
        return queries, scale

    def move(self, rows: Vectors) -> Doubles:
        with np.errstate(all="ignore"):
            high, low = _split(rows)
            moved: Doubles = np.ascontiguousarray((high - self._offset + low) * self.scale)
        return moved

    def restore(self, moved: Vectors) -> Vectors:
        return moved.astype(np.float64) / self.scale + self._offset if self.moves else moved

    @property
    def _offset(self) -> Doubles | float:
        return 0.0 if self.origin is None else self.origin

    def _faults(self, rows: Vectors) -> tuple[NDArray[np.bool_], bool]:
        """The columns that moving would round, and whether it would make a row too long."""
        lossy, overflows = np.zeros(rows.shape[1], np.bool_), False
        if not (self.moves or _may_exceed_float64(rows.dtype)):
            return lossy, overflows
        for block in blocks_of(*rows.shape):
            with np.errstate(all="ignore"):
                high, low = _split(rows[block])
                part = high - self._offset
                exact = _is_sum(part, high, -self._offset) & _is_sum(part + low, part, low)
                # What is not finite is refused later, with its row.
                lossy |= (np.isfinite(high) & ~exact).any(0)
                overflows |= self.scale > 1 and bool(_overflowing(part * self.scale).any())
        return lossy, overflows


UNMOVED = Frame()


class _MovedRows:
    """As much of an array as a build reads."""

    dtype = np.dtype(np.float64)

    def __init__(self, rows: Vectors, frame: Frame) -> None:
        self._rows, self._frame = rows, frame
        self.shape, self.nbytes = rows.shape, rows.size * self.dtype.itemsize

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, which: slice | NDArray[np.int64]) -> Doubles:
        return self._frame.move(self._rows[which])


def too_many_digits(what: str, lossy: NDArray[np.bool_]) -> InputError:
    return InputError(
        f"Column {lossy.argmax()} of the {what} has more digits than float64 holds. Use a coarser "
        "unit, such as microseconds for nanoseconds, or round it with astype(np.float64)."
    )


def _may_exceed_float64(dtype: np.dtype[Any]) -> bool:
    return dtype.itemsize > (8 if dtype.kind == "f" else 4)


def _split(rows: Vectors) -> tuple[Doubles, Doubles | float]:
    """Two float64 parts whose sum is exactly the rows."""
    if not _may_exceed_float64(rows.dtype):
        return rows.astype(np.float64, copy=False), 0.0
    low = rows - rows.astype(np.float64) if rows.dtype.kind == "f" else rows & 2047
    return (rows - low).astype(np.float64), low.astype(np.float64)


def _is_sum(total: Doubles, first: Doubles, second: Doubles | float) -> NDArray[np.bool_]:
    """Taking the larger term from a rounded sum is exact, so one of these shows any rounding."""
    return np.asarray((total - first == second) & (total - second == first))


def _usual_size(sample: Doubles) -> float:
    """Of a value, as a row's root mean square."""
    largest = abs(sample).max(1, keepdims=True)
    sizes = largest[:, 0] * np.sqrt(np.square(sample / np.where(largest > 0, largest, 1)).mean(1))
    return float(np.sort(sizes)[int(_USUAL_SHARE * len(sizes))])


def _power_of_two(size: float) -> float:
    return math.ldexp(0.5, math.frexp(size)[1])


def _overflowing(moved: Doubles) -> NDArray[np.bool_]:
    with np.errstate(all="ignore"):
        return np.asarray(np.linalg.norm(moved, axis=1) >= LARGEST_NORM)


def _require_direction(rows: Vectors, what: str, numbers: RowNumbers) -> None:
    largest = np.maximum(rows.max(1).astype(np.float64), -rows.min(1).astype(np.float64))
    if (faint := (largest > 0) & (largest < np.finfo(np.float32).tiny)).any():
        raise InputError(
            f"Row {numbers[int(faint.argmax())]} of the {what} has no value over 1e-38, so float32 "
            "loses its direction. Multiply it by a large number."
        )

"""Searches the settings on one half of the queries, and confirms on the other.

All ranges rise together along one line, which is bisected for the goal. Each parameter in turn is
then moved off that line, and the move is kept if the parallel line meets the goal at less cost.
"""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import takewhile

from nearproof.neighbours.tuning.goal import Goal, Trial
from nearproof.neighbours.tuning.space import Knob, Point, moved, params_at
from nearproof.spec.submission import Params
from nearproof.spec.task import MAX_PROBES

Measure = Callable[[Params], Trial]

MAX_TRIALS = 200
"""No new line is begun after this many."""
_SIDESTEPS = (32, 16, 8)
_FIRST_STRIDE = 8
_TIMING_NOISE = 0.03
_RUNGS = (32, 25, 20, 16, 13, 10, 8, 6, 5, 4, 3, 2, 1, 0)
_RUNGS_BELOW = (-1, -2, -3, -4, -5, -6, -8, -10, -13, -17, -22, -29, -38, -50, -66, -88)


@dataclass(frozen=True)
class Tuning:
    probes: list[Trial]
    """As measured on the confirming half. The first is the one for the goal."""
    is_confirmed: bool
    """Whether the first holds the gate, with the margin."""


def find_probes(axes: list[Knob], goal: Goal, searching: Measure, confirming: Measure) -> Tuning:
    ladder = [confirming(params) for params in _Explorer(axes, goal, searching).ladder()]
    # The order was fixed on the other half, and the first miss ends the descent. So trying many
    # rungs spends the error rate once, where picking any rung that passes would spend it for each.
    held = list(takewhile(goal.holds, ladder))
    if not goal.rewards_speed:
        first = ladder[0]
    else:
        first = held[-1] if held else max(ladder, key=lambda trial: trial.recall)
    return Tuning([first, *(trial for trial in ladder if trial is not first)], bool(held))


class _Explorer:
    def __init__(self, axes: list[Knob], goal: Goal, measure: Measure) -> None:
        self._axes, self._goal, self._measure = axes, goal, measure
        self._trials: dict[str, Trial] = {}
        self._centre = tuple(len(axis.values) // 2 for axis in axes)
        self._uphill = self._find_uphill()

    def ladder(self) -> list[Params]:
        """Settings around the best, from the most thorough down."""
        best, most = self._best(), self._goal.max_probes
        every = math.ceil(MAX_PROBES / most)
        upper = _RUNGS[::-every][::-1]
        if any(self._uphill):
            rungs = (*(upper if self._goal.rewards_speed else [0]), *_RUNGS_BELOW[::every])[:most]
            points = (moved(self._axes, best, self._uphill, steps) for steps in rungs)
            settings = (params_at(self._axes, point) for point in points)
            return list({json.dumps(params): params for params in settings}.values())
        chosen = self._try(best)
        front = self._front()
        above = [t for t in front if t.recall > chosen.recall and self._goal.rewards_speed]
        below = [t for t in front if t.recall < chosen.recall]
        nearest = above[::-1][: min(len(upper), most - 1)][::-1]
        return [trial.params for trial in [*nearest, chosen, *below]][:most]

    def _front(self) -> list[Trial]:
        """The trials that no faster one matches in recall, slowest first."""
        front: list[Trial] = []
        for trial in sorted(self._trials.values(), key=lambda trial: trial.latency_ms):
            if not front or trial.recall > front[0].recall:
                front.insert(0, trial)
        return front

    def _try(self, point: Point) -> Trial:
        params = params_at(self._axes, point)
        key = json.dumps(params)
        if key not in self._trials:
            self._trials[key] = self._measure(params)
        return self._trials[key]

    def _find_uphill(self) -> Point:
        """For each axis, the way in which recall rises: 1, -1, or 0 for neither."""
        middle = self._try(self._centre)
        lows = [
            self._try(_with(self._centre, number, 0)) if axis.is_ordered else middle
            for number, axis in enumerate(self._axes)
        ]
        rises = [middle.recall - low.recall for low in lows]
        if not any(rises):  # a plateau, where only the time shows which way is more effort
            rises = [middle.latency_ms - low.latency_ms for low in lows]
        return tuple(int(rise > 0) - int(rise < 0) for rise in rises)

    def _best(self) -> Point:
        best = self._best_on_line(self._centre)
        for notches in _SIDESTEPS:
            while better := next(self._improvements(best, notches), None):
                best = better
        return best

    def _improvements(self, best: Point, notches: int) -> Iterator[Point]:
        excess_ms, shortfall, latency_ms = self._goal.cost(self._try(best))
        if not self._goal.rewards_speed:
            if excess_ms == shortfall == 0:
                return
            latency_ms = 0  # only more recall is worth another round
        to_beat = excess_ms, shortfall, (1 - _TIMING_NOISE) * latency_ms
        for start in self._sidesteps(best, notches):
            if len(self._trials) < MAX_TRIALS:
                found = self._best_on_line(start)
                if self._goal.cost(self._try(found)) < to_beat:
                    yield found

    def _sidesteps(self, point: Point, notches: int) -> Iterator[Point]:
        for number, axis in enumerate(self._axes):
            alone = _with((0,) * len(point), number, 1)
            if not axis.is_ordered:
                yield from (_with(point, number, at) for at in range(len(axis.values)))
            elif alone != tuple(map(abs, self._uphill)):  # or it is the line itself
                yield from (moved(self._axes, point, alone, s) for s in (-notches, notches))

    def _best_on_line(self, start: Point) -> Point:
        """Strides out from `start` before it bisects, as a range's far end may be very slow."""
        visited = []

        def at(steps: int) -> Point:
            return moved(self._axes, start, self._uphill, steps)

        def is_enough(steps: int) -> bool:
            visited.append(at(steps))
            return self._goal.is_enough(self._try(at(steps)))

        began_enough = is_enough(0)
        near, far = 0, -_FIRST_STRIDE if began_enough else _FIRST_STRIDE
        while at(far) != at(near) and is_enough(far) == began_enough:
            near, far = far, far + max(-_SIDESTEPS[0], min(far, _SIDESTEPS[0]))
        while abs(far - near) > 1:
            middle = (near + far) // 2
            near, far = (middle, far) if is_enough(middle) == began_enough else (near, middle)
        return min(visited, key=lambda point: self._goal.cost(self._try(point)))


def _with(point: Point, number: int, at: int) -> Point:
    return (*point[:number], at, *point[number + 1 :])

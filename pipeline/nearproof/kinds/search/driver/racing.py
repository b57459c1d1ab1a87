"""Times the probes that could win again and again, in turns, so that luck does not choose."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nearproof.data.truth import Truth
from nearproof.data.vectors import Array
from nearproof.kinds.search.driver.indexing import LiveIndex
from nearproof.kinds.search.recheck.nudging import holds_recall, nudged
from nearproof.neighbours.judge.answers import checked_ids
from nearproof.neighbours.laps import Lap, Pace
from nearproof.neighbours.record import SearchJob, SearchProbe

MOST_CONTENDERS, FEWEST_LAPS, MOST_LAPS = 5, 5, 25
LEAST_BUDGET_S, MOST_BUDGET_S = 3, 600
_IN_REACH = 1.3
_HEATS = 3
"""After this many laps, a contender that is clearly slower than another drops out."""
_JUDGED_QUERIES = 1000
_PENALTY = 2
"""A lap that loses recall counts as at least this many times the probe's own time."""


@dataclass
class Contender:
    probe: SearchProbe
    ids: Array
    """As in its result file."""
    laps: list[Lap] = field(default_factory=list)

    @property
    def pace(self) -> Pace:
        return Pace.of(self.laps)


def contenders(probes: Sequence[SearchProbe], gate: float) -> list[SearchProbe]:
    """The fastest at the gate, and the one nearest to it, which probably does the least work."""
    passing = sorted((p for p in probes if (p.recall or 0) >= gate), key=lambda p: p.seconds)
    reach_s = _IN_REACH * passing[0].seconds
    close = [probe for probe in passing if probe.seconds - (probe.lost_s or 0) <= reach_s]
    leanest = min(passing, key=lambda probe: probe.recall or 0)
    chosen = {probe.number: probe for probe in [passing[0], leanest, *close]}
    return list(chosen.values())[:MOST_CONTENDERS]


def race(index: LiveIndex, job: SearchJob, entered: Sequence[Contender], budget_s: float) -> None:
    """Adds laps to each. After the fewest, none starts once `budget_s` is spent."""
    random = np.random.default_rng()  # not from --seed, which the submission knows
    started, running = time.monotonic(), list(entered)
    for done in range(MOST_LAPS):
        allowed_s = max(budget_s, LEAST_BUDGET_S) if done >= FEWEST_LAPS else MOST_BUDGET_S
        if time.monotonic() - started > min(allowed_s, MOST_BUDGET_S):
            break
        job.progress("Timing the fastest probes again", done, MOST_LAPS)
        for turn in random.permutation(len(running)):
            index.stage.restart_clock(job.limits.search_timeout_s)
            running[turn].laps.append(_lap(index, running[turn], random))
        if done + 1 >= _HEATS:
            to_beat_s = min(each.pace.high_s for each in running)
            running = [each for each in running if each.pace.low_s <= to_beat_s]


def _lap(index: LiveIndex, contender: Contender, random: np.random.Generator) -> Lap:
    """On a batch of its own. Raises `InvalidOutput`."""
    data = index.data
    order = random.permutation(len(data.queries))
    answer = index.search_once(nudged(data, random)[order], contender.probe.params)
    places = random.permutation(len(order))[:_JUDGED_QUERIES]
    rows = order[places]
    truth = Truth(data.truth.ids[rows], data.truth.distances[rows])
    sample = replace(data, queries=data.queries[rows], truth=truth)
    if holds_recall(checked_ids(answer.ids, data)[places], contender.ids[rows], sample):
        return Lap(answer.seconds, answer.least_s)
    penalty_s = max(answer.seconds, _PENALTY * contender.probe.seconds)
    return Lap(penalty_s, penalty_s)

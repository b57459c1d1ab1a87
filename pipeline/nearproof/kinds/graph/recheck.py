"""From the winner's reruns, each alone in a new container, to what counts. Nothing here measures.

A rerun cannot gain from another probe, so its time simply counts, and no time is held against an
entry. Only recall can be, which a busy machine does not change.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from nearproof.neighbours.judge.recall import RECALL_DRIFT
from nearproof.neighbours.laps import Lap, Pace, is_slower
from nearproof.neighbours.record import SearchProbe
from nearproof.spec.units import format_duration

STAGES = ("recheck", "recheck-2", "recheck-3", "recheck-4")
_LAPS = 3
_BUDGET_S = 600
_PENALTY = 2
"""A later rerun that loses recall counts as at least this many times the first."""

Step = Literal["confirmed", "replaced", "failed", "try another probe"]


@dataclass(frozen=True)
class Rerun:
    lap: Lap
    recall: float


def laps_of(reruns: Sequence[Rerun], gate: float) -> list[Lap]:
    """The first rerun's answer is the one that counts. The others only add timings."""
    least_recall, least_s = gate - 2 * RECALL_DRIFT, _PENALTY * reruns[0].lap.seconds
    return [
        each.lap if each.recall >= least_recall else Lap(*[max(each.lap.seconds, least_s)] * 2)
        for each in reruns
    ]


def wants_another_lap(reruns: Sequence[Rerun], gate: float) -> bool:
    quiet = [each for each in reruns if each.lap.least_s == each.lap.seconds]
    spent_s = sum(each.lap.seconds for each in reruns)
    return reruns[0].recall >= gate and len(quiet) < _LAPS and spent_s < _BUDGET_S


def decide(first: Rerun, reruns: Sequence[Rerun], gate: float) -> tuple[Step, str]:
    """`first` is the probe beside the others. The reason is what follows the words "Probe N"."""
    alone, pace = reruns[0], Pace.of(laps_of(reruns, gate))
    story = (
        f"had recall {first.recall:.4f} in {format_duration(first.lap.seconds)}, and alone in a "
        f"new container, recall {alone.recall:.4f} in {format_duration(pace.median_s)}"
    )
    # Another build may draw other random numbers, but does not lose half of the neighbours.
    if alone.recall <= first.recall / 2:
        return "failed", f"{story}: its answer depends on earlier probes."
    if alone.recall < gate:
        return "try another probe", f"{story}, which is under the gate."
    if is_slower(pace.low_s, first.lap.seconds) or first.recall - alone.recall > RECALL_DRIFT:
        return "replaced", f"{story}. That counts."
    return "confirmed", f"{story}."


def next_to_try(untried: Sequence[SearchProbe], gate: float, loss: float) -> SearchProbe | None:
    """The fastest that can spare the recall which the last one lost, or else the most thorough."""
    passing = [probe for probe in untried if (probe.recall or 0) >= gate]
    spare = [probe for probe in passing if (probe.recall or 0) >= gate + loss]
    thorough = max(passing, key=lambda probe: probe.recall or 0, default=None)
    return min(spare, key=lambda probe: probe.seconds, default=thorough)

"""What a task's rule asks of the probe that it counts."""

import math
from dataclasses import dataclass

from nearproof.neighbours.scoring import Scoring
from nearproof.spec.submission import Params
from nearproof.spec.task import MAX_PROBES

LATENCY_SHARE = 0.75
"""How much of a latency gate is spent. The rest is for a busier or slower machine."""


@dataclass(frozen=True)
class Trial:
    """One setting, on one half of the queries."""

    params: Params
    recall: float
    assured_recall: float
    latency_ms: float


@dataclass(frozen=True)
class Goal:
    gate: float
    max_latency_ms: float = math.inf
    """Where there is one, speed within it earns nothing, so it is all spent on recall."""
    max_probes: int = MAX_PROBES

    @classmethod
    def of(cls, scoring: Scoring) -> "Goal":
        return cls(scoring.recall_gate, LATENCY_SHARE * scoring.latency_gate_ms, scoring.max_probes)

    @property
    def rewards_speed(self) -> bool:
        return self.max_latency_ms == math.inf

    def holds(self, trial: Trial) -> bool:
        return trial.assured_recall >= self.gate

    def is_enough(self, trial: Trial) -> bool:
        """Whether more effort than this is of no use."""
        is_slow = trial.latency_ms > self.max_latency_ms
        return is_slow or trial.recall == 1 or (self.rewards_speed and self.holds(trial))

    def cost(self, trial: Trial) -> tuple[float, float, float]:
        """Sorts the best trial first."""
        excess_ms = max(0, trial.latency_ms - self.max_latency_ms)
        shortfall = 0 if self.rewards_speed and self.holds(trial) else 1 - trial.recall
        return excess_ms, shortfall, trial.latency_ms

"""Frontier-CS's two formulas for a score."""

import math
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from nearproof.neighbours.scoring.rule import Baseline, Milliseconds, Share
from nearproof.spec.document import Model


class _Tier(Model):
    min_score: float = 0
    max_score: float = 100


class LatencyGated(_Tier):
    """Within the latency gate, the score rises from the recall floor to the baseline's recall."""

    mode: Literal["latency_gated_recall"]
    latency_threshold_ms: Milliseconds
    recall_lower_threshold: Share

    def gates(self, baseline: Baseline) -> tuple[float, float]:
        """The recall above which, and the latency under which, it pays no more."""
        return baseline.recall_at_1, self.latency_threshold_ms

    def score(self, recall: float, latency_ms: float, baseline: Baseline) -> float:
        floor, full = self.recall_lower_threshold, baseline.recall_at_1
        if latency_ms > self.latency_threshold_ms or recall < min(floor, full):
            return self.min_score
        share = 1 if recall >= full else (recall - floor) / (full - floor)
        return self.min_score + (self.max_score - self.min_score) * share

    def missed(self, recall: float, latency_ms: float) -> Iterator[str]:
        if recall <= self.recall_lower_threshold:
            yield f"a recall above {self.recall_lower_threshold:g}"
        if latency_ms > self.latency_threshold_ms:
            yield f"at most {self.latency_threshold_ms:g} ms a query"


class RecallGated(_Tier):
    """At the recall gate or above, the score falls as latency rises."""

    mode: Literal["recall_gated_latency_linear"]
    recall_gate: Share
    latency_min_ms: Milliseconds = 0
    latency_max_ms: Milliseconds

    def gates(self, baseline: Baseline) -> tuple[float, float]:
        return self.recall_gate, math.inf

    def score(self, recall: float, latency_ms: float, baseline: Baseline) -> float:
        if recall < self.recall_gate:
            return self.min_score
        if latency_ms <= self.latency_min_ms:
            return self.max_score
        if latency_ms >= self.latency_max_ms:
            return self.min_score
        # As in the official evaluator, this slope falls towards 0 whatever min_score is.
        span_ms = self.latency_max_ms - self.latency_min_ms
        return self.max_score * (1 - (latency_ms - self.latency_min_ms) / span_ms)

    def missed(self, recall: float, latency_ms: float) -> Iterator[str]:
        if recall < self.recall_gate:
            yield f"a recall of at least {self.recall_gate:g}"
        if latency_ms >= self.latency_max_ms:
            yield f"under {self.latency_max_ms:g} ms a query"


Tier = Annotated[LatencyGated | RecallGated, Field(discriminator="mode")]

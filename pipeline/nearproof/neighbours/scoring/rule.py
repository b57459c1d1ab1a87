"""What every scoring rule answers."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BaseModel, Field, JsonValue, field_validator

from nearproof.errors import InputError
from nearproof.spec.document import Model, later_key
from nearproof.spec.task import MAX_PROBES

Share = Annotated[float, Field(ge=0, le=1)]
Milliseconds = Annotated[float, Field(ge=0)]
Region = Literal["dominated", "dominates reference", "on frontier", "tradeoff"]


class Probe(BaseModel, frozen=True):
    """One search of all the queries. `querytime` is in seconds, `latency_ms` is per query."""

    file: str
    params: dict[str, JsonValue]
    recall: float
    recall_tie_aware: float | None
    recall_interval: tuple[float, float]
    querytime: float
    latency_ms: float
    missing: int
    recall_2026: Annotated[float | None, later_key(None)] = None
    """As the final evaluator of SISAP 2026 counts it, in a task of that year."""
    off_filter: Annotated[int | None, later_key(None)] = None
    """How many of the ids fail their query's filter, in a task that has filters."""


class Verdict(BaseModel, frozen=True):
    """`winner` indexes the probes. `marginal`: a pass that would fail at the interval's low end."""

    passed: bool
    reason: str
    winner: int | None = None
    score: float | None = None
    tier: str | None = None
    region: Region | None = None
    marginal: bool = False


class Baseline(Model):
    """The reference point. Here and in the tiers, keys are those of a score_config.json."""

    recall_at_1: Share
    avg_query_time_ms: Milliseconds


class Regions(Model):
    """The bounds outside which a result counts as dominated."""

    min_recall: Share
    max_latency_ms: Milliseconds


class ScoringRule(Model):
    """Each also has a `recall_gate`: the recall that an entry should aim for."""

    scores_first_probe: ClassVar[bool] = False

    results_folder: str = "results/{data}/{size}"
    recompute_distances: bool = False
    max_probes: Annotated[int, Field(ge=1, le=MAX_PROBES), later_key(MAX_PROBES)] = MAX_PROBES
    evaluator: Annotated[Literal["sisap", "bigann"], later_key("sisap")] = "sisap"
    """Whose result files and rule for recall the task has: a file in evaluators/."""
    edition: Annotated[Literal[2025, 2026] | None, later_key(None)] = None
    """The year of SISAP whose result files and container interface the task has."""

    @field_validator("results_folder")
    @classmethod
    def _stays_inside_the_run(cls, template: str) -> str:
        literal = template
        for name in ("data", "size", "timestamp"):
            literal = literal.replace(f"{{{name}}}", name)
        if "{" in literal or "}" in literal:
            raise ValueError("the only placeholders are {data}, {size} and {timestamp}")
        if literal.startswith("/") or ".." in PurePosixPath(literal).parts:
            raise ValueError("expected a folder inside the run's own")
        return template

    def decide(self, probes: Mapping[int, Probe]) -> Verdict:
        """`probes` are by their numbers."""
        if not probes:
            return Verdict(passed=False, reason="There is no probe to judge.")
        return self._decide(probes)

    @abstractmethod
    def _decide(self, probes: Mapping[int, Probe]) -> Verdict: ...

    @abstractmethod
    def ranked_by(self, k: int) -> str:
        """In words."""

    def score(self, recall: float, latency_ms: float) -> Verdict | None:
        """None where the rule has no formula, and ranks by speed alone."""
        return None

    @property
    def latency_gate_ms(self) -> float:
        """Within such a gate, speed earns nothing."""
        return math.inf

    @property
    def ranks_by_time(self) -> bool:
        return self.latency_gate_ms == math.inf

    @property
    def chosen_tier(self) -> str | None:
        return None

    @property
    def region_bounds(self) -> tuple[Regions, Baseline] | None:
        return None

    def with_tier(self, tier: str) -> Self:
        raise InputError("This task has no tiers: the fastest probe at its gate wins. Drop --tier.")

"""The `scoring` section of a task: which probe counts, what it must reach, and what it earns."""

import json
from pathlib import Path, PurePosixPath
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from nearproof.errors import InputError
from nearproof.paths import expand_home
from nearproof.spec.document import Model, later_key
from nearproof.spec.task import MAX_PROBES

_MAX_CONFIG_BYTES = 1 << 20

Share = Annotated[float, Field(ge=0, le=1)]
Milliseconds = Annotated[float, Field(ge=0)]


class Baseline(Model):
    """The reference point. Here and in the tiers, keys are those of a score_config.json."""

    recall_at_1: Share
    avg_query_time_ms: Milliseconds


class _Tier(Model):
    min_score: float = 0
    max_score: float = 100


class LatencyGated(_Tier):
    """Within the latency gate, the score rises from the recall floor to the baseline's recall."""

    mode: Literal["latency_gated_recall"]
    latency_threshold_ms: Milliseconds
    recall_lower_threshold: Share


class RecallGated(_Tier):
    """At the recall gate or above, the score falls as latency rises."""

    mode: Literal["recall_gated_latency_linear"]
    recall_gate: Share
    latency_min_ms: Milliseconds = 0
    latency_max_ms: Milliseconds


Tier = Annotated[LatencyGated | RecallGated, Field(discriminator="mode")]


class Regions(Model):
    """The bounds outside which a result counts as dominated."""

    min_recall: Share
    max_latency_ms: Milliseconds


class _Rule(Model):
    results_folder: str = "results/{data}/{size}"
    recompute_distances: bool = False
    max_probes: Annotated[int, Field(ge=1, le=MAX_PROBES), later_key(MAX_PROBES)] = MAX_PROBES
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


class FastestAtGate(_Rule):
    """The fastest probe whose recall reaches the gate wins."""

    scores_first_probe: ClassVar[bool] = False
    ranks_by_time: ClassVar[bool] = True

    rule: Literal["fastest_at_gate"]
    recall_gate: Share


class ScoreFirstProbe(_Rule):
    """The first probe is scored on one of the tiers. The others only draw a curve."""

    scores_first_probe: ClassVar[bool] = True

    rule: Literal["score_first_probe"]
    pass_above: float
    baseline: Baseline
    regions: Regions | None = None
    tier: str
    tiers: dict[str, Tier]

    @model_validator(mode="after")
    def _names_one_of_its_tiers(self) -> Self:
        if self.tier not in self.tiers:
            raise ValueError(f"tier {self.tier!r} is not one of: {', '.join(self.tiers)}")
        return self

    @property
    def ranks_by_time(self) -> bool:
        """Within a latency gate, speed earns nothing."""
        return isinstance(self.tiers[self.tier], RecallGated)

    @property
    def recall_gate(self) -> float:
        """The recall beyond which the chosen tier pays no more."""
        tier = self.tiers[self.tier]
        return tier.recall_gate if isinstance(tier, RecallGated) else self.baseline.recall_at_1


Scoring = Annotated[FastestAtGate | ScoreFirstProbe, Field(discriminator="rule")]


class _ScoreConfig(Model):
    baseline: Baseline
    scoring: Tier


def choose_tier(scoring: Scoring, tier: str | None) -> Scoring:
    """Returns `scoring` set to the tier of that name, or to the score_config.json at that path."""
    if tier is None:
        return scoring
    if not isinstance(scoring, ScoreFirstProbe):
        raise InputError("This task has no tiers: the fastest probe at its gate wins. Drop --tier.")
    if tier in scoring.tiers:
        return scoring.model_copy(update={"tier": tier})
    path = expand_home(tier)
    if not path.is_file():
        raise InputError(
            f"{tier!r} is neither a tier ({', '.join(scoring.tiers)}) nor a score_config.json."
        )
    config = _read_config(path)
    # The regions are drawn around the task's own baseline and mean nothing around another.
    regions = scoring.regions if config.baseline == scoring.baseline else None
    tiers = {path.name: config.scoring}
    return scoring.model_copy(
        update={"baseline": config.baseline, "regions": regions, "tier": path.name, "tiers": tiers}
    )


def _read_config(path: Path) -> _ScoreConfig:
    try:
        if path.stat().st_size > _MAX_CONFIG_BYTES:
            raise InputError(f"{path} is over 1 MiB, too large for a score_config.json.")
        # The official files carry keys that neither mode reads.
        return _ScoreConfig.model_validate(json.loads(path.read_bytes()), extra="ignore")
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, e['loc'])) or 'top'}: {e['msg']}" for e in error.errors())
        raise InputError(f"{path}: {'; '.join(faults)}.") from error
    except (OSError, json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as JSON: {error}") from error

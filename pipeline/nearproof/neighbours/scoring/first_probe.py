"""Frontier-CS's rule: the first probe is scored on a tier, and the others only draw a curve."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, Literal, Self

from pydantic import ValidationError, model_validator

from nearproof.errors import InputError
from nearproof.neighbours.scoring.rule import Baseline, Probe, Region, Regions, ScoringRule, Verdict
from nearproof.neighbours.scoring.tiers import Tier
from nearproof.paths import expand_home
from nearproof.spec.document import Model, read_json


class ScoreFirstProbe(ScoringRule):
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
    def recall_gate(self) -> float:
        return self.tiers[self.tier].gates(self.baseline)[0]

    @property
    def latency_gate_ms(self) -> float:
        return self.tiers[self.tier].gates(self.baseline)[1]

    @property
    def chosen_tier(self) -> str:
        return self.tier

    @property
    def region_bounds(self) -> tuple[Regions, Baseline] | None:
        return (self.regions, self.baseline) if self.regions else None

    def ranked_by(self, k: int) -> str:
        return f"the first probe's score on the {self.tier} tier"

    def _decide(self, probes: Mapping[int, Probe]) -> Verdict:
        first = next(iter(probes.values()))
        verdict = self.score(first.recall, first.latency_ms)
        unlucky = self.score(first.recall_interval[0], first.latency_ms)
        return verdict.model_copy(update={"winner": 0, "marginal": verdict.passed > unlucky.passed})

    def score(self, recall: float, latency_ms: float) -> Verdict:
        tier = self.tiers[self.tier]
        score = tier.score(recall, latency_ms, self.baseline)
        passed = score > self.pass_above
        reason = (
            f"Recall {recall:.4f} at {latency_ms:.4g} ms a query scores {score:.2f} on {self.tier}"
            + ("." if passed else f", and a pass takes more than {self.pass_above:g}.")
        )
        if not passed and (missed := list(tier.missed(recall, latency_ms))):
            reason += f" It needs {' and '.join(missed)}."
        region = self._region(recall, latency_ms)
        return Verdict(passed=passed, reason=reason, score=score, tier=self.tier, region=region)

    def _region(self, recall: float, latency_ms: float) -> Region | None:
        bounds, reference = self.regions, self.baseline
        if bounds is None:
            return None
        if recall < bounds.min_recall or latency_ms > bounds.max_latency_ms:
            return "dominated"
        if recall >= reference.recall_at_1 and latency_ms <= reference.avg_query_time_ms:
            return "dominates reference"
        if recall > reference.recall_at_1 or latency_ms < reference.avg_query_time_ms:
            return "on frontier"
        return "tradeoff"

    def with_tier(self, tier: str) -> Self:
        """`tier` is a name, or the path of a score_config.json."""
        if tier in self.tiers:
            return self.model_copy(update={"tier": tier})
        path = expand_home(tier)
        if not path.is_file():
            raise InputError(
                f"{tier!r} is neither a tier ({', '.join(self.tiers)}) nor a score_config.json."
            )
        config = _read_config(path)
        # The regions are drawn around the task's own baseline and mean nothing around another.
        regions = self.regions if config.baseline == self.baseline else None
        own = {"baseline": config.baseline, "tier": path.name, "tiers": {path.name: config.scoring}}
        return self.model_copy(update=own | {"regions": regions})


class _ScoreConfig(Model):
    baseline: Baseline
    scoring: Tier


def _read_config(path: Path) -> _ScoreConfig:
    document = read_json(path, "score_config.json")
    try:
        # The official files carry keys that neither mode reads.
        return _ScoreConfig.model_validate(document, extra="ignore")
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, e['loc'])) or 'top'}: {e['msg']}" for e in error.errors())
        raise InputError(f"{path}: {'; '.join(faults)}.") from error

"""From measured probes to a verdict, by the rule that the task names."""

from collections.abc import Iterator, Sequence
from typing import Literal

from pydantic import BaseModel

from nearproof.neighbours.judge.probes import Probe
from nearproof.neighbours.scoring import FastestAtGate, LatencyGated, ScoreFirstProbe, Scoring

Region = Literal["dominated", "dominates reference", "on frontier", "tradeoff"]


class Verdict(BaseModel, frozen=True):
    """`winner` indexes the probes. `marginal`: a pass that would fail at the interval's low end."""

    passed: bool
    reason: str
    winner: int | None = None
    score: float | None = None
    tier: str | None = None
    region: Region | None = None
    marginal: bool = False


def decide(scoring: Scoring, probes: Sequence[Probe], numbers: Sequence[int] = ()) -> Verdict:
    """`numbers` name the probes in the reason, where they are not 1, 2, 3 and so on."""
    if not probes:
        return Verdict(passed=False, reason="There is no probe to judge.")
    if isinstance(scoring, FastestAtGate):
        return _fastest_at_gate(scoring.recall_gate, probes, numbers or range(1, len(probes) + 1))
    first = probes[0]
    verdict = score_point(scoring, first.recall, first.latency_ms)
    unlucky = score_point(scoring, first.recall_interval[0], first.latency_ms)
    return verdict.model_copy(update={"winner": 0, "marginal": verdict.passed > unlucky.passed})


def by_2026_evaluator(
    gate: float, probes: Sequence[tuple[int, float | None, float]]
) -> Iterator[str]:
    """What it would make of (number, its recall, seconds), if that recall is known."""
    known = [(seconds, number, recall) for number, recall, seconds in probes if recall is not None]
    opening = "By the final 2026 evaluator, which skips the first column of the truth,"
    if at_gate := [each for each in known if each[2] >= gate]:
        seconds, number, recall = min(at_gate)
        yield f"{opening} probe {number} is the fastest, with {recall:.4f} in {seconds:.4g} s."
    elif known:
        best = min(max(recall for *_, recall in known), gate - 1e-4)
        yield f"{opening} no probe reaches {gate:g}: the best has {best:.4f}."


def score_point(scoring: ScoreFirstProbe, recall: float, latency_ms: float) -> Verdict:
    score = _score(scoring, recall, latency_ms)
    passed = score > scoring.pass_above
    reason = (
        f"Recall {recall:.4f} at {latency_ms:.4g} ms a query scores {score:.2f} on {scoring.tier}"
        + ("." if passed else f", and a pass takes more than {scoring.pass_above:g}.")
    )
    if not passed and (missed := list(_missed_gates(scoring, recall, latency_ms))):
        reason += f" It needs {' and '.join(missed)}."
    region = _region(scoring, recall, latency_ms)
    return Verdict(passed=passed, reason=reason, score=score, tier=scoring.tier, region=region)


def _missed_gates(scoring: ScoreFirstProbe, recall: float, latency_ms: float) -> Iterator[str]:
    tier = scoring.tiers[scoring.tier]
    if isinstance(tier, LatencyGated):
        if recall <= tier.recall_lower_threshold:
            yield f"a recall above {tier.recall_lower_threshold:g}"
        if latency_ms > tier.latency_threshold_ms:
            yield f"at most {tier.latency_threshold_ms:g} ms a query"
    else:
        if recall < tier.recall_gate:
            yield f"a recall of at least {tier.recall_gate:g}"
        if latency_ms >= tier.latency_max_ms:
            yield f"under {tier.latency_max_ms:g} ms a query"


def _fastest_at_gate(gate: float, probes: Sequence[Probe], numbers: Sequence[int]) -> Verdict:
    at_gate = [index for index, probe in enumerate(probes) if probe.recall >= gate]
    if not at_gate:
        best = max(probes, key=lambda probe: probe.recall)
        shown = min(best.recall, gate - 1e-4)  # Never rounded up to the gate that it missed.
        reason = f"No probe reached recall {gate:g}: the best had {shown:.4f}."
        if best.missing:
            reason += f" {best.missing:,} of its ids were padding, or no row that counts."
        return Verdict(passed=False, reason=reason)
    winner = min(at_gate, key=lambda index: probes[index].querytime)
    probe = probes[winner]
    return Verdict(
        passed=True,
        reason=f"Probe {numbers[winner]} is the fastest to reach recall {gate:g}, "
        f"with {probe.recall:.4f} in {probe.querytime:.4g} s.",
        winner=winner,
        marginal=probe.recall_interval[0] < gate,
    )


def _score(scoring: ScoreFirstProbe, recall: float, latency_ms: float) -> float:
    tier = scoring.tiers[scoring.tier]
    if isinstance(tier, LatencyGated):
        floor, full = tier.recall_lower_threshold, scoring.baseline.recall_at_1
        if latency_ms > tier.latency_threshold_ms or recall < min(floor, full):
            return tier.min_score
        share = 1 if recall >= full else (recall - floor) / (full - floor)
        return tier.min_score + (tier.max_score - tier.min_score) * share
    if recall < tier.recall_gate:
        return tier.min_score
    if latency_ms <= tier.latency_min_ms:
        return tier.max_score
    if latency_ms >= tier.latency_max_ms:
        return tier.min_score
    # As in the official evaluator, this slope falls towards 0 whatever min_score is.
    span_ms = tier.latency_max_ms - tier.latency_min_ms
    return tier.max_score * (1 - (latency_ms - tier.latency_min_ms) / span_ms)


def _region(scoring: ScoreFirstProbe, recall: float, latency_ms: float) -> Region | None:
    bounds, reference = scoring.regions, scoring.baseline
    if bounds is None:
        return None
    if recall < bounds.min_recall or latency_ms > bounds.max_latency_ms:
        return "dominated"
    if recall >= reference.recall_at_1 and latency_ms <= reference.avg_query_time_ms:
        return "dominates reference"
    if recall > reference.recall_at_1 or latency_ms < reference.avg_query_time_ms:
        return "on frontier"
    return "tradeoff"

"""SISAP's rule: the fastest probe whose recall reaches the gate wins."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from nearproof.neighbours.scoring.rule import Probe, ScoringRule, Share, Verdict


class FastestAtGate(ScoringRule):
    rule: Literal["fastest_at_gate"]
    recall_gate: Share

    def _decide(self, probes: Mapping[int, Probe]) -> Verdict:
        gate = self.recall_gate
        at_gate = [number for number, probe in probes.items() if probe.recall >= gate]
        if not at_gate:
            best = max(probes.values(), key=lambda probe: probe.recall)
            shown = min(best.recall, gate - 1e-4)  # Never rounded up to the gate that it missed.
            reason = f"No probe reached recall {gate:g}: the best had {shown:.4f}."
            if best.missing:
                reason += f" {best.missing:,} of its ids were padding, or no row that counts."
            return Verdict(passed=False, reason=reason)
        number = min(at_gate, key=lambda number: probes[number].querytime)
        probe = probes[number]
        return Verdict(
            passed=True,
            reason=f"Probe {number} is the fastest to reach recall {gate:g}, "
            f"with {probe.recall:.4f} in {probe.querytime:.4g} s.",
            winner=list(probes).index(number),
            marginal=probe.recall_interval[0] < gate,
        )

    def ranked_by(self, k: int) -> str:
        return f"the fastest probe with recall@{k} of {self.recall_gate:g} or more"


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

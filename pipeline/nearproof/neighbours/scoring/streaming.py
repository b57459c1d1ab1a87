"""The streaming rule: the probe with the highest mean recall over a runbook's searches wins."""

from collections.abc import Mapping
from typing import ClassVar, Literal

from nearproof.neighbours.scoring.rule import Probe, ScoringRule, Verdict


class MeanRecall(ScoringRule):
    recall_gate: ClassVar[float] = 0

    rule: Literal["mean_recall"]
    evaluator: Literal["bigann"] = "bigann"
    results_folder: str = "results/neurips23/streaming"
    """The runbook's name and the dataset's follow it."""

    def _decide(self, probes: Mapping[int, Probe]) -> Verdict:
        number = max(probes, key=lambda number: probes[number].recall)
        reason = f"Probe {number} has the highest mean recall, {probes[number].recall:.4f}."
        return Verdict(passed=True, reason=reason, winner=list(probes).index(number))

    def ranked_by(self, k: int) -> str:
        return f"the mean recall@{k} over the searches of a runbook"

    @property
    def ranks_by_time(self) -> bool:
        return False

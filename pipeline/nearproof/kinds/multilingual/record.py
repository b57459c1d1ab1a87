"""What a multilingual run adds to run.json."""

from pydantic import JsonValue

from nearproof.runs.job import Job
from nearproof.runs.record import ProbeRecord, RunRecord


class MultilingualProbe(ProbeRecord):
    quality: float | None = None


class MultilingualRecord(RunRecord):
    probes: list[MultilingualProbe] = []
    quality: float | None = None
    reward: float | None = None
    audit: dict[str, JsonValue] | None = None
    details: dict[str, JsonValue] | None = None

    def withdraw_verdict(self) -> None:
        super().withdraw_verdict()
        self.quality = self.reward = None


MultilingualJob = Job[MultilingualRecord]

"""What a multilingual run adds to run.json."""

from collections.abc import Iterator
from pathlib import Path
from typing import Self

from pydantic import JsonValue

from nearproof.runs.job import Job
from nearproof.runs.ranking import cell, phrases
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

    def figures(self) -> dict[str, float | None]:
        return {"reward": self.reward, "quality": self.quality}

    def conditions(self) -> dict[str, str]:
        basis = (self.details or {}).get("basis")
        return {"queries": str(basis).replace("_", " ")} if basis else {}

    def doubts(self) -> list[str]:
        return ["provisional"] if self.audit and self.audit.get("provisional") else []

    def probe_cells(self, probe: MultilingualProbe, on_page: bool) -> dict[str, str]:
        time = cell("querytime_s", probe.querytime)
        return {"quality": cell("quality", probe.quality), "time": time}

    def summary(self) -> Iterator[str]:
        built = cell("buildtime_s", self.buildtime)
        figures = {"quality {:.4f}": self.quality, "reward {:.4f}": self.reward}
        yield phrases({**figures, "built in {}": built or None})

    def repeatable(self) -> dict[str, float | None]:
        totals = {"The quality": self.quality, "The reward": self.reward}
        probes = {f"Probe {probe.number}'s quality": probe.quality for probe in self.probes}
        return {**totals, **super().repeatable(), **probes}

    def audit_for_rerun(self, scratch: Path) -> Path | None:
        """A rejection is replayed. An acceptance is only the record's claim."""
        heard = (self.audit or {}).get("organiser")
        if heard not in ("failed", "broken"):
            return None
        rejection = "verdict: reject\nreason: so the record of the original run says"
        path = scratch / "recorded-audit.yaml"
        path.write_text(rejection if heard == "failed" else "verdict: broken", encoding="utf-8")
        return path

    def caveats(self, rerun: Self) -> Iterator[str]:
        if [(run.audit or {}).get("organiser") for run in (self, rerun)] == ["passed", "not_run"]:
            yield (
                "The record says that an organiser accepted it. The rerun's reward is provisional, "
                "unless you give that verdict with --audit."
            )


MultilingualJob = Job[MultilingualRecord]

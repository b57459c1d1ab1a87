"""run.json: the verdict of a run, its measurements, and what a rerun needs."""

import platform
import re
from datetime import datetime
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, JsonValue

from nearproof import __version__
from nearproof.data.cache import atomic_write
from nearproof.runner.outcome import StageRecord, Status
from nearproof.spec.scoring import Flavour
from nearproof.stage.cgroup import read_text

RUN_FILE = "run.json"


class ProbeRecord(BaseModel, frozen=True):
    number: int
    file: str | None
    """Relative to the run's folder."""
    params: dict[str, JsonValue]
    recall: float | None = None
    recall_tie_aware: float | None = None
    recall_interval: tuple[float, float] | None = None
    missing: int | None = None
    querytime: float | None = None
    latency_ms: float | None = None
    claimed_querytime: float | None = None
    """By the submission's own clock."""
    host_querytime: float | None = None
    """The host's own clock around the same search, hand-over included."""
    dataset_cached_share: float | None = None
    """What the page cache still held of the dataset after it was evicted for this probe."""
    quality: float | None = None


class RecheckRecord(BaseModel, frozen=True):
    """The winning probe, run again on queries that the submission had not seen."""

    outcome: Literal["confirmed", "replaced", "failed", "skipped"]
    reason: str
    probe: int | None = None
    fresh_stage: bool | None = None
    rounds: int = 0
    recall: float | None = None
    querytime: float | None = None


class SubmissionRecord(BaseModel, frozen=True):
    name: str
    source: str
    sha256: str


class DataRecord(BaseModel, frozen=True):
    label: str
    is_demo: bool
    rows: int
    dim: int
    queries: int
    source: dict[str, str | None]
    """The values of --dataset, --queries and --truth that give this data again."""
    hashes: dict[str, str]


class MachineRecord(BaseModel, frozen=True):
    cpu: str
    cpus: int
    memory_bytes: int
    versions: dict[str, str]

    @classmethod
    def here(cls, cpus: int, memory_bytes: int) -> "MachineRecord":
        model = re.search(r"model name\s*: (.*)", read_text(Path("/proc/cpuinfo")))
        versions = {
            "nearproof": __version__,
            "python": platform.python_version(),
            "numpy": np.__version__,
            "linux": platform.release(),
        }
        cpu = model[1] if model else platform.machine()
        return cls(cpu=cpu, cpus=cpus, memory_bytes=memory_bytes, versions=versions)


class OptionsRecord(BaseModel, frozen=True):
    """The options of `nearproof run` that no other key holds."""

    cpus: float | None = None
    memory_bytes: int | None = None
    timeout_s: float | None = None
    flavour: Flavour = "2024"
    probes: tuple[int, ...] = ()
    recheck: bool = True
    submission_file: str | None = None
    """The name of the file that --submission gave, if it was not a folder."""


class RunRecord(BaseModel):
    """Filled in as the run goes, and saved at each step, so that a killed run leaves a true one."""

    format_version: Literal[1] = 1
    task: str
    status: Status = "interrupted"
    reason: str = "The run has not finished."
    machine_fault: bool = False
    started: datetime
    notes: list[str] = []

    score: float | None = None
    tier: str | None = None
    region: str | None = None
    winner: int | None = None
    """The `number` of the probe that the task's rule counts."""
    marginal: bool = False
    buildtime: float | None = None
    single_query_ms: float | None = None
    probes: list[ProbeRecord] = []
    recheck: RecheckRecord | None = None
    self_timed: bool = False
    """The entry wrote its own result files, so the times in them are its claims."""

    quality: float | None = None
    reward: float | None = None
    audit: dict[str, JsonValue] | None = None
    details: dict[str, JsonValue] | None = None
    """What else a kind of task measures."""

    stages: list[StageRecord] = []
    runner: str
    engine: str | None = None
    image_id: str | None = None
    seed: int
    rehearsal: bool
    resumes: int = 0
    options: OptionsRecord = OptionsRecord()
    submission: SubmissionRecord | None = None
    data: DataRecord | None = None
    machine: MachineRecord
    rules: dict[str, JsonValue]
    """The task as it was run, in the keys of task.yaml."""

    @property
    def exit_status(self) -> int:
        return 0 if self.status == "ok" else 3 if self.machine_fault else 1

    @property
    def stopped_by_user(self) -> bool:
        return self.status == "interrupted" and not self.machine_fault

    @property
    def is_final(self) -> bool:
        """Whether the submission has had its verdict. Any other run can be resumed."""
        return self.status != "interrupted" and not self.machine_fault

    def save(self, out: Path) -> None:
        with atomic_write(out / RUN_FILE) as file:
            file.write(self.model_dump_json(indent=2).encode() + b"\n")

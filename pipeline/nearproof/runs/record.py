"""run.json: the verdict of a run, its measurements, and what a rerun needs."""

import platform
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BaseModel, JsonValue, model_validator

from nearproof import __version__
from nearproof.data.cache import atomic_write
from nearproof.display.console import params_text
from nearproof.runs.cpu_name import cpu_name
from nearproof.sandbox.guest.cgroup import read_text
from nearproof.sandbox.outcome import StageRecord, Status
from nearproof.spec.git import address
from nearproof.spec.task import Flavour

RUN_FILE = "run.json"
_RUN_KEYS = {
    **dict.fromkeys(("score", "tier", "region", "single_query_ms", "recheck")),
    **dict.fromkeys(("quality", "reward", "audit", "details")),
    "marginal": False,
}
_PROBE_KEYS = dict.fromkeys(
    ("recall_tie_aware", "recall_interval", "missing", "claimed_querytime", "host_querytime")
) | dict.fromkeys(("dataset_cached_share", "quality"))


class _Extensible(BaseModel, extra="allow"):
    """A kind adds its own keys in a subclass."""

    in_every_file: ClassVar[Mapping[str, object]]
    """Readers of format 1 expect these keys from a run of any kind, if only as blanks."""

    @model_validator(mode="before")
    @classmethod
    def _with_blanks(cls, keys: object) -> object:
        return {**cls.in_every_file, **keys} if isinstance(keys, dict) else keys


class ProbeRecord(_Extensible):
    in_every_file = _PROBE_KEYS

    number: int
    file: str | None
    """Relative to the run's folder."""
    params: dict[str, JsonValue]
    recall: float | None = None
    querytime: float | None = None
    latency_ms: float | None = None

    @property
    def label(self) -> str:
        return params_text(self.params)[:200] or "defaults"

    @property
    def seconds(self) -> float:
        """The time that ranks it."""
        return self.querytime or 0

    @property
    def queries_per_s(self) -> float | None:
        return self.rate(self.seconds)

    def rate(self, seconds: float) -> float | None:
        """Queries a second, if all of them took that long."""
        latency_ms = (self.latency_ms or 0) * (seconds / self.querytime if self.querytime else 1)
        return 1000 / latency_ms if 1e-9 < latency_ms < 1e12 else None


class SubmissionRecord(BaseModel, frozen=True):
    name: str
    source: str
    sha256: str
    nearproof_sha256: str | None = None
    """Of our index, transform and baselines, if the submission imports nearproof."""


class GlueRecord(BaseModel, frozen=True):
    """A file or patch that was laid over a checkout."""

    name: str
    sha256: str
    text: str | None
    """None if it is not UTF-8."""


class GitRecord(BaseModel, frozen=True):
    url: str
    """Without any login."""
    ref: str
    commit: str | None
    """None if `ref` could not be resolved."""
    subdirectory: str = ""
    glue: tuple[GlueRecord, ...] = ()

    @property
    def address(self) -> str:
        """As --submission takes it."""
        return address(self.url, self.commit or self.ref, self.subdirectory)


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
        versions = {
            "nearproof": __version__,
            "python": platform.python_version(),
            "numpy": np.__version__,
            "linux": platform.release(),
        }
        cpu = cpu_name(read_text(Path("/proc/cpuinfo")))
        return cls(cpu=cpu, cpus=cpus, memory_bytes=memory_bytes, versions=versions)


class OptionsRecord(BaseModel, frozen=True):
    """The options of `nearproof run` that no other key holds."""

    cpus: float | None = None
    memory_bytes: int | None = None
    timeout_s: float | None = None
    flavour: Flavour = "2024"
    probes: tuple[int, ...] = ()
    recheck: bool = True
    strict: bool = False
    submission_file: str | None = None
    """The name of the file that --submission gave, if it was not a folder."""


class SavedBuild(BaseModel, frozen=True):
    """A first stage as it ended."""

    files_stamp: str
    """Changes with the name, size or time of any file that it wrote."""
    buildtime: float | None
    """Without the warm-ups that may be added to the run's."""


class BuildRecord(BaseModel, frozen=True):
    """The run whose index this one searched."""

    run: str
    started: datetime
    submission_sha256: str
    changes: tuple[str, ...] = ()
    """What was different for that build. With any, this run's figures earn no rank."""

    @property
    def in_words(self) -> str:
        if not self.changes:
            return f"The index was built by {self.run}, under the same conditions."
        return f"The index was built by {self.run}, so edits to the build have no effect."

    @property
    def why_unranked(self) -> str | None:
        changes = " and the ".join(self.changes)
        return f"No rank: the {changes} changed since the build." if changes else None


class RunRecord(_Extensible):
    """Filled in as the run goes, and saved at each step, so that a killed run leaves a true one.

    A kind's subclass also says how its runs are ranked, shown and compared with a rerun.
    """

    in_every_file = _RUN_KEYS

    format_version: Literal[1] = 1
    task: str
    status: Status = "interrupted"
    reason: str = "The run has not finished."
    machine_fault: bool = False
    started: datetime
    notes: list[str] = []

    winner: int | None = None
    """The `number` of the probe that the task's rule counts."""
    buildtime: float | None = None
    probes: Sequence[ProbeRecord] = []
    saved_build: SavedBuild | None = None
    built_by: BuildRecord | None = None
    index_kept: bool = False
    errand: str | None = None
    """The command whose helper job left this folder. Reports pass over it."""
    self_timed: bool = False
    """The entry wrote its own result files, so the times in them are its claims."""

    stages: list[StageRecord] = []
    runner: str
    engine: str | None = None
    image_id: str | None = None
    seed: int
    rehearsal: bool
    resumes: int = 0
    options: OptionsRecord = OptionsRecord()
    submission: SubmissionRecord | None = None
    git: GitRecord | None = None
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
    def is_judged(self) -> bool:
        """Whether it ran to the end, so that its figures can be believed."""
        return self.status in ("ok", "below_gate")

    @property
    def is_final(self) -> bool:
        """Whether the submission has had its verdict. Any other run can be resumed."""
        return self.status not in ("interrupted", "not_started") and not self.machine_fault

    @property
    def cpu_shape(self) -> str:
        """Nothing where it is not on record. A run that was resumed may have had several."""
        return "; then ".join(dict.fromkeys(s.cpus.shape for s in self.stages if s.cpus))

    def note(self, *notes: str) -> None:
        self.notes = list(dict.fromkeys([*self.notes, *notes]))

    def withdraw_verdict(self) -> None:
        self.winner = None

    def carry_on(self, earlier: Self) -> None:
        """Take over what an unfinished run had measured."""
        self.resumes = earlier.resumes + 1
        self.buildtime, self.image_id = earlier.buildtime, earlier.image_id
        self.index_kept, self.saved_build = earlier.index_kept, earlier.saved_build

    def save(self, out: Path) -> None:
        with atomic_write(out / RUN_FILE) as file:
            file.write(self.model_dump_json(indent=2).encode() + b"\n")

    # Ranking and showing

    def figures(self) -> Mapping[str, float | None]:
        """Its kind's own columns of a leaderboard."""
        return {}

    def interval(self, task: Any) -> tuple[float, float] | None:
        """Where the figure that ranks may truly lie. Runs whose intervals overlap share a rank."""
        return None

    def conditions(self) -> Mapping[str, str]:
        """What else two runs must have in common to share a leaderboard."""
        return {}

    def doubts(self) -> Iterable[str]:
        """Words that qualify a pass."""
        return ()

    def why_unranked(self) -> str | None:
        """What keeps a run that passed from having a rank."""
        return self.built_by.why_unranked if self.built_by else None

    def probe_cells(self, probe: Any, on_page: bool) -> Mapping[str, str]:
        """A probe's row in the table on the terminal or on the page, by heading."""
        return {}

    def summary(self) -> Iterable[str]:
        """The lines below its verdict."""
        return ()

    # Reproducing

    def repeatable(self) -> Mapping[str, float | None]:
        """The figures that a rerun has to give again, each by its name in a sentence."""
        return {f"Probe {probe.number}'s recall": probe.recall for probe in self.probes}

    def contradictions(self, task: Any) -> Iterable[str]:
        """Where it disagrees with itself."""
        return ()

    def timings(self, task: Any) -> Mapping[str, float]:
        """The seconds on which its verdict or rank rests, each by its name in a sentence."""
        return {}

    def ranks_alike(self, task: Any, rerun: Self, factor: float) -> bool:
        """Whether it shares a rank with a rerun whose `timings` are up to that factor apart."""
        return True

    def turns_on_time(self, task: Any, rerun: Self) -> bool:
        """Whether a rerun has another status only because it took another time."""
        return False

    def spends_its_time(self) -> bool:
        """Whether it may have fitted its effort to the time limit, and so to the machine."""
        return False

    def why_slower(self, task: Any, other: Self) -> str | None:
        """An innocent cause for being far slower than another run of the same entry."""
        return None

    def audit_for_rerun(self, scratch: Path) -> Path | None:
        """The --audit for a rerun that is given none."""
        return None

    def caveats(self, rerun: Self) -> Iterable[str]:
        return ()

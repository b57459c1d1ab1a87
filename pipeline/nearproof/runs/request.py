"""The options of a run."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from nearproof.runs.record import OptionsRecord
from nearproof.spec.git import GitSource
from nearproof.spec.limits import Overrides
from nearproof.spec.submission import Params
from nearproof.spec.task import MAX_PROBES, Flavour

DEFAULT = "default"
"""As a submission, it stands for the task's own."""


@dataclass(frozen=True)
class Request:
    """What the user asked for."""

    task: str
    out: Path | None = None
    dataset: str | None = None
    queries: str | None = None
    truth: str | None = None
    submission: Path | GitSource | None = None
    overrides: Overrides = field(default_factory=Overrides)
    tier: str | None = None
    flavour: Flavour = "2024"
    probes: tuple[Annotated[int, Field(ge=1, le=MAX_PROBES)], ...] = ()
    seed: Annotated[int, Field(ge=0, lt=1 << 31)] = 0
    audit: Path | None = None
    recheck: bool = True
    resume: bool = False
    strict: bool = False
    keep_index: bool = False
    keep_after_failure: bool = True
    """Whether the index of a long build stays unasked."""
    index_from: Path | None = None
    requirements: tuple[str, ...] = ()
    settings: Params = field(default_factory=dict, hash=False)
    """These and `requirements` are added to the submission's own."""
    algorithm: str | None = None
    on_other_cpus: Literal["refuse", "keep", "restart"] = "refuse"
    """For a run to resume that differs only in its CPUs. With "keep", its verdict stands if it has
    one. With "restart", one that has none also starts again."""
    refusal: str | None = None
    """Why it cannot start, where that is known beforehand."""

    @property
    def is_amended(self) -> bool:
        return bool(self.requirements or self.settings or self.algorithm)

    @property
    def options(self) -> OptionsRecord:
        path = self.submission
        file = path if isinstance(path, Path) and path.is_file() else None
        return OptionsRecord(
            cpus=self.overrides.cpus,
            memory_bytes=self.overrides.memory_bytes,
            timeout_s=self.overrides.timeout_s,
            flavour=self.flavour,
            probes=self.probes,
            recheck=self.recheck,
            strict=self.strict,
            submission_file=file.name if file and not self.is_amended else None,
        )

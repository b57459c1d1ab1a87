"""How a stage ended and what it used, in the form that run.json keeps."""

from collections.abc import Mapping, Sequence
from typing import Literal, Self

from pydantic import BaseModel

from nearproof.sandbox.runner import StageSpec
from nearproof.sandbox.topology import describe_cpus, shape_of

Status = Literal[
    "ok",
    "below_gate",
    "out_of_memory",
    "timeout",
    "crashed",
    "invalid_output",
    "violation",
    "interrupted",
    "build_failed",
    "not_started",
]

_SPARED_AN_OWN_IMAGE = ("read_only_root", "no_capabilities")


class Failure(Exception):
    """The submission cannot go on. The message is the one sentence that run.json gives."""

    def __init__(self, status: Status, reason: str, machine_fault: bool = False) -> None:
        super().__init__(reason)
        self.status: Status = status
        self.machine_fault = machine_fault


class LimitRecord(BaseModel, frozen=True):
    asked: bool | int | float
    found: bool | int | float | None
    """None where no such limit was in force."""
    enforced: bool

    @property
    def is_missed(self) -> bool:
        """Asked for, and not in force. An entry's own image is spared some limits."""
        return not self.enforced and self.asked is not False


class CpuRecord(BaseModel, frozen=True):
    """The CPUs that a stage found itself on. Without a cpuset, those are all of the machine's."""

    numbers: tuple[int, ...]
    cores: int
    slow_cores: int
    caches: int
    nodes: int
    sockets: int

    @classmethod
    def of(cls, numbers: Sequence[int]) -> Self:
        return cls(numbers=tuple(numbers), **shape_of(describe_cpus(numbers))._asdict())

    @property
    def shape(self) -> str:
        """In words. It is the same for other CPUs that are as good."""
        spread = {"caches": self.caches, "NUMA nodes": self.nodes, "sockets": self.sockets}
        words = [f"{self.cores} core{'s' * (self.cores != 1)}"]
        words += [f"{self.slow_cores} slow"] * bool(self.slow_cores)
        return ", ".join([*words, *(f"{n} {part}" for part, n in spread.items() if n > 1)])


class StageRecord(BaseModel, frozen=True):
    name: str
    wall_s: float
    cpu_s: float
    peak_memory_bytes: int
    peak_anonymous_bytes: int
    peak_cache_bytes: int
    stored_bytes: int
    limits: dict[str, LimitRecord]
    log: str
    memory_samples: str
    lost_s: float | None = None
    """The most that the rest of the machine can have added to `wall_s`."""
    cpus: CpuRecord | None = None


def compare_limits(
    spec: StageSpec, in_force: Mapping[str, float | None], has_own_image: bool = False
) -> dict[str, LimitRecord]:
    """Each limit as asked for, beside what the supervisor found before the worker existed."""
    limits, records = spec.limits, {}
    memory = {"memory_bytes": limits.memory_bytes, "swap_bytes": 0}
    ceilings = {**memory, "cpus": limits.cpus, "pids": limits.pids}
    for name, asked in ceilings.items():
        found = in_force.get(name)
        enforced = found is not None and found <= asked
        records[name] = LimitRecord(asked=asked, found=found, enforced=enforced)
    for name in ("no_network", "read_only_root", "no_capabilities", "private_mounts"):
        holds = bool(in_force.get(name))
        wanted = not has_own_image or name not in _SPARED_AN_OWN_IMAGE
        records[name] = LimitRecord(asked=wanted, found=holds, enforced=holds)
    # The host itself enforces these two, whatever the runner.
    for name, asked in (("storage_bytes", limits.storage_bytes), ("timeout_s", spec.timeout_s)):
        found = in_force.get(name, asked)
        records[name] = LimitRecord(asked=asked, found=found, enforced=found is not None)
    return records

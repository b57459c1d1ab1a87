"""A task's limits, and what they become for one run on one machine."""

import math
from dataclasses import dataclass
from typing import Self

from pydantic import Field

from nearproof.errors import InputError
from nearproof.spec.document import Model
from nearproof.spec.units import Duration, Size, format_size, parse_duration, parse_size

REHEARSAL_ALLOWANCE_BYTES = 512 << 20
"""What does not shrink with the dataset: the interpreter, 100,000 queries and their results."""
MIN_MEMORY_BYTES = 64 << 20
MIN_CPUS = 0.1
IMAGE_TIMEOUT_S = 3600


class TaskLimits(Model):
    """The `limits` section of a task. CPUs and memory that it leaves out are all of the host's."""

    cpus: float | None = Field(None, gt=0)
    memory_bytes: Size | None = Field(None, alias="memory")
    storage_bytes: Size | None = Field(None, alias="storage")
    pids: int = Field(4096, ge=8)
    gpus: int = Field(0, ge=0)
    build_timeout_s: Duration = Field(alias="build_timeout")
    search_timeout_s: Duration = Field(alias="search_timeout")
    total_timeout_s: Duration | None = Field(None, alias="total_timeout")
    # Left out where it is not given, so that the rules stay equal to those in earlier runs.
    image_timeout_s: Duration | None = Field(
        None, alias="image_timeout", exclude_if=lambda seconds: seconds is None
    )


@dataclass(frozen=True)
class Host:
    """What a runner has to give."""

    cpus: int
    memory_bytes: int
    gpus: int = 0
    stage_groups: tuple[int, ...] | None = None
    """The caller's other groups that a stage keeps, or None if it can read all that we can."""


@dataclass(frozen=True)
class Overrides:
    """The user's changes to a task's limits."""

    cpus: float | None = None
    memory_bytes: int | None = None
    timeout_s: float | None = None
    rehearse: bool = False
    image_timeout_s: float | None = None

    @classmethod
    def parse(cls, cpus: float | None, memory: object, timeout: object, rehearse: bool) -> Self:
        """From a size and a time as people type them."""
        memory_bytes = None if memory is None else parse_size(memory)
        return cls(
            cpus, memory_bytes, None if timeout is None else parse_duration(timeout), rehearse
        )


@dataclass(frozen=True)
class Limits:
    """What the stages of one run are given."""

    cpus: float
    memory_bytes: int
    storage_bytes: int
    pids: int
    build_timeout_s: float
    search_timeout_s: float
    total_timeout_s: float | None = None
    gpus: int = 0
    memory_is_rule: bool = True
    """False where the task allows all of the host's memory, its page cache included."""
    host_is_short: bool = False
    """The host has less memory than the rules allow, so running out is its fault."""
    notes: tuple[str, ...] = ()

    @property
    def threads(self) -> int:
        return math.ceil(self.cpus)


def resolve_limits(
    task: TaskLimits, host: Host, overrides: Overrides, dataset_share: float | None = None
) -> Limits:
    """`dataset_share` is this run's rows over the official dataset's, for a rehearsal."""
    notes = []
    cpus = overrides.cpus or task.cpus or host.cpus
    if not cpus >= MIN_CPUS:
        raise InputError(f"a limit of {cpus:g} CPUs cannot be set: give at least {MIN_CPUS}")
    if cpus > host.cpus:
        notes.append(f"The limit is {cpus:g} CPUs, and this host gives {host.cpus}.")
    if task.gpus > host.gpus:
        notes.append(
            f"The task allows {task.gpus} GPU{'s' * (task.gpus > 1)}, and this run has "
            f"{host.gpus or 'none'}. `nvidia-smi` has to list them, and Docker needs its `nvidia` "
            "runtime."
        )

    memory = overrides.memory_bytes or task.memory_bytes
    if overrides.rehearse:
        if memory is None or dataset_share is None:
            raise InputError("--rehearse needs a task with a memory limit and an official size")
        scaled = int(memory * dataset_share)
        # Whole MiB, because the kernel rounds a limit to pages.
        memory = min(memory, (scaled + REHEARSAL_ALLOWANCE_BYTES) >> 20 << 20)
        allowance = format_size(REHEARSAL_ALLOWANCE_BYTES)
        notes.append(
            f"Rehearsal: the memory limit is {format_size(memory)}: {format_size(scaled)} scaled "
            f"to this dataset, plus {allowance} for Python and the queries."
        )
    if memory is not None and memory < MIN_MEMORY_BYTES:
        raise InputError(
            f"a memory limit of {format_size(memory)} cannot hold Python and numpy: "
            f"give at least {format_size(MIN_MEMORY_BYTES)}"
        )
    allowed = memory or host.memory_bytes
    if allowed > host.memory_bytes:
        notes.append(
            f"The memory limit is {format_size(allowed)}, "
            f"and this host has {format_size(host.memory_bytes)}."
        )
    if overrides.cpus or overrides.memory_bytes or overrides.timeout_s:
        notes.append("The run was given other limits than the task's own.")
    return Limits(
        cpus=min(cpus, host.cpus),
        memory_bytes=min(allowed, host.memory_bytes),
        storage_bytes=task.storage_bytes or allowed,
        pids=task.pids,
        build_timeout_s=overrides.timeout_s or task.build_timeout_s,
        search_timeout_s=overrides.timeout_s or task.search_timeout_s,
        total_timeout_s=None if overrides.timeout_s else task.total_timeout_s,
        gpus=min(task.gpus, host.gpus),
        memory_is_rule=memory is not None,
        host_is_short=allowed > host.memory_bytes,
        notes=tuple(notes),
    )

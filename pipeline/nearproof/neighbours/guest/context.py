"""What a search submission is told about its run."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

from nearproof.neighbours.guest.stream_facts import StreamFacts
from nearproof.progress import Progress, silent

_current: list["Context"] = []


@dataclass(frozen=True)
class Context:
    """Passed to `__init__` and to `load`, if they name a parameter `context`."""

    metric: Literal["l2", "ip"]
    k: int
    recall_gate: float | None
    memory_bytes: int
    storage_bytes: int
    threads: int
    seed: int
    scratch_dir: Path
    """Empty and on disk. It does not outlive the stage."""
    dataset_path: Path | None
    """None where the stage may not read the dataset."""
    dataset_offset_bytes: int
    """Where the first vector starts in that file."""
    progress: Progress
    max_probes: int = 30
    """How many `probes()` may return."""
    sample_queries: NDArray[Any] | None = field(default=None, compare=False, repr=False)
    """Queries to train on, as a memory map, if the data has some and the stage builds."""
    beside_paths: Mapping[str, Path] = field(default_factory=dict, compare=False)
    """While it builds, the files of what `add` gets after the vectors, such as "tags"."""
    stream: StreamFacts | None = field(default=None, compare=False)
    """In a streaming task, the runbook's totals and the clock."""

    @property
    def kept_dir(self) -> Path:
        """Its files go to the run's folder when the stage ends. No later stage sees them."""
        (self.scratch_dir / "kept").mkdir(exist_ok=True)
        return self.scratch_dir / "kept"

    def make_current(self) -> None:
        _current[:] = [self]

    def __reduce__(self) -> tuple[Any, ...]:
        """An index that is pickled with its context gets that of the stage which loads it."""
        portable = replace(self, progress=silent, sample_queries=None)
        return _unpickle, (vars(portable), self in _current)


def _unpickle(fields: dict[str, Any], was_current: bool) -> Context:
    return _current[0] if was_current and _current else Context(**fields)

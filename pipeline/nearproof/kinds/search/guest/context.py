"""What a search submission is told about its run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from nearproof.progress import Progress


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

"""What a streaming entry is told in advance: totals that the public runbook shows anyway."""

import time
from dataclasses import dataclass
from typing import Any


@dataclass
class StreamFacts:
    dim: int
    max_pts: int
    """The most rows that are alive at once."""
    max_id: int
    """Every id is below it."""
    dtype: str
    """Of the dataset's file."""
    searches: int
    queries: int
    """In each search."""
    inserted: int
    deleted: int
    """Rows, in all. A replaced one counts as both."""
    searched_rows: int
    """The sum, over the searches, of the rows then alive."""
    probe: dict[str, Any]
    """The keywords that every search will get."""
    seconds: float
    """The time limit."""
    deadline: float
    """When that ends, by `time.monotonic()`."""

    def seconds_left(self) -> float:
        return max(0.0, self.deadline - time.monotonic())

"""What a benchmark found, as it is stored in results.json."""

from typing import Literal, NamedTuple

from pydantic import BaseModel

from benchmarks.builds import BuildCost
from benchmarks.curve import Point

OURS = "nearproof"


class Goal(NamedTuple):
    k: int
    recall: float

    def __str__(self) -> str:
        return f"{self.k}@{self.recall}"


class Scan(BaseModel):
    """Our index's inner loop, at the effort that reached the goal."""

    kernel: str
    clock_hz: float
    candidates_per_query: float
    share_of_peak: float | None


class Entry(BaseModel):
    """One library at one goal. Speeds are by thread count, and absent where it fell short."""

    library: str
    goal: Goal
    qps: dict[int, float] = {}
    yardstick_qps: dict[int, float] = {}
    single_query_s: float | None = None
    setting: str = ""
    overshoot: float | None = None
    """The recall of the leanest setting, where even that is above the goal."""
    points: list[Point] = []
    build: BuildCost | None = None
    resident_bytes: int | None = None
    scan: Scan | None = None

    def best_qps(self, threads: int) -> float:
        """The better of the two measurements, or 0 if neither reached the goal."""
        return max(self.qps.get(threads, 0), self.yardstick_qps.get(threads, 0))


class DatasetResult(BaseModel):
    name: str
    rows: int
    dim: int
    queries: int
    notes: list[str] = []
    entries: list[Entry] = []

    @property
    def goals(self) -> list[Goal]:
        return sorted({entry.goal for entry in self.entries})

    def contest(self, goal: Goal) -> tuple[Entry, list[Entry]]:
        """Ours, and the peers."""
        entries = {entry.library: entry for entry in self.entries if entry.goal == goal}
        return entries.pop(OURS), list(entries.values())


class Results(BaseModel):
    format_version: Literal[1] = 1
    cpu: str
    threads: list[int]
    cpu_time: bool = False
    """Whether searches were timed by the CPU time that they took, and not by the wall clock."""
    versions: dict[str, str]
    datasets: list[DatasetResult] = []

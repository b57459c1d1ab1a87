"""What a build costs, and the folder that keeps the peers' indexes with those costs."""

import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, TypeVar

from pydantic import BaseModel

from benchmarks.peers import PEERS
from benchmarks.process import isolated, peak_bytes, resident_bytes, restart_peak
from benchmarks.workload import Workload

T = TypeVar("T")


class BuildCost(BaseModel, frozen=True):
    """`peak_bytes` is what the build needed on top of the float32 vectors that it was given."""

    cpu_s: float
    peak_bytes: int


class Sidecar(BaseModel):
    """`best_variants` says which variant was fastest for each "k@recall" that was measured."""

    format_version: Literal[1] = 1
    base_hash: str
    build: BuildCost | None = None
    best_variants: dict[str, int] = {}


def measure_build(build: Callable[[], T]) -> tuple[T, BuildCost]:
    before_bytes = resident_bytes()
    restart_peak()
    started = time.process_time()
    built = build()
    cpu_s = time.process_time() - started
    return built, BuildCost(cpu_s=cpu_s, peak_bytes=peak_bytes() - before_bytes)


@dataclass(frozen=True)
class CachedIndex:
    """One peer's index of one dataset, in the library's own format."""

    folder: Path
    workload: Workload
    peer: str

    @property
    def path(self) -> Path:
        return self.folder / f"{self.workload.name}.{self.peer}"

    @property
    def sidecar_path(self) -> Path:
        return self.folder / f"{self.path.name}.json"

    def read_sidecar(self) -> Sidecar:
        """An index that another program left here has none, and is taken at its name."""
        if not self.sidecar_path.exists():
            return Sidecar(base_hash=self.workload.base_hash)
        return Sidecar.model_validate_json(self.sidecar_path.read_bytes())

    def write_sidecar(self, sidecar: Sidecar) -> None:
        draft = self.sidecar_path.with_suffix(".draft")
        draft.write_text(sidecar.model_dump_json(indent=2))
        draft.replace(self.sidecar_path)

    def is_current(self) -> bool:
        return self.path.exists() and self.read_sidecar().base_hash == self.workload.base_hash

    def build(self) -> None:
        """On one thread. An index already there stays usable until the new one is complete."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix="building-", dir=self.folder) as scratch:
            draft = Path(scratch, self.path.name)
            cost = isolated(f"The build of {self.path.name}", partial(self._build, draft), 1)
            if self.path.is_dir():
                shutil.rmtree(self.path)
            draft.replace(self.path)
        self.write_sidecar(Sidecar(base_hash=self.workload.base_hash, build=cost))

    def _build(self, target: Path) -> BuildCost:
        peer = PEERS[self.peer](self.workload)
        save, cost = measure_build(partial(peer.build, self.workload.read_base()))
        save(str(target))
        return cost

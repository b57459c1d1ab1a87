"""Finds out what a runner enforces on this machine, by reading limits back and by testing them."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from nearproof.paths import cache_folder
from nearproof.progress import Progress
from nearproof.sandbox.files import cached_share, evict
from nearproof.sandbox.guest.channel import Message
from nearproof.sandbox.outcome import Failure, LimitRecord, StageRecord
from nearproof.sandbox.runner import Environment, Runner, StageSpec
from nearproof.sandbox.session import open_stage
from nearproof.spec.limits import Limits

_LIMITS = Limits(
    cpus=1,
    memory_bytes=128 << 20,
    storage_bytes=128 << 20,
    pids=32,
    build_timeout_s=60,
    search_timeout_s=60,
)


@dataclass(frozen=True)
class Checkup:
    environment: Environment
    limits: dict[str, LimitRecord]
    trials: dict[str, bool]

    @property
    def healthy(self) -> bool:
        return all(self.trials.values()) and all(limit.enforced for limit in self.limits.values())


def examine(runner: Runner, progress: Progress) -> Checkup:
    environment = runner.prepare("doctor", (), progress)
    spec = StageSpec("doctor", "nearproof.sandbox.guest.checkup", _LIMITS, _LIMITS.build_timeout_s)
    records: list[StageRecord] = []
    tried = {"threads": 2 * _LIMITS.pids, "memory_bytes": 3 * _LIMITS.memory_bytes}
    cache_folder().mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=cache_folder()) as folder:
        evicts = _evicts(Path(folder, "pages"))
        with open_stage(runner, spec, Path(folder), progress, records.append) as stage:
            found = stage.request(Message("try", tried)).fields
            try:
                stage.receive()
                stopped = False
            except Failure as failure:
                stopped = failure.status == "out_of_memory"
    limits = records[0].limits
    # On a busy machine threads get little anyway, so the measurement alone proves nothing.
    throttled = limits["cpus"].enforced and found["cpus"] < 1.25 * _LIMITS.cpus
    trials = {
        "Busy threads get no more than the CPU limit.": throttled,
        "Threads past the process limit are refused.": found["threads"] < _LIMITS.pids,
        "Taking too much memory ends the stage, and is recognised.": stopped,
        "A file can be evicted from the page cache.": evicts,
    }
    return Checkup(environment, limits, trials)


def _evicts(path: Path) -> bool:
    np.ones(1 << 20, np.uint8).tofile(path)
    evict(path)
    return cached_share(path) == 0

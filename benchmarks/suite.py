"""Runs the benchmark: for each dataset, the peers, our index, then the yardstick."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import packages_distributions, version
from itertools import product
from pathlib import Path

from benchmarks.builds import CachedIndex
from benchmarks.clock import is_cpu_time
from benchmarks.ours import measure_ours
from benchmarks.peers import PEERS
from benchmarks.process import isolated
from benchmarks.results import DatasetResult, Goal, Results
from benchmarks.theirs import measure_peer
from benchmarks.workload import Workload, choose_metric, load_workload
from benchmarks.yardstick import add_yardstick
from nearproof.data.vectors import Metric
from nearproof.display.console import printable
from nearproof.errors import InputError, MachineError, NearproofError
from nearproof.runs.record import MachineRecord

USUAL_GOALS: dict[Metric, list[Goal]] = {
    "l2": [Goal(1, 0.8), Goal(1, 0.95), Goal(1, 0.9914), Goal(10, 0.9), Goal(10, 0.99)],
    "ip": [Goal(30, 0.4), Goal(30, 0.8)],
}


@dataclass(frozen=True)
class Suite:
    k: Sequence[int]
    recall: Sequence[float]
    threads: Sequence[int]
    peers: Sequence[str]
    cache: Path
    rebuild: bool
    cached_only: bool
    yardstick: Path | None
    yardstick_peers: Sequence[str]

    def start_results(self) -> Results:
        machine = MachineRecord.here(len(os.sched_getaffinity(0)), memory_bytes=0)
        installed, versions = packages_distributions(), dict(machine.versions)
        for name in self.peers:
            if not (packages := installed.get(PEERS[name].module)):
                raise InputError(f"{name} is not installed. `make bench` installs all the peers.")
            versions[packages[0]] = version(packages[0])
        if max(self.threads) > machine.cpus:
            say(f"Only {machine.cpus} CPU is available, so more threads cannot be faster.")
        threads = list(self.threads)
        return Results(cpu=machine.cpu, threads=threads, cpu_time=is_cpu_time(), versions=versions)

    def load(self, dataset: str) -> Workload:
        metric = choose_metric(dataset)
        return load_workload(dataset, metric, max(goal.k for goal in self.goals(metric)))

    def goals(self, metric: Metric) -> list[Goal]:
        """Each k with each recall. What is not given comes from the metric's usual goals."""
        usual = USUAL_GOALS[metric]
        ks, recalls = self.k or [usual[0].k], self.recall or [goal.recall for goal in usual]
        if not self.recall and set(self.k) <= {goal.k for goal in usual}:
            return [goal for goal in usual if goal.k in self.k or not self.k]
        return sorted({Goal(*pair) for pair in product(ks, recalls)})

    def build(self, workload: Workload, notes: list[str]) -> list[CachedIndex]:
        """The indexes that are ready to search. `notes` gets the reason for each that is not."""
        ready = []
        for peer in (peer for peer in self.peers if PEERS[peer].suits(workload)):
            cached = CachedIndex(self.cache, workload, peer)
            if self.cached_only and not cached.is_current():
                notes.append(f"{peer} was left out: it has no cached index.")
                continue
            if self.rebuild or not cached.is_current():
                say(f"{workload.name}: building {peer}")
                try:
                    cached.build()
                except NearproofError as error:
                    notes.append(f"{peer} was left out: {error}")
                    continue
            ready.append(cached)
        return ready

    def measure(self, workload: Workload) -> DatasetResult:
        base, goals = workload.base, self.goals(workload.metric)
        result = DatasetResult(
            name=workload.name, rows=base.rows, dim=base.dim, queries=len(workload.queries)
        )
        if workload.is_demo:
            result.notes.append("This is a small generated demo. Name a dataset for real figures.")
        for cached in self.build(workload, result.notes):
            say(f"{workload.name}: measuring {cached.peer}")
            work = partial(measure_peer, cached, goals, self.threads)
            try:
                result.entries += isolated("Its search", work, max(self.threads))
            except NearproofError as error:
                result.notes.append(f"{cached.peer} was left out: {error}")
        checked = [entry for entry in result.entries if entry.library in self.yardstick_peers]
        for goal in goals:
            say(f"{workload.name}: measuring nearproof at k = {goal.k}, recall {goal.recall}")
            ours = partial(measure_ours, workload, goal, self.threads)
            result.entries.append(isolated("nearproof", ours, max(self.threads)))
        if self.yardstick:
            try:
                for threads in self.threads:
                    say(f"{workload.name}: running the yardstick with --threads {threads}")
                    add_yardstick(self.yardstick, workload.source, self.cache, checked, threads)
            except NearproofError as error:
                result.notes.append(f"The yardstick failed: {error}")
        return result


def exit_status(command: Callable[[], None]) -> int:
    """Runs the command, and says why if it fails."""
    try:
        command()
    except (NearproofError, OSError) as error:
        say(f"Error: {error}")
        return getattr(error, "exit_status", MachineError.exit_status)
    return 0


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)

"""Times searches by tags at one recall: ours, faiss with an id selector, and ParlayANN's IVF²."""

import argparse
import json
import os
import sys
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.builds import measure_build
from benchmarks.curve import Crossing, Curve
from benchmarks.process import isolated
from benchmarks.suite import exit_status, say
from benchmarks.tagged import Faiss, K, Library, Ours, Parlay, TaggedSet, Variant
from benchmarks.timing import LAPS, Stopwatch
from nearproof.errors import MachineError
from nearproof.index import Index
from nearproof.paths import cache_folder

OURS = "nearproof"


@dataclass(frozen=True)
class Run:
    folder: Path
    cache: Path
    parlay: Path | None
    parlay_cutoff: int
    with_faiss: bool
    recall: float

    def build(self, saved: Path) -> str:
        data = TaggedSet(self.folder)
        base, tags = data.base, data.base_tags
        index = Index(base.shape[1], threads=1, k=K, recall=self.recall)
        cost = measure_build(partial(index.add, base, tags=tags))[1]
        index.save(saved)
        return (
            f"{self.folder.name}: built in {cost.cpu_s:.1f} s, to {index.nbytes / 1e6:,.0f} MB, "
            f"with a peak of {cost.peak_bytes / 1e6:,.0f} MB"
        )

    def measure(self, saved: Path, threads: int) -> list[str]:
        os.environ["PARLAY_NUM_THREADS"] = str(threads)
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # ParlayANN prints its progress
        data = TaggedSet(self.folder)
        libraries: dict[str, Library] = {}
        # It reads one number past the end of its tags, which is 0 only while the heap is fresh.
        if self.parlay:
            parlay = Parlay(data, self.cache / "parlay", self.parlay, self.parlay_cutoff)
            libraries[f"ParlayANN-{self.parlay_cutoff}"] = parlay
        if self.with_faiss:
            libraries["faiss"] = Faiss(data, self.cache / "faiss.index", threads)
        libraries[OURS] = Ours(data, saved, threads)
        best = {name: self._best(name, library, data) for name, library in libraries.items()}

        watches: dict[tuple[str, int], Stopwatch] = defaultdict(Stopwatch)
        # In turns, so that a spell of a busy host does not fall on one library alone.
        for _, (name, (curve, crossing, _)) in product(range(LAPS), best.items()):
            for rung in crossing.weights:
                watches[name, rung].lap(partial(curve.time_s, rung))
        lines, times_s = [], {}
        for name, (curve, crossing, variant) in reversed(best.items()):  # ours first
            of_rungs = {rung: watches[name, rung].best_s for rung in crossing.weights}
            times_s[name] = crossing.interpolate(of_rungs.__getitem__) / len(data.queries)
            setting = libraries[name].setting.format(*variant, width=curve.ladder[crossing.upper])
            lines.append(
                f"{threads} thread{'s' * (threads > 1)}: {name} {1e6 * times_s[name]:.1f} µs a "
                f"query, {times_s[name] / times_s[OURS]:.1f}x ours "
                f"({setting}: recall {curve.point(crossing.upper).recall:.3f})"
            )
        return lines

    def _best(
        self, name: str, library: Library, data: TaggedSet
    ) -> tuple[Curve, Crossing, Variant]:
        """A peer's quickest variant is looked for once, and then kept beside its index."""
        kept = self.cache / f"{name}.{self.recall}.json"
        variants, start = library.variants, library.start
        reaching: list[tuple[float, Curve, Crossing, Variant]] = []
        if name != OURS and kept.exists():
            variant, start = json.loads(kept.read_text())
            variants = [variant]
        for variant in variants:
            say(f"{name}: searching with {tuple(variant)}")
            search = partial(library.search, variant)
            curve = Curve(search, library.ladder, data.queries, data.recall)
            rung = min(range(len(curve.ladder)), key=lambda at: abs(library.ladder[at] - start))
            slowest_qps = max((qps for qps, *_ in reaching), default=0) / 1.5
            if crossing := curve.cross(self.recall, rung, slowest_qps):
                reaching.append((curve.first_qps(crossing), curve, crossing, variant))
                start = curve.ladder[crossing.upper]
        if not reaching:
            raise MachineError(f"{name} does not reach recall {self.recall}.")
        _, curve, crossing, variant = max(reaching, key=lambda tried: tried[0])
        if name != OURS:
            kept.write_text(json.dumps([variant, curve.ladder[crossing.upper]]))
        return curve, crossing, variant


def report(run: Run, thread_counts: list[int]) -> None:
    with TemporaryDirectory() as saved:
        print(isolated("Our build", partial(run.build, Path(saved)), 1), flush=True)
        # ParlayANN takes its number of threads once in a process.
        for threads in thread_counts:
            lines = isolated("The timing", partial(run.measure, Path(saved), threads), threads)
            print(*lines, sep="\n", flush=True)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.filters", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="holds the files of big-ann's filter track")
    add("--parlay", type=Path, help="a checkout of ParlayANN's branch `filter`, with python/ built")
    add("--parlay-cutoff", type=int, default=10_000, help="a tag with more rows gets a graph")
    add("--no-faiss", action="store_true", help="leave faiss out")
    add("--cache", type=Path, default=cache_folder() / "filters", help="keeps the peers' indexes")
    add("--recall", type=float, default=0.9, help="default: %(default)s")
    add("--threads", type=int, nargs="+", default=[1, 2], help="default: 1 2")
    options = parser.parse_args(arguments)
    folder = options.folder.resolve()
    peers = options.parlay, options.parlay_cutoff, not options.no_faiss
    run = Run(folder, options.cache / folder.name, *peers, options.recall)
    return exit_status(lambda: report(run, options.threads))


if __name__ == "__main__":
    sys.exit(main())

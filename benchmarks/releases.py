"""Our index beside that of another release, at one recall. No peer takes part."""

import argparse
import pickle
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.curve import Curve, geometric_ladder
from benchmarks.ours import EFFORT_RANGE
from benchmarks.suite import exit_status, say
from benchmarks.workload import Workload, choose_metric, load_workload
from nearproof.errors import InputError, MachineError
from nearproof.index.originals import MappedVectors

TURNS = 9
KEEP_HELP = "save the indexes here, and build only those that are missing"
_WORKER = Path(__file__).with_name("release_worker.py")


class Release:
    """An index that was built in another Python's process, and waits there."""

    def __init__(
        self,
        python: str,
        workload: Workload,
        settings: dict[str, Any],
        keep: Path | None,
        stack: ExitStack,
    ) -> None:
        settings = {"memory_bytes": None, "originals": "auto", "metric": workload.metric} | settings
        if not 0 < settings["recall"] < 1:
            raise InputError(f"--recall must be between 0 and 1, not {settings['recall']}.")
        whose = "this" if python == sys.executable else "other"
        name = [whose, workload.name, *(settings[key] for key in sorted(settings))]
        kept = keep and str(keep / "-".join(map(str, name)))
        base = MappedVectors.behind(workload.base.mapped())
        if not base:
            raise InputError(f"{workload.name}: its vectors cannot be mapped from their file.")
        say(f"building with {python}")
        self._python, pipe = python, subprocess.PIPE
        self._worker = subprocess.Popen([python, "-P", _WORKER], stdin=pipe, stdout=pipe)
        stack.callback(self._worker.communicate)
        place = {name: getattr(base.file, name) for name in ("path", "offset", "strides", "dtype")}
        place["shape"] = base.rows.shape
        self.build, expected = self._ask(place, settings, workload.queries, kept)
        expected = min(expected, workload.base.rows)
        self._efforts = geometric_ladder(expected / EFFORT_RANGE, expected * EFFORT_RANGE)
        recall_of = partial(workload.recall, k=settings["k"])
        curve = Curve(lambda _, e: self._ask(1, e)[1], self._efforts, workload.queries, recall_of)
        crossing = curve.cross(settings["recall"], start=len(self._efforts) // 2)
        if not crossing:
            raise InputError(f"{python}: recall {settings['recall']} was not reached.")
        self._crossing = crossing

    def search_s(self, threads: int) -> float:
        return self._crossing.interpolate(lambda rung: self._ask(threads, self._efforts[rung])[0])

    def _ask(self, *question: Any) -> Any:
        assert self._worker.stdin and self._worker.stdout
        try:
            pickle.dump(question, self._worker.stdin)
            self._worker.stdin.flush()
            return pickle.load(self._worker.stdout)
        except (EOFError, BrokenPipeError):
            raise MachineError(f"{self._python} ended early, with the error above.") from None


def report(options: argparse.Namespace) -> None:
    workload = load_workload(options.dataset, choose_metric(options.dataset), options.k)
    settings = {name: getattr(options, name) for name in ("k", "recall", "memory_bytes")}
    settings |= {"originals": not options.no_originals and "auto"}
    with ExitStack() as stack:
        pythons = sys.executable, options.python
        both = [Release(python, workload, settings, options.keep, stack) for python in pythons]
        print(f"build: {both[0].build}, and {both[1].build} in the other release")
        for threads in options.threads:
            # They take turns, so that a drift in the machine's speed falls on both alike.
            turns = [[release.search_s(threads) for release in both] for _ in range(TURNS)]
            ours, other = (
                median(t) * 1e6 / len(workload.queries) for t in zip(*turns, strict=True)
            )
            ratio = median(theirs / own for own, theirs in turns)
            print(f"{threads} threads: {ours:.1f} us a query against {other:.1f}, {ratio:.2f}x")


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.releases", description=__doc__)
    add = parser.add_argument
    add("python", help="a Python that has the other release installed")
    add("dataset", help="as in nearproof run")
    add("--k", type=int, default=30, help="default: %(default)s")
    add("--recall", type=float, default=0.8, help="default: %(default)s")
    add("--memory-bytes", type=int, metavar="N", help="the limit of each index")
    add("--no-originals", action="store_true", help="keep codes only, as in laion-task3")
    add("--threads", type=int, nargs="+", default=[1, 2], metavar="N", help="default: 1 2")
    add("--keep", type=Path, metavar="FOLDER", help=KEEP_HELP)
    options = parser.parse_args(arguments)
    if not Path(options.python).is_file():
        parser.error(f"there is no file {options.python!r}")
    return exit_status(lambda: report(options))


if __name__ == "__main__":
    sys.exit(main())

"""How often `nearproof compare` finds a known gain, and how often one that is not there.

A is made slower by searching a share of its queries twice, so the gain is real work for the CPU.
Options that are not listed here go to `nearproof compare`.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

_FAISS = """
import faiss

class Base:
    def __init__(self, dim):
        self.index = faiss.index_factory(dim, "IVF128,Flat")
        self.index.cp.niter = 2
    def add(self, xb):
        self.index.train(xb[::8])
        self.index.add(xb)
    def probes(self):
        return [{"nprobe": nprobe} for nprobe in (16, 12, 8, 6, 4, 3, 2, 1)]
    def search(self, xq, k, nprobe):
        self.index.nprobe = nprobe
        return self.index.search(xq, k)
    def save(self, folder):
        faiss.write_index(self.index, str(folder / "index"))
    @classmethod
    def load(cls, folder, xb):
        loaded = cls(1)
        loaded.index = faiss.read_index(str(folder / "index"))
        return loaded
"""
BASES = {"faiss": _FAISS, "ours": "from nearproof.entries.ours import SweepEntry as Base\n"}
_ENTRY = """
import numpy as np

class Entry(Base):
    def search(self, xq, k, **probe):
        asked = np.vstack([xq, xq[: round({extra} * len(xq))]])
        distances, ids = super().search(asked, k, **probe)
        return distances[: len(xq)], ids[: len(xq)]
"""


def write_entry(folder: Path, base: str, extra: float) -> Path:
    folder.mkdir()
    (folder / "entry.py").write_text(BASES[base] + _ENTRY.format(extra=extra), "utf-8")
    (folder / "submission.yaml").write_text("name: trial\nentry: entry.py:Entry\n", "utf-8")
    return folder


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.sensitivity", description=__doc__)
    add = parser.add_argument
    add("--entry", choices=BASES, default="faiss", help="default: a faiss IVF")
    add("--tries", type=int, default=10, help="with the gain, and as many without; default: 10")
    add("--gain", type=float, default=0.05, help="default: %(default)s")
    add("--out", type=Path, default=Path("runs/sensitivity.jsonl"), help="gets every timing")
    options, others = parser.parse_known_args()
    options.out.parent.mkdir(parents=True, exist_ok=True)
    found = false_alarms = 0
    with TemporaryDirectory() as scratch, options.out.open("a", encoding="utf-8") as out:
        extras = {"slow": options.gain, "same": 0, "fast": 0}
        entries = {n: write_entry(Path(scratch, n), options.entry, x) for n, x in extras.items()}
        for name in ("slow", "same") * options.tries:
            words = "compare", "sift1m", entries[name], entries["fast"], "--tier=recall95_latency"
            started = time.monotonic()
            command = [sys.executable, "-m", "nearproof", *map(str, words), "--json", *others]
            ended = subprocess.run(command, capture_output=True, text=True)
            if ended.returncode:
                print(ended.stderr, file=sys.stderr)
                return ended.returncode
            result, wall_s = json.loads(ended.stdout), time.monotonic() - started
            about = {"entry": options.entry, "gain": extras[name], "wall_s": wall_s}
            print(json.dumps(about | result), file=out, flush=True)
            took = f"{len(result['rounds'])} rounds in {wall_s:.0f} s"
            print(f"gain {extras[name]:.0%}, {took}: {result['verdict']}", flush=True)
            found += name == "slow" and result["faster"] == "B"
            false_alarms += name == "same" and result["faster"] is not None
    print(f"A gain of {options.gain:.0%} was found in {found} of {options.tries} tries.")
    print(f"Identical entries were told apart in {false_alarms} of {options.tries}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())

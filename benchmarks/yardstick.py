"""A second opinion on the peers' speed, from an outside script. The faster figure counts.

It is run as `SCRIPT DATASET --cache DIR --k K --recall R... --only PEER... --threads N`, and prints
lines like `{"peer": "faiss", "k": 1, "qps": {"0.95": 12345}}`.
"""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, ValidationError

from benchmarks.results import Entry
from nearproof.errors import InputError


class _Line(BaseModel):
    peer: str
    k: int
    qps: dict[float, float | None]


def add_yardstick(
    script: Path, data: str, cache: Path, entries: Sequence[Entry], threads: int
) -> None:
    """Runs the script for the libraries and goals of `entries`, and adds its speeds to them."""
    for k in sorted({entry.goal.k for entry in entries}):
        wanted = {(e.library, e.goal.recall): e for e in entries if e.goal.k == k}
        peers, recalls = (sorted(set(column)) for column in zip(*wanted, strict=True))
        options = ["--k", k, "--recall", *recalls, "--only", *peers, "--threads", threads]
        command = [sys.executable, script.absolute(), data, "--cache", cache, *options]
        ended = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True)
        if ended.returncode:
            raise InputError(f"{script} ended with status {ended.returncode} on {data}.")
        # Some libraries log to standard output.
        for text in filter(lambda text: text.startswith("{"), ended.stdout.splitlines()):
            try:
                line = _Line.model_validate_json(text)
            except ValidationError:
                raise InputError(f"{script} printed {text!r}: expected peer, k and qps.") from None
            for recall, qps in line.qps.items():
                if qps and line.k == k and (entry := wanted.get((line.peer, recall))):
                    entry.yardstick_qps[threads] = qps

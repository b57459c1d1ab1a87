"""Runs in the virtual machine: `verdicts.py RUNNER` shows doctor, then runs one entry per ending.

One process does it all, because Python takes long to start there. It leaves `found.json`.
"""

import json
import sys
from pathlib import Path

import h5py
import numpy as np

from nearproof.cli import main
from nearproof.runs.job import Request, execute
from nearproof.sandbox.engines import choose_runner
from nearproof.spec.limits import Overrides

ENTRY = """
import os
import numpy as np

class Exact:
    def __init__(self, dim): print(open("/proc/self/environ").read())
    def add(self, xb): self.xb = xb
    def search(self, xq, k):
        {action}
        distances = 1 - xq @ self.xb.T
        return np.sort(distances)[:, :k], np.argsort(distances)[:, :k]
"""
ACTIONS = {
    "ok": "pass",
    "out_of_memory": "self.held = [np.ones(1 << 24, np.uint8) for _ in range(64)]",
    "timeout": "while True: pass",
    "crashed": "os._exit(137)",
}


DOCKERFILE = """
ARG BASE_IMAGE=debian:bookworm-slim
FROM ${BASE_IMAGE}
COPY --chmod=444 result.h5 /
RUN --network=none --mount=type=tmpfs,target=/tmp mkdir -m 777 /app
USER 1234
"""
MANIFEST = """
name: own
command: [sh, -c, "env && cp /result.h5 /app && cp /app/result.h5 {results}"]
"""


def write_own_entry(folder, base, queries):
    """It needs BuildKit, and writes into its own folder as another user."""
    folder.mkdir()
    (folder / "Dockerfile").write_text(DOCKERFILE)
    (folder / "submission.yaml").write_text(MANIFEST)
    distances = 1 - queries @ base.T
    with h5py.File(folder / "result.h5", "w") as file:
        file.update(knns=np.argsort(distances)[:, :30] + 1, dists=np.sort(distances)[:, :30])
        file.attrs.update(algo="own", params="none", buildtime=0.01, querytime=0.01)
    return folder


def write_class(name):
    Path(f"{name}.py").write_text(ENTRY.format(action=ACTIONS[name]))
    return Path(f"{name}.py")


def judge(runner, name, submission):
    limits = Overrides(cpus=1, memory_bytes=200 << 20, timeout_s=8 if name == "timeout" else 300)
    files = {"dataset": "./base.npy", "queries": "./queries.npy", "submission": submission}
    request = Request("laion-task1", Path(name), overrides=limits, recheck=False, **files)
    record = execute(request, runner).record
    print(f"{name:14} -> {record.status}: {record.reason}", flush=True)
    return record.model_dump(mode="json") | {"log": Path(name, record.stages[0].log).read_text()}


if __name__ == "__main__":
    doctor_status = 0
    try:
        main(["doctor", "--runner", sys.argv[1]])
    except SystemExit as stop:
        doctor_status = stop.code
    vectors = np.random.default_rng(0).normal(size=(210, 8)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    np.save("base.npy", vectors[10:])
    np.save("queries.npy", vectors[:10])
    chosen = choose_runner(sys.argv[1])
    entries = {}
    if chosen.name == "docker":
        entries["own_dockerfile"] = write_own_entry(Path("entry"), vectors[10:], vectors[:10])
    entries |= {name: write_class(name) for name in ACTIONS}
    runs = {name: judge(chosen, name, entry) for name, entry in entries.items()}
    Path("found.json").write_text(json.dumps({"doctor": doctor_status, "runs": runs}))

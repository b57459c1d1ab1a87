"""The files with which a user calls their streaming class in `nearproof shell`."""

import io
import json
from collections.abc import Mapping

import numpy as np

from nearproof.neighbours.calls import Opened
from nearproof.neighbours.driver.stream_replay import begin, totals_of
from nearproof.neighbours.record import SearchJob
from nearproof.neighbours.stream_rules import StreamingTask
from nearproof.sandbox.guest.channel import Message
from nearproof.spec.submission import Submission

_MOST_ROWS = 100_000
_SCRIPT = '''\
"""Calls your class on the runbook's first rows. This copy is yours to change."""

import time
from pathlib import Path

from nearproof.neighbours.guest.streamer import by_hand

index, xb, ids, xq, k, probe = by_hand(Path(__file__).parent)
index.insert(xb, ids)
index.delete(ids[: len(ids) // 10])
started = time.perf_counter()
distances, found = index.search(xq, k, **probe)
print(f"{probe}: {time.perf_counter() - started:.4f} s")
'''


def shell_files(task: StreamingTask, job: SearchJob, paths: Mapping[str, str]) -> dict[str, bytes]:
    entry, _ = job.submission.load_entry(task.metric, task.scoring.max_probes)
    assert isinstance(entry, Submission)
    request, requests, arrays = job.request, {}, io.BytesIO()
    data = task.load(request.dataset, request.queries, request.truth, progress=job.progress)

    def note_down(message: Message) -> Message:
        requests[message.kind] = message.fields
        return Message("opened", Opened(saves=False, warning=None).model_dump())

    probe = (entry.probes or [{}])[min(request.probes, default=1) - 1]
    begin(note_down, task, job, entry, paths, {**totals_of(data), "probe": probe, "deadline": 0})
    rows = next((step.rows for step in data.runbook.steps if step.rows), range(1))[:_MOST_ROWS]
    xb = data.base.block(rows.start, rows.stop)
    np.savez(arrays, xb=xb, ids=np.array(rows), xq=data.queries)
    files = {"stage.json": json.dumps(requests).encode(), "arrays.npz": arrays.getvalue()}
    return files | {"try.py": _SCRIPT.encode()}

"""The files with which a user calls their class in `nearproof shell`."""

import io
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nearproof.neighbours.calls import Calls, Opened, as_mounted
from nearproof.neighbours.guest.by_hand import FACTS, PACKED
from nearproof.neighbours.guest.packing import pack
from nearproof.neighbours.record import SearchJob
from nearproof.neighbours.rules import NeighbourTask
from nearproof.runs.kind import find_kind
from nearproof.sandbox.guest.channel import Message
from nearproof.spec.submission import Submission

_SCRIPT = '''\
"""Calls your class as a run does. This copy is yours to change."""

import time
from pathlib import Path

from nearproof.neighbours.guest.by_hand import ByHand
from {module} import {guest}


class Stage(ByHand, {guest}):
    pass


if __name__ == "__main__":
    stage = Stage(Path(__file__).parent)
    index = stage.index()
    for probe in stage.probes():
        started = time.perf_counter()
        {call}
        print(f"{{probe}}: {{time.perf_counter() - started:.4f}} s")
'''
_SEARCH_CALL = "distances, ids = index.search(stage.queries, stage.k, *stage.beside, **probe)"
_GRAPH_CALL = """stage.graph(probe)  # index.graph, or else index.search on blocks of stage.xb
        distances, ids = stage.block(range(len(stage.xb)))"""


def shell_files(task: NeighbourTask, job: SearchJob, paths: Mapping[str, str]) -> dict[str, bytes]:
    request, (entry, _) = (
        job.request,
        job.submission.load_entry(task.metric, task.scoring.max_probes),
    )
    assert isinstance(entry, Submission)
    task = task.with_tier(request.tier)
    data = task.load(request.dataset, request.queries, request.truth, progress=job.progress)
    base = replace(data.base, path=Path(paths["dataset"])) if "dataset" in paths else None
    facts: dict[str, object] = {
        "saved": paths["index"] if job.record.built_by else None,
        "settings": entry.settings,
        "probes": entry.probes,
        "chosen": request.probes,
    }

    def note_down(message: Message) -> Message:
        facts["open"] = message.fields
        return Message("opened", Opened(saves=False, warning=None).model_dump())

    code, scratch = Path(paths["submission"]), paths["scratch"]
    files = as_mounted(task.workload.files(data), paths)
    Calls(note_down, task, entry).open(code, scratch, base, job.limits, request.seed, files)
    kind: Any = find_kind(task.kind)  # a NeighbourKind, which imports this module
    arrays, guest = io.BytesIO(), kind.guest
    # Without queries of its own, a task has a sample of rows there, which must stay secret.
    batch = data.batch(None if task.has_queries else slice(0))
    facts["queries"], stored = pack(batch)
    np.save(arrays, stored)
    call = _SEARCH_CALL if task.has_queries else _GRAPH_CALL
    script = _SCRIPT.format(module=guest.__module__, guest=guest.__name__, call=call)
    return {
        "try.py": script.encode(),
        FACTS: json.dumps(facts).encode(),
        PACKED: arrays.getvalue(),
    }

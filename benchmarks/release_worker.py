"""One index of whichever nearproof this Python has. It serves pickled calls on its own streams.

It runs as a script under any release, so it uses nothing but the first release's interface.
"""

import pickle
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from nearproof import Index


def serve() -> None:
    def reply(answer: Any) -> None:
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()

    warnings.simplefilter("ignore")
    place, settings, queries, kept = pickle.load(sys.stdin.buffer)
    base = np.ndarray(buffer=np.memmap(place.pop("path"), mode="r"), **place)
    if kept and Path(kept).exists():
        index, build = Index.load(kept, base), "kept"
    else:
        index, started = Index(base.shape[1], **settings), time.perf_counter()
        index.add(base)
        build = f"{time.perf_counter() - started:.0f} s"
        if kept:
            index.save(kept)
    reply((build, index.effort_for(settings["recall"])))
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        index.threads, effort = pickle.load(sys.stdin.buffer)
        started = time.perf_counter()
        ids = index.search(queries, settings["k"], effort)[1]
        reply((time.perf_counter() - started, ids))


if __name__ == "__main__":
    serve()

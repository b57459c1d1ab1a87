"""An index that has changed many times over against a new one, and the time to add one row."""

import math
import time
import warnings
from collections.abc import Iterator
from importlib import import_module

import faiss
import numpy as np

from benchmarks.streaming.contenders import K
from benchmarks.streaming.recall import recall_of
from benchmarks.suite import say
from nearproof import Index
from nearproof.data import Stream
from nearproof.data.vectors import Array
from nearproof.index import RecallWarning

RECALL = 0.99
_TURNOVER = 10
_BATCHES_PER_SIZE = 25
_TURNS = 7
_TOPIC_DIM, _DIM = 24, 192


def report_drift(stream: Stream, rows: int, threads: list[int]) -> None:
    """A window slides over the stream. A fifth as many rows of its last place are the queries."""
    warnings.simplefilter("ignore", RecallWarning)
    count, rng = rows // 5, np.random.default_rng(0)
    total = (1 + _TURNOVER) * rows + count
    for name, base in [
        (stream.label, stream.base.mapped()[:total]),
        *_turning_topics(total, rows, rng),
    ]:
        say(f"{name}: sliding a window")
        asking = len(base) - 1 - rng.choice(rows + count, count, replace=False)
        queries, ids = np.array(base[asking]), np.setdiff1d(np.arange(len(base)), asking)
        worn, calls_s = Index(base.shape[1], threads=max(threads)), []
        worn.add(base[ids[:rows]], ids[:rows])
        for first in range(rows, len(ids), step := rows // _BATCHES_PER_SIZE):
            some = ids[first : first + step]
            more, started = base[some], time.perf_counter()
            worn.add(more, some)
            between = time.perf_counter()
            worn.remove(ids[first - rows :][: len(some)])
            calls_s += [between - started, time.perf_counter() - between]
        new, started = Index(base.shape[1], threads=max(threads)), time.perf_counter()
        new.add(base[ids[-rows:]], ids[-rows:])
        build_s = time.perf_counter() - started
        print(
            f"{name}: {rows:,} rows, after {len(ids) / rows - 1:.1f} times as many came and went, "
            f"{step:,} a call. That took {sum(calls_s):.1f} s, the longest call "
            f"{max(calls_s):.2f} s, and a new index {build_s:.2f} s."
        )
        _compare(worn, new, queries, base, threads)


def _turning_topics(total: int, rows: int, rng: np.random.Generator) -> Iterator[tuple[str, Array]]:
    """Clusters in a space of few dimensions. Both are others after each 0.7 windows."""
    base = np.empty((total, _DIM), np.float32)
    for part in np.array_split(base, round(total / rows / 0.7)):
        space = rng.standard_normal((_TOPIC_DIM, _DIM), np.float32) / math.sqrt(_TOPIC_DIM)
        centres = rng.standard_normal((200, _TOPIC_DIM), np.float32)
        near = 0.7 * rng.standard_normal((len(part), _TOPIC_DIM), np.float32)
        part[:] = (centres[rng.integers(200, size=len(part))] + near) @ space
        part += 0.15 * rng.standard_normal(part.shape, np.float32)
    yield "synthetic topics", base


def _compare(worn: Index, new: Index, queries: Array, base: Array, threads: list[int]) -> None:
    alive, judged = np.zeros(len(base), np.bool_), queries[:2000]
    alive[new.ids] = True
    kth = faiss.knn(judged, base[alive], K)[0][:, -1]

    def recall(index: Index, effort: float | None) -> float:
        return recall_of(index.search(judged, K, effort)[1], judged, base, kth, alive)

    efforts = []
    for name, index in [("changed", worn), ("new", new)]:
        low, high = 1.0, 4096.0
        while high > 1.01 * low:
            middle = math.sqrt(low * high)
            low, high = (middle, high) if recall(index, middle) < RECALL else (low, middle)
        efforts.append(high)
        print(
            f"  {name}: recall {recall(index, index.effort_for(RECALL)):.4f} at "
            f"effort_for({RECALL}), and {recall(index, None):.4f} at the default effort"
        )
    print(f"  memory: {worn.nbytes / new.nbytes:.2f} times the new index's")
    for count in threads:
        worn.threads = new.threads = count
        times_s = np.empty((_TURNS, 2))
        for turn, side in np.ndindex(times_s.shape):
            started = time.perf_counter()
            (worn, new)[side].search(queries, K, efforts[side])
            times_s[turn, side] = time.perf_counter() - started
        ratio = np.median(times_s[:, 0] / times_s[:, 1])
        print(f"  time at recall {RECALL} on {count} thread(s): {ratio:.2f} times the new index's")


def report_single_rows(stream: Stream, rows: int, threads: list[int]) -> None:
    """The libraries take turns. The mean counts all the upkeep that falls due meanwhile."""
    count, base = rows // 10, stream.base.mapped()
    drawn = np.random.default_rng(0).choice(len(base), rows + count * len(threads), replace=False)
    vectors = base[drawn]
    say("building both indexes")
    ours, theirs = Index(base.shape[1]), import_module("hnswlib").Index("l2", base.shape[1])
    theirs.init_index(len(drawn))
    ours.add(vectors[:rows], drawn[:rows])
    theirs.add_items(vectors[:rows], drawn[:rows], max(threads))
    for part, thread_count in zip(
        np.split(np.arange(rows, len(drawn)), len(threads)), threads, strict=True
    ):
        ours.threads = thread_count
        theirs.set_num_threads(thread_count)
        times_s: list[list[float]] = [[], []]
        for turn in np.array_split(part, 20):
            for add, taken_s in zip((ours.add, theirs.add_items), times_s, strict=True):
                for vector, own_id in zip(vectors[turn], drawn[turn].tolist(), strict=True):
                    started = time.perf_counter()
                    add(vector, own_id)
                    taken_s.append(time.perf_counter() - started)
        (mean, their_mean), micro = np.mean(times_s, axis=1), 1e6
        print(
            f"{count:,} rows, added one by one to {part[0]:,} on {thread_count} thread(s): "
            f"{mean * micro:.0f} us each (median {np.median(times_s[0]) * micro:.0f}, longest "
            f"{max(times_s[0]) * micro:,.0f}), {mean / their_mean:.2f} times hnswlib's "
            f"{their_mean * micro:.0f} us with its default settings"
        )

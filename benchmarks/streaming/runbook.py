"""The time of a whole runbook at one mean recall, for us and for each peer."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from benchmarks.process import isolated
from benchmarks.streaming.contenders import PEERS, Contender, K, Ours
from benchmarks.streaming.recall import recall_of
from benchmarks.suite import say
from nearproof.data import Runbook, Stream, VectorFile
from nearproof.data.vectors import Array
from nearproof.errors import InputError

RECALL = 0.99
_ALLOWED_MISSES = 0.9 * (1 - RECALL)
"""Settings are chosen with room to spare, since the reported queries are others."""
_MOST_CHOOSING, _MOST_JUDGED = 1000, 2000
_SEARCHES_PER_CHOICE = 3
_SEARCHES_WITH_ALL_VARIANTS = 15
_MOST_ATTEMPTS = 5


@dataclass(frozen=True)
class Rules:
    peer_queries: int | None
    """For each search step. If a peer gets fewer than all, its time for all is a projection."""
    behind: float


@dataclass
class Run:
    queries: int
    scale: float
    """All the reported queries, over this run's."""
    change_s: float = 0
    search_s: float = 0
    longest_change_s: float = 0
    recalls: list[float] = field(default_factory=list)
    totals_s: list[float] = field(default_factory=list)
    """After each step, with the searches scaled."""


@dataclass
class _Setting:
    width: float
    variant: int


def report(stream: Stream, peers: list[str], threads: int, rules: Rules) -> None:
    if any(step.operation == "replace" for step in stream.runbook.steps):
        raise InputError(f"{stream.runbook.path} replaces rows, which is not timed here.")
    choosing, reported = _split(np.arange(stream.query_count))
    judged, steps = np.append(choosing, reported[:_MOST_JUDGED]), len(stream.runbook.steps)
    truth = np.square(
        [stream.truth_at(n).distances[judged, K - 1] for n in stream.runbook.searches]
    )
    print(
        f"{stream.label}: {steps} steps, {len(reported):,} queries a search, "
        f"{threads} thread(s). Settings are chosen off the clock, on {len(choosing):,} others."
    )
    runs: dict[str, Run] = {}
    fastest = None
    for name in ["nearproof", *peers]:
        kind: type[Contender] = PEERS.get(name, Ours)
        say(f"running {name}")
        count = len(reported) if kind is Ours else min(rules.peer_queries or 2**31, len(reported))
        rival = runs[fastest].totals_s if fastest else None
        data = stream.base, stream.queries, stream.runbook, truth
        work = partial(_run, kind, *data, count, threads, rival, rules.behind)
        run = runs[name] = isolated(name, work, threads)
        done, recall = len(run.totals_s), float(np.mean(run.recalls))
        text = f"{run.change_s:.1f} s of changes (longest {run.longest_change_s:.2f} s)"
        text += f" + {run.search_s:.1f} s of searches"
        if run.scale > 1:
            text += f" with {count:,} queries each, projected for all to"
        text += f" {'=' * (run.scale == 1)} {run.totals_s[-1]:.1f} s, mean recall {recall:.4f}"
        if rival and done < steps:
            text += f"; stopped at step {done}, where {fastest} had {rival[done - 1]:.1f} s"
        elif kind is not Ours and (not rival or run.totals_s[-1] < rival[-1]):
            fastest = name
        print(
            f"  {name}: {' '.join(text.split())}{'' if recall >= RECALL else ' (under the goal)'}"
        )
    if fastest:
        ratio = runs[fastest].totals_s[-1] / runs["nearproof"].totals_s[-1]
        how = "measured" if runs[fastest].scale == 1 else "with its searches projected"
        print(f"  nearproof is {ratio:.1f} times as fast as {fastest}, the fastest peer ({how}).")


def _split(queries: Array) -> tuple[Array, Array]:
    """Those to choose settings on and those to report, each from all over the file."""
    mixed = np.random.default_rng(0).permutation(queries)
    count = min(_MOST_CHOOSING, len(queries) // 10)
    return mixed[:count], mixed[count:]


def _run(
    kind: type[Contender],
    file: VectorFile,
    all_queries: Array,
    runbook: Runbook,
    truth: Array,
    count: int,
    threads: int,
    rival_s: list[float] | None,
    behind: float,
) -> Run:
    base, (choosing, reported) = file.mapped(), _split(all_queries)
    contender, alive = kind(base, max(runbook.alive), threads), np.zeros(len(base), np.bool_)
    run, queries = Run(count, len(reported) / count), reported[:count]
    settings = [_Setting(kind.first_width, variant) for variant in kind.variants]
    for number, step in enumerate(runbook.steps):
        ids = np.arange(step.ids.start, step.ids.stop)
        if step.operation == "search":
            searches = len(run.recalls)
            kth, judged_kth = np.split(truth[searches], [len(choosing)])
            # The first steps change the index the most.
            if searches % _SEARCHES_PER_CHOICE == 0 or searches < _SEARCHES_PER_CHOICE:
                judge = partial(recall_of, queries=choosing, base=base, kth=kth, alive=alive)
                settings.sort(key=partial(_fitted_s, contender, choosing, judge))
                if searches >= _SEARCHES_WITH_ALL_VARIANTS:
                    del settings[1:]
            started = time.perf_counter()
            found = contender.search(queries, settings[0].width, settings[0].variant)
            run.search_s += time.perf_counter() - started
            some = slice(min(count, len(judged_kth)))
            run.recalls.append(recall_of(found[some], queries[some], base, judged_kth[some], alive))
        else:
            rows = base[ids] if step.operation == "insert" else None
            started = time.perf_counter()
            contender.delete(ids) if rows is None else contender.insert(rows, ids)
            took_s = time.perf_counter() - started
            run.change_s += took_s
            run.longest_change_s = max(run.longest_change_s, took_s)
            alive[ids] = rows is not None
        run.totals_s.append(total_s := run.change_s + run.scale * run.search_s)
        if rival_s and run.recalls:
            is_behind = number >= len(rival_s) // 10 and total_s > behind * rival_s[number]
            if is_behind or total_s > rival_s[-1]:
                break
    return run


def _fitted_s(
    contender: Contender, queries: Array, judge: Callable[[Array], float], setting: _Setting
) -> float:
    """Moves the setting's width to where it has the recall. Returns the time that it took there."""
    for _ in range(_MOST_ATTEMPTS):
        started = time.perf_counter()
        found = contender.search(queries, setting.width, setting.variant)
        took_s = time.perf_counter() - started
        excess = (1 - judge(found)) / _ALLOWED_MISSES
        if not excess and isinstance(contender, Ours):  # a small index ignores the effort
            return took_s
        # Misses fall about as the square of a peer's width, and as ours.
        factor = np.clip(excess, 0.25, 4) ** (1 if isinstance(contender, Ours) else 0.5)
        setting.width = float(np.clip(setting.width * factor, 2, 2000))
        if 0.8 < excess < 1.25 or setting.width in (2, 2000):
            break
    return took_s * math.sqrt(excess) if excess < 2 else math.inf

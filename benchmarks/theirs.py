"""Measures a peer on its cached index, at the best of its settings for each goal."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from threadpoolctl import threadpool_limits

from benchmarks.builds import CachedIndex
from benchmarks.curve import Crossing, Curve, Search, geometric_ladder
from benchmarks.peers import PEERS
from benchmarks.peers.base import Peer
from benchmarks.process import resident_bytes
from benchmarks.results import Entry, Goal
from benchmarks.timing import time_crossing
from benchmarks.workload import Workload
from nearproof.data.vectors import Array

SCOUTING_QUERIES = 2_000
WARM_UP_QUERIES = 100
FIRST_RUNG = 7
CLOSE = 0.85
"""A variant this near the fastest on the scouting queries gets its chance on all of them."""


def measure_peer(
    cached: CachedIndex, goals: Sequence[Goal], thread_counts: Sequence[int]
) -> list[Entry]:
    peer = PEERS[cached.peer](cached.workload)
    threadpool_limits(1)
    idle_bytes = resident_bytes()
    peer.load(str(cached.path))
    peer.use_threads(1)
    sidecar, entries = cached.read_sidecar(), []
    for goal in goals:
        entry = Entry(library=cached.peer, goal=goal, build=sidecar.build)
        known = sidecar.best_variants.get(str(goal))
        variants = peer.variants(goal.k) if known is None else [known]
        if chosen := _choose_variant(peer, goal, variants):
            variant, curve, crossing = chosen
            search_one = _at(peer.search_one, goal.k, variant)
            time_crossing(entry, curve, crossing, search_one, peer.use_threads, thread_counts)
            entry.setting = peer.setting.format(width=curve.ladder[crossing.upper], variant=variant)
            sidecar.best_variants[str(goal)] = variant
        entry.resident_bytes = resident_bytes() - idle_bytes
        entries.append(entry)
    cached.write_sidecar(sidecar)
    return entries


def _choose_variant(
    peer: Peer, goal: Goal, variants: Sequence[int]
) -> tuple[int, Curve, Crossing] | None:
    """The fastest variant that reaches the goal on all the queries."""
    finalists: list[tuple[int, Curve, Crossing]] = []
    scouted = _scout(peer, goal, variants)
    for scouted_qps, variant, rung in scouted:
        if finalists and scouted_qps < CLOSE * scouted[0][0]:
            break
        curve = _curve(peer, peer.workload, goal.k, variant)
        if crossing := curve.cross(goal.recall, rung):
            finalists.append((variant, curve, crossing))
    return max(finalists, key=lambda found: found[1].first_qps(found[2]), default=None)


def _scout(peer: Peer, goal: Goal, variants: Sequence[int]) -> list[tuple[float, int, int]]:
    """(qps, variant, rung) of the variants that reach the goal on a few queries, fastest first."""
    whole, head = peer.workload, slice(SCOUTING_QUERIES)
    sample = replace(whole, queries=whole.queries[head], truth=whole.truth[head])
    found: list[tuple[float, int, int]] = []
    rung = FIRST_RUNG
    # The most generous variant is the surest to reach the goal, and its speed cuts the rest short.
    for variant in reversed(variants):
        curve = _curve(peer, sample, goal.k, variant)
        slowest_qps = CLOSE * max(found)[0] if found else 0
        peer.search(sample.queries[:WARM_UP_QUERIES], goal.k, 1, variant)
        if crossing := curve.cross(goal.recall, rung, slowest_qps):
            rung = crossing.upper
            found.append((curve.first_qps(crossing), variant, rung))
    return sorted(found, reverse=True)


def _curve(peer: Peer, workload: Workload, k: int, variant: int) -> Curve:
    widths = sorted({round(width) for width in geometric_ladder(1, peer.max_width)})
    return Curve(
        _at(peer.search, k, variant), widths, workload.queries, partial(workload.recall, k=k)
    )


def _at(search: Callable[[Array, int, int, int], Array], k: int, variant: int) -> Search:
    return lambda queries, width: search(queries, k, int(width), variant)

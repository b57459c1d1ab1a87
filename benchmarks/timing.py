"""The timings at one goal. Our index and every peer go through this same code."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import product

from threadpoolctl import threadpool_limits

from benchmarks.curve import ENOUGH_S, REPEATS, Crossing, Curve, Point, Search, best_time_s
from benchmarks.results import Entry

SINGLE_QUERIES = 1_000


def time_crossing(
    entry: Entry,
    curve: Curve,
    crossing: Crossing,
    search_one: Search,
    use_threads: Callable[[int], None],
    thread_counts: Sequence[int],
) -> None:
    """Fills in the entry's speeds. Starts and ends on one thread."""
    times_s: dict[tuple[int, int], list[float]] = defaultdict(list)
    count = len(curve.queries)
    for rung in crossing.weights:
        times_s[1, rung].append(count / curve.point(rung).qps)
    # In turns, so that a spell of a busy host does not fall on one thread count alone.
    for _, threads in product(range(REPEATS), thread_counts):
        use_threads(threads)
        with threadpool_limits(threads):
            for rung in crossing.weights:
                if sum(times_s[threads, rung]) < ENOUGH_S:
                    times_s[threads, rung].append(curve.time_s(rung))
    for threads in thread_counts:
        qps = {rung: count / min(times_s[threads, rung][-REPEATS:]) for rung in crossing.weights}
        entry.qps[threads] = crossing.interpolate(qps.__getitem__)
        if threads == thread_counts[0]:
            entry.points = [Point(curve.point(rung).recall, qps[rung]) for rung in qps]
    use_threads(1)

    singles = curve.queries[:SINGLE_QUERIES, None]

    def single_query_s(rung: int) -> float:
        setting = curve.ladder[rung]
        return best_time_s(lambda: [search_one(query, setting) for query in singles]) / len(singles)

    entry.single_query_s = crossing.interpolate(single_query_s)
    if len(crossing.weights) == 1:
        entry.overshoot = curve.point(crossing.upper).recall

"""The timings at one goal. Our index and every peer go through this same code."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

from threadpoolctl import threadpool_limits

from benchmarks.clock import now_s
from benchmarks.curve import Crossing, Curve, Point, Search
from benchmarks.results import Entry

SINGLE_QUERIES = 1_000
LAPS = 6
LAPS_OF_SINGLE_QUERIES = 3
LAP_S = 0.5
MOST_RUNS_IN_A_LAP = 200
ENOUGH_S = 5.0


@dataclass
class Stopwatch:
    """Keeps the best lap, which is the mean of the runs in about `LAP_S`.

    The best single run would flatter a quick search: it fits into a shared host's quiet moments.
    """

    best_s: float = math.inf
    spent_s: float = 0

    def lap(self, run: Callable[[], object]) -> None:
        """Does nothing once the laps have had `ENOUGH_S`."""
        if self.spent_s >= ENOUGH_S:
            return
        started, runs, lap_s = now_s(), 0, 0.0
        while lap_s < LAP_S and runs < MOST_RUNS_IN_A_LAP:
            run()
            runs, lap_s = runs + 1, now_s() - started
        self.spent_s += lap_s
        self.best_s = min(self.best_s, lap_s / runs)


def time_crossing(
    entry: Entry,
    curve: Curve,
    crossing: Crossing,
    search_one: Search,
    use_threads: Callable[[int], None],
    thread_counts: Sequence[int],
) -> None:
    """Fills in the entry's speeds. Starts and ends on one thread."""
    watches: dict[tuple[int, int], Stopwatch] = defaultdict(Stopwatch)
    # In turns, so that a spell of a busy host does not fall on one thread count alone.
    for _, threads in product(range(LAPS), thread_counts):
        use_threads(threads)
        with threadpool_limits(threads):
            for rung in crossing.weights:
                watches[threads, rung].lap(partial(curve.search, curve.queries, curve.ladder[rung]))
    for threads in thread_counts:
        qps = {r: len(curve.queries) / watches[threads, r].best_s for r in crossing.weights}
        entry.qps[threads] = crossing.interpolate(qps.__getitem__)
        if threads == thread_counts[0]:
            entry.points = [Point(curve.point(rung).recall, qps[rung]) for rung in qps]
    use_threads(1)

    singles = curve.queries[:SINGLE_QUERIES, None]

    def single_query_s(rung: int) -> float:
        setting, watch = curve.ladder[rung], Stopwatch()
        for _ in range(LAPS_OF_SINGLE_QUERIES):
            watch.lap(lambda: [search_one(query, setting) for query in singles])
        return watch.best_s / len(singles)

    entry.single_query_s = crossing.interpolate(single_query_s)
    if len(crossing.weights) == 1:
        entry.overshoot = curve.point(crossing.upper).recall

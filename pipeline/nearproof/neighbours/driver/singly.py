"""Times queries one at a time, for information. A failure here does not change the verdict."""

import numpy as np

from nearproof.data import Dataset
from nearproof.neighbours.driver import exchange
from nearproof.neighbours.record import Latencies, SearchJob, SearchProbe
from nearproof.neighbours.timing.stopwatch import Stopwatch
from nearproof.sandbox.outcome import Failure
from nearproof.sandbox.session import Stage

MOST_QUERIES = 1000
_LEAST_S, _MOST_S = 0.5, 30
"""Between these, the queries get as long as their whole batch took."""
_PATIENCE_S = 10
_PERCENTILES = (50, 75, 90, 95, 99)
_EXCUSED = ("crashed", "timeout", "invalid_output", "out_of_memory")


class Untimed(Exception):
    """A single query has ended the stage, whose work was done."""


def time_singly(
    stage: Stage, job: SearchJob, data: Dataset, probe: SearchProbe, least: int
) -> None:
    """The first query only warms up, because a batch of one may take other code."""
    job.progress("Timing single queries", 0, None)
    shuffled = np.random.default_rng(job.request.seed).permutation(len(data.queries))
    numbers = [shuffled[-1], *shuffled[: max(least, MOST_QUERIES)]]
    budget_s, times_s = min(max(probe.seconds, _LEAST_S), _MOST_S), list[tuple[float, float]]()
    stopwatch = Stopwatch(stage)
    try:
        for number in numbers:
            stage.restart_clock(_PATIENCE_S + 2 * probe.seconds, "single query")
            batch = data.batch(slice(number, number + 1))
            times_s.append(exchange.search_singly(stage, batch, probe.params))
            if len(times_s) > max(least, 1) and stopwatch.seconds > budget_s:
                break
    except Failure as failure:
        if failure.status not in _EXCUSED:
            raise
        job.note(f"Single queries could not be timed. {failure}")
        raise Untimed from None
    finally:
        job.total_time.rewind()
    host_ms, claimed_ms = 1000 * np.array(times_s[1:]).T
    # A percentile needs a query beyond it.
    known = [*(p for p in _PERCENTILES if len(host_ms) * (100 - p) >= 100), 100]
    job.record.single_query_ms = float(claimed_ms.mean())
    job.record.latencies = Latencies(
        probe=probe.number,
        queries=len(host_ms),
        disturbed=stopwatch.stop().is_disturbed,
        percentiles=known,
        host_ms=np.percentile(host_ms, known).tolist(),
        claimed_ms=np.percentile(claimed_ms, known).tolist(),
    )

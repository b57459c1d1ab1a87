import numpy as np
import pytest

from benchmarks import timing
from benchmarks.curve import Curve
from benchmarks.results import Entry, Goal
from benchmarks.timing import Stopwatch, time_crossing


@pytest.fixture
def spent(monkeypatch):
    """The clock moves only by the seconds that are appended to this."""
    seconds = []
    monkeypatch.setattr(timing, "now_s", lambda: sum(seconds))
    return seconds


@pytest.mark.parametrize(
    ("runs_s", "best_s"),
    [
        ([1, 0.5, 0.75], 0.5),
        ([0.01, 0.59, 0.4, 0.4, 0.8], 0.3),
        ([3, 2.5], 2.5),
        ([0.001] * 600, 0.001),
    ],
    ids=["the-best", "a-lucky-run-is-averaged", "slow-runs-stop-early", "tiny-runs-stop-early"],
)
def test_three_laps(spent, runs_s, best_s):
    watch, runs = Stopwatch(), iter(runs_s)
    for _ in range(3):
        watch.lap(lambda: spent.append(next(runs)))
    assert watch.best_s == pytest.approx(best_s)
    assert spent == runs_s


def test_a_busy_spell_spoils_no_thread_count(spent):
    threads = [1]

    def search(queries, setting):
        slowness = 5 if sum(spent) < 8 else 1
        spent.append(slowness * setting * len(queries) / 1000 / threads[-1])
        return setting

    curve = Curve(search, [1, 4], np.zeros((20, 2)), lambda setting: setting / 5)
    entry = Entry(library="any", goal=Goal(1, 0.5))
    time_crossing(entry, curve, curve.cross(0.5, 0), search, threads.append, [1, 2])
    assert entry.qps == pytest.approx({1: 500, 2: 1000})
    assert entry.single_query_s == pytest.approx(0.002)

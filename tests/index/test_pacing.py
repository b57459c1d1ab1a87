"""The streaming entry's use of its time, on a clock that only simulated work moves."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from nearproof.entries.pacing import Pace

HOUR, QUERIES = 3600, 10_000
RUNBOOKS = {
    "waves": ([90_000] * 64 + [-80_000] * 64) * 5,
    "three steps": [5_000_000, -2_500_000, 2_500_000],
    "one step": [5_000_000],
    "late flood": [10_000] * 50 + [9_000_000],
}


def play(changes, pair_s, row_s, seed, seconds=HOUR):
    """Each change is followed by a search. Returns the time spent, and the efforts of each."""
    random, now, alive = np.random.default_rng(seed), [0.0], np.cumsum(changes)
    stream = SimpleNamespace(
        inserted=sum(rows for rows in changes if rows > 0),
        deleted=-sum(rows for rows in changes if rows < 0),
        searches=len(changes),
        searched_rows=int(alive.sum()),
        seconds=seconds,
        seconds_left=lambda: max(seconds - now[0], 0),
    )
    pace, efforts = Pace(stream, 100, 8), []
    now[0] += 3  # the first training
    for change, rows in zip(changes, alive.tolist(), strict=True):
        now[0] += abs(change) * row_s * random.lognormal(0, 0.15)
        pace.changed(abs(change))
        asked = []
        for part, effort in pace.parts(QUERIES, rows):
            scanned = rows if math.isinf(effort) else min(3 * effort * rows**0.35, 2 * rows)
            now[0] += (part.stop - part.start) * scanned * pair_s * random.lognormal(0, 0.3)
            assert part.start == len(asked)
            asked += [effort] * (part.stop - part.start)
        assert len(asked) == QUERIES
        efforts.append(asked)
    return now[0], np.array(efforts)


@pytest.mark.parametrize("runbook", RUNBOOKS)
@pytest.mark.parametrize("pair_s", [1e-10, 1e-9, 1e-8, 2e-7])
@pytest.mark.parametrize("row_s", [1e-6, 2e-5])
def test_it_spends_its_hour_unless_it_is_exact_and_never_more(runbook, pair_s, row_s):
    spent_s, efforts = play(RUNBOOKS[runbook], pair_s, row_s, seed=0)
    assert spent_s < HOUR
    assert spent_s > 0.8 * HOUR or np.isinf(efforts).mean() > 0.9


def test_the_first_searches_are_not_starved_by_the_first_training():
    efforts = np.median(play(RUNBOOKS["waves"], 1e-9, 5e-6, seed=0)[1], axis=1)
    assert efforts[2:10].min() > np.median(efforts) / 50


def test_without_time_it_still_answers_at_the_least_effort():
    assert (play([1000, 1000], 1e-9, 1e-6, seed=0, seconds=0)[1][-1] == 1).all()


def test_changes_that_take_most_of_the_hour_leave_no_search_at_the_least_effort():
    spent_s, efforts = play(RUNBOOKS["waves"], 1e-9, 5.5e-5, seed=0)
    assert spent_s < HOUR
    assert efforts.min() > 5

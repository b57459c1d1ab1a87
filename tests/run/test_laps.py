"""The winner is chosen, and ranked, by the median of repeated timings."""

import h5py
import numpy as np
import pytest

from nearproof.neighbours.laps import Lap, Pace
from nearproof.report.standings import share_ranks


def quiet(*times):
    return [Lap(seconds, seconds) for seconds in times]


def test_a_lucky_probe_does_not_win_and_its_file_keeps_its_one_timing(run, submit):
    lucky = """
    def probes(self): return [{"usual_s": 0.15}, {"usual_s": 0.15 * 0.8}]
    def search(self, xq, k, usual_s):
        if isinstance(xq.base, __import__("mmap").mmap):
            print(usual_s, hash(xq[np.argsort(xq[:, 0])].tobytes()))
            is_first, SEEN[usual_s] = usual_s not in SEEN, True
            time.sleep(usual_s * (1.4 if is_first and usual_s < 0.15 else 1))
        return super().search(xq, k)
    """
    result = run(submit(lucky, saves=True, after="SEEN = {}"), "laion-task1", {"cpus": 1})
    one, other = result.probes
    assert (result.status, result.winner) == ("ok", 2)
    low, high = other["querytime_interval"]
    assert low < other["median_querytime"] < min(high, one["median_querytime"])
    assert f"{other['median_querytime']:.4g} s, the median over" in result.reason
    with h5py.File(result.out / other["file"]) as file:
        assert file.attrs["querytime"] == other["querytime"]

    searches = [line.split() for line in (result.out / "logs/search.log").read_text().splitlines()]
    laps = searches[-len(one["lap_querytimes"]) - len(other["lap_querytimes"]) :]
    assert len({batch for *_, batch in laps}) == len(laps) >= 6
    assert {laps[0][0], laps[1][0]} == {laps[2][0], laps[3][0]} == {"0.15", "0.12"}


def test_quick_guesses_in_the_laps_gain_nothing(run, submit, data):
    guessing = """
    def search(self, xq, k):
        if (xq[:, None] == QUERIES).all(axis=2).any():
            time.sleep(0.1)
            return super().search(xq, k)
        return super().search(xq[::-1], k)
    """
    path = submit(guessing, saves=True, after="QUERIES = np.load('../../queries.npy')")
    np.save(path.parents[1] / "queries.npy", data.queries)
    [probe] = run(path, "laion-task1").probes
    assert probe["median_querytime"] > probe["querytime"] >= 0.1


def test_the_interval_holds_the_true_median_nine_times_in_ten():
    random = np.random.default_rng(0)
    paces = [Pace.of(quiet(*random.lognormal(0, 0.5, n))) for n in random.integers(5, 26, 1000)]
    assert 0.9 <= np.mean([pace.low_s <= 1 <= pace.high_s for pace in paces]) < 0.98


def test_disturbed_laps_are_left_out_or_widen_the_interval():
    slowed = [Lap(5, 0.8)] * 4
    assert Pace.of(slowed + quiet(1, 1, 1)) == Pace(1, 1 / 1.06, 1.06, False)
    assert Pace.of(slowed + quiet(1)) == Pace(5, 0.8, 5 * 1.06, True)


@pytest.mark.parametrize(
    ("intervals", "ranks"),
    [
        ([(9, 11), (8, 10), (5, 6)], [1, 1, 3]),
        ([(9, 11), (7, 9.5), (6, 8), (5, 7)], [1, 1, 3, 3]),
        ([(9, 11), (7, 8), (2, 10)], [1, 3, 1]),
        ([(5, 5), (5, 5), (4, 4)], [1, 1, 3]),
    ],
)
def test_intervals_that_overlap_the_leaders_share_its_rank(intervals, ranks):
    assert share_ranks(intervals) == ranks

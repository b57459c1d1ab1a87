"""The statistics of `nearproof compare`, on simulated timings."""

import numpy as np
import pytest

from nearproof.tools.compare.estimate import Timed, around, common_recall, estimate, ladder
from nearproof.tools.compare.rounds import LEAST_ROUNDS

TRIES = 200


def timed(*points):
    return [Timed(number=n, recall=r, seconds=[s]) for n, (r, s) in enumerate(points, 1)]


def cost(recall):
    return 0.01 / (1.001 - recall) ** 0.7


def simulate(random, gain, rounds=8, luck=0.015, repeats=12, recalls=((0.78, 0.81),) * 2):
    """The machine's speed jumps by tens of percent in spells, a container has its luck, and a
    timing has its noise and now and then a hiccup."""
    played, speed = [], 1
    for number in range(rounds):
        lucks = np.exp(random.normal(0, luck, 2)) * (1 + gain, 1)
        sides = [[Timed(number=1, recall=r, seconds=[]) for r in each] for each in recalls]
        for _ in range(1 + repeats):
            for place in (0, 1):
                for side in (0, 1)[:: (-1) ** number]:
                    speed = random.uniform(0.6, 1) if random.random() < 0.02 else speed
                    noise = np.exp(random.normal(0, 0.03)) * (1 + (random.random() < 0.05))
                    probe = sides[side][place]
                    probe.seconds.append(cost(probe.recall) * lucks[side] * noise / speed)
        played.append(tuple(sides))
    return played


def ratios(gain, **more):
    random = np.random.default_rng(0)
    return [estimate(simulate(random, gain, **more), 0.8).ratio for _ in range(TRIES)]


def test_a_gain_of_5_percent_is_found_and_lies_in_its_interval():
    found = ratios(0.05)
    assert sum(ratio.faster == "B" for ratio in found) >= 0.9 * TRIES
    assert sum(ratio.low < 1.05 < ratio.high for ratio in found) >= 0.92 * TRIES


@pytest.mark.parametrize(("luck", "repeats"), [(0.015, 4), (0.1, 4), (0.03, 0)])
def test_luck_is_seldom_taken_for_a_difference(luck, repeats):
    found = ratios(0, rounds=6, luck=luck, repeats=repeats)
    assert sum(ratio.faster is not None for ratio in found) <= 0.07 * TRIES
    assert sum(ratio.low < 1 < ratio.high for ratio in found) >= 0.92 * TRIES


def test_what_starting_first_costs_does_not_widen_the_interval():
    rounds = simulate(np.random.default_rng(0), 0.05)
    before = estimate(rounds, 0.8).ratio
    for number, sides in enumerate(rounds):
        for probe in sides[number % 2]:
            probe.seconds = [1.2 * seconds for seconds in probe.seconds]
    assert estimate(rounds, 0.8).ratio.model_dump() == pytest.approx(before.model_dump())


def until_narrow(random, gain):
    """On a shared machine, where eight rounds tell nothing."""
    played = []
    while len(played) < LEAST_ROUNDS or not (ratio := estimate(played, 0.8).ratio).is_narrow:
        played += simulate(random, gain, rounds=4, luck=0.04, repeats=3)
    return ratio.faster, len(played)


def test_stopping_at_a_narrow_interval_finds_gains_and_invents_none():
    random = np.random.default_rng(0)
    none, small, large = ([until_narrow(random, g) for _ in range(20)] for g in (0, 0.05, 1))
    assert sum(faster is not None for faster, _ in none) <= 2
    assert sum(faster == "B" for faster, _ in small) >= 18
    assert set(large) == {("B", 8)}


def test_sides_with_different_probes_are_compared_at_the_same_recall():
    a = timed((0.7, cost(0.7)), (0.81, cost(0.81)))
    b = timed((0.79, cost(0.79) / 2), (0.95, cost(0.95) / 2))
    found = estimate([(a, b)] * 6, 0.8)
    assert found.ratio.value == pytest.approx(2) and found.recalls == pytest.approx((0.8, 0.8))
    assert found.seconds == pytest.approx((cost(0.8), cost(0.8) / 2))


@pytest.mark.parametrize(("cached", "share"), [([1], 0.6), ([1], 0.01), ([0, 1], 0.01)])
def test_a_cache_of_answers_is_no_gain(cached, share):
    rounds = simulate(np.random.default_rng(0), -0.2, rounds=12)
    for probe in (probe for sides in rounds for side in cached for probe in sides[side]):
        probe.seconds[1:] = [share * seconds for seconds in probe.seconds[1:]]
    found = estimate(rounds, 0.8)
    assert found.repeats_refused and found.ratio.low < 0.8 < found.ratio.high < 1


def test_a_ladder_drops_only_what_is_clearly_beaten():
    probes = timed((0.9, 2.0), (0.7, 1.02), (0.8, 1.0), (0.85, 3.0), (0.9, 2.01))
    assert [probe.number for probe in ladder(probes)] == [2, 3, 1]
    chosen = [[p.number for p in around(ladder(probes), r)] for r in (0.5, 0.8, 0.85, 0.95)]
    assert chosen == [[2], [3], [3, 1], [1]]


@pytest.mark.parametrize(
    ("a", "b", "aim", "reached"),
    [
        ((0.7, 0.9), (0.75, 0.85), 0.8, (0.8, 0.8)),
        ((0.7, 0.9), (0.85, 0.95), 0.85, (0.85, 0.85)),
        ((0.5, 0.6), (0.4, 0.95), 0.6, (0.6, 0.6)),
        ((0.82,), (0.9,), 0.82, (0.82, 0.9)),
    ],
)
def test_no_time_is_extrapolated(a, b, aim, reached):
    sides = tuple(timed(*((recall, cost(recall)) for recall in each)) for each in (a, b))
    assert common_recall(sides, 0.8) == aim
    found = estimate([sides] * 4, aim)
    assert found.recalls == pytest.approx(reached)
    assert found.ratio.value == pytest.approx(cost(reached[0]) / cost(reached[1]))

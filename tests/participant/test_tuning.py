import json
import math

import numpy as np
import pytest
from scipy.stats import betabinom

from nearproof.neighbours.tuning.explore import find_probes
from nearproof.neighbours.tuning.goal import Goal, Trial
from nearproof.neighbours.tuning.margin import assured_recall
from nearproof.neighbours.tuning.space import axes_of
from nearproof.spec.submission import Range

POPULATIONS = {
    "k = 1": lambda random, n: random.random(n) < 0.8,
    "k = 1, near 1": lambda random, n: random.random(n) < 0.995,
    "k = 30, hard and easy": lambda random, n: random.binomial(30, random.beta(2, 1, n)) / 30,
    "k = 30, rare failures": lambda random, n: (random.random(n) > 0.004) * 29 / 30,
}


@pytest.mark.parametrize("draw", POPULATIONS.values(), ids=POPULATIONS)
@pytest.mark.parametrize(("public", "private"), [(300, 2000), (1000, 200)])
def test_a_private_set_falls_under_the_assured_recall_once_in_a_hundred(draw, public, private):
    random, rounds = np.random.default_rng(0), 2000
    misses = sum(
        draw(random, private).mean() < assured_recall(draw(random, public) * 1.0, private)
        for _ in range(rounds)
    )
    assert misses / rounds < 0.015


@pytest.mark.parametrize("hits", [2000, 4000, 4975, 5000])
def test_for_one_neighbour_the_margin_is_the_exact_binomial_one(hits):
    exact = betabinom.ppf(0.01, 10_000, hits, 5000 - hits + 1) / 10_000
    found = assured_recall((np.arange(5000) < hits) * 1.0, 10_000)
    assert found == pytest.approx(exact, abs=1.5e-4)


def test_nothing_is_assured_by_queries_that_all_fail():
    assert assured_recall(np.zeros(50), 1000) == 0


def test_the_tuned_probe_holds_the_gate_on_private_sets_and_wastes_little():
    """A query is found once the effort exceeds its difficulty, so the gate lies at 100 ln 5."""
    random, axes = np.random.default_rng(1), axes_of({"effort": Range(min=1.0, max=5000.0)})

    def half(difficulties):
        def measure(params):
            found = (difficulties < params["effort"]) * 1.0
            return Trial(params, found.mean(), assured_recall(found, 2000), params["effort"])

        return measure

    misses, efforts = 0, []
    for _ in range(400):
        first, second, private = (random.exponential(100, n) for n in (1000, 1000, 2000))
        tuning = find_probes(axes, Goal(0.8), half(first), half(second))
        assert tuning.is_confirmed
        efforts.append(tuning.probes[0].params["effort"])
        misses += (private < efforts[-1]).mean() < 0.8
    assert misses <= 8
    assert np.mean(efforts) < 1.2 * 100 * math.log(5)


def tuned(parameters, model, goal=Goal(0.8)):  # noqa: B008
    """`model` gives (recall, latency). The margin is a fixed 0.01."""
    asked = []

    def measure(params):
        recall, latency_ms = model(**params)
        return Trial(params, recall, recall - 0.01, latency_ms)

    def searching(params):
        asked.append(json.dumps(params))
        return measure(params)

    tuning = find_probes(axes_of(parameters), goal, searching, measure)
    assert len(asked) == len(set(asked)) < 250
    assert len(tuning.probes) <= 30
    return tuning


def test_several_parameters_come_near_the_optimum_of_the_whole_grid():
    def model(lists, shortlist, code):
        bits = {"coarse": 20, "fine": 3, "slow": 1}[code]
        recall = (1 - math.exp(-lists / 12)) * (1 - math.exp(-shortlist / bits))
        return recall, lists * {"coarse": 1, "fine": 1.2, "slow": 4}[code] + shortlist

    codes = ["slow", "coarse", "fine"]
    grid = (model(a, b, c) for a in range(1, 100) for b in range(1, 100) for c in codes)
    optimum_ms = min(latency_ms for recall, latency_ms in grid if recall >= 0.81)
    parameters = {"lists": Range(min=1, max=500), "shortlist": Range(min=1, max=2000)}
    first = tuned(parameters | {"code": codes}, model).probes[0]
    assert first.recall >= 0.81
    assert first.params["code"] == "fine"
    assert first.latency_ms < 1.1 * optimum_ms


def test_a_float_whose_lower_values_find_more_is_tuned_downwards():
    tuning = tuned({"prune": Range(min=0, max=1.0)}, lambda prune: (1 - prune, 2 - prune))
    assert 0.175 < tuning.probes[0].params["prune"] <= 0.19
    assert max(probe.recall for probe in tuning.probes) > 0.95


def test_choices_alone_give_the_fastest_that_holds_and_no_dominated_one():
    modes = {"a": (0.5, 1), "b": (0.99, 9), "c": (0.85, 3), "d": (0.7, 5), "e": (0.805, 2)}
    tuning = tuned({"mode": list(modes)}, lambda mode: modes[mode])
    assert [probe.params["mode"] for probe in tuning.probes] == ["c", "b", "e", "a"]


def test_a_gate_out_of_reach_is_not_confirmed():
    tuning = tuned({"ef": Range(min=1, max=70)}, lambda ef: (ef / 100, ef))
    assert (tuning.is_confirmed, tuning.probes[0].params) == (False, {"ef": 70})


def test_a_latency_gate_is_spent_on_recall_and_the_far_end_is_never_tried():
    def model(ef):
        assert ef < 3000
        return 1 - 1 / ef, ef / 100

    first = tuned({"ef": Range(min=1, max=100_000)}, model, Goal(0.99, 4)).probes[0]
    assert 380 < first.params["ef"] <= 400


def test_under_a_latency_gate_the_search_ends_once_every_neighbour_is_found():
    calls = []

    def model(lists, shortlist):
        calls.append(lists)
        return min(1, lists / 60, shortlist / 60), 1

    parameters = {"lists": Range(min=1, max=1000), "shortlist": Range(min=1, max=1000)}
    tuning = tuned(parameters, model, Goal(0.99, 4))
    assert tuning.probes[0].recall == 1
    assert len(calls) - len(tuning.probes) < 15


@pytest.mark.parametrize(("low", "high"), [(0, 7), (5, 5), (-3, 3), (0.5, 0.5), (1e-6, 0.123456)])
def test_a_range_keeps_to_its_ends_and_its_type(low, high):
    values = axes_of({"x": Range(min=low, max=high)})[0].values
    assert values == sorted(values)
    assert (values[0], values[-1]) == pytest.approx((low, high), rel=0.01)
    assert all(low <= value <= high and type(value) is type(low) for value in values)

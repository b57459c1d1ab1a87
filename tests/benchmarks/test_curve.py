import numpy as np
import pytest

from benchmarks.curve import Curve

LADDER = list(range(1, 41))


def curve_of(recall_at):
    return Curve(lambda _, setting: setting, LADDER, np.zeros((10, 2)), recall_at)


@pytest.mark.parametrize("start", [0, 7, 24, 25, 39])
def test_a_target_is_bracketed_by_neighbouring_rungs_from_any_start(start):
    curve = curve_of(lambda setting: setting / 40)
    assert curve.cross(25.25 / 40, start).weights == pytest.approx({24: 0.75, 25: 0.25})
    assert len(curve.points) <= 12


def test_speed_is_interpolated_in_its_logarithm():
    crossing = curve_of(lambda setting: setting / 40).cross(10.5 / 40, 0)
    assert crossing.interpolate({9: 400, 10: 100}.get) == pytest.approx(200)


def test_a_target_under_the_leanest_setting_gets_that_setting():
    assert curve_of(lambda setting: 0.6 + setting / 100).cross(0.4, 20).weights == {0: 1}


def test_a_curve_that_levels_off_is_given_up_early():
    curve = curve_of(lambda setting: min(setting / 10, 0.7))
    assert curve.cross(0.8, 0) is None
    assert max(curve.points) < 20


def test_a_curve_that_is_already_too_slow_is_given_up():
    assert curve_of(lambda setting: setting / 40).cross(0.9, 0, slowest_qps=float("inf")) is None

"""The limit on all stages together, by a clock that the test sets."""

from types import SimpleNamespace

import pytest

from nearproof.runs import total_time
from nearproof.sandbox.outcome import Failure


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(total_time, "time", clock)
    return clock


def an_hour(stages, out):
    total = total_time.TotalTime(SimpleNamespace(stages=stages), out)
    total.allowed_s = 3600
    return total


def test_a_kept_build_counts_and_the_wait_for_the_first_stage_does_not(clock, tmp_path):
    total = an_hour([SimpleNamespace(wall_s=3000, lost_s=None)], tmp_path)
    clock.now += 500
    assert total.cut(3600) == 600
    clock.now += 200
    assert (total.cut(3600), total.cut(60)) == (400, 60)


def test_lost_time_is_given_back_but_earns_no_pass(clock, tmp_path):
    total = an_hour(stages := [], tmp_path)
    total.cut(3600)
    stages.append(SimpleNamespace(wall_s=3700, lost_s=300))
    clock.now += 3700
    assert total.cut(3600) == 200
    with pytest.raises(Failure, match="busy machine") as raised:
        total.check()
    assert raised.value.machine_fault

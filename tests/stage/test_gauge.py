"""The engine's measuring slows a stage, so it is asked only where the answer may matter."""

from itertools import count
from types import SimpleNamespace

import pytest

from nearproof.sandbox import gauge
from nearproof.sandbox.runner import OwnStage


@pytest.fixture
def asked_at(monkeypatch):
    """The seconds of a stage at which the engine is asked, with a limit of 100 bytes."""

    def play(free_at, seconds, stored=0):
        now, asked, ticks = [0], [], count(1)

        def wait(_):
            now[0] = next(ticks)
            return now[0] > seconds

        def usage(_):
            return SimpleNamespace(free=free_at(now[0]))

        monkeypatch.setattr(gauge, "time", SimpleNamespace(monotonic=lambda: now[0]))
        monkeypatch.setattr(gauge, "shutil", SimpleNamespace(disk_usage=usage))
        own = OwnStage("0:0", lambda: asked.append(now[0]) or {"layer": stored}, "/")
        watching = gauge.Gauge(own, 100)
        watching._ended = SimpleNamespace(wait=wait)
        watching._repeat()
        return asked

    return play


def test_a_stage_that_stores_little_is_measured_once_a_minute(asked_at):
    assert asked_at(lambda now: 1000 - min(now, 50), 130) == [60, 120]


def test_it_is_measured_as_soon_as_the_room_that_it_has_left_may_be_gone(asked_at):
    assert asked_at(lambda now: 1000 - 30 * now, 8, stored=50) == [4, 6, 8]


def test_what_other_programs_delete_hides_nothing(asked_at):
    assert asked_at([1000, 940, 5000, 4940].__getitem__, 3) == [3]


def test_a_disk_that_cannot_be_seen_is_always_measured(asked_at):
    def closed(_):
        raise PermissionError

    assert asked_at(closed, 3) == [1, 2, 3]

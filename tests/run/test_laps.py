"""Which probe wins and which time ranks it. The entry and the machine are scripted."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from nearproof.neighbours.record import SearchProbe, SearchRecord
from nearproof.neighbours.timing import laps, stopwatch
from nearproof.neighbours.timing.verdict import conclude_on_commands
from nearproof.report.standings import share_ranks
from nearproof.runs.kind import load_task
from nearproof.sandbox.outcome import Failure

BUSY = "busy"


@pytest.fixture(autouse=True)
def all_laps(monkeypatch):
    monkeypatch.setattr(laps, "LAPS", 5)


class Script:
    """Answers with (seconds, recall) or (seconds, recall, BUSY), in turn. The last one repeats."""

    def __init__(self, answers):
        self.start_s = 0
        self.answers, self.stage, self.files = {n: list(a) for n, a in answers}, Mock(), {}

    def attempt(self, number, params, *, writes):
        left = self.answers[number]
        seconds, recall, *busy = left.pop(0) if left[1:] else left[0]
        figures = {"recall": recall, "recall_interval": (recall, recall), "missing": 0}
        times = {"querytime": seconds, "latency_ms": seconds, "lost_s": seconds / 2 * len(busy)}
        if writes:
            self.files[number] = seconds
        probe = SearchProbe(number=number, file="", params=params, **figures, **times)
        return laps.Attempt(probe, bool(busy))


def race(swept, alone, task="laion-task1", tier=None, recheck=True):
    """`swept` has each probe's answers in the stage that they share, and `alone` those in laps."""
    record = SearchRecord.model_construct(probes=[])
    job = Mock(record=record, request=SimpleNamespace(recheck=recheck), runner=Mock(start_s=1))
    shared, new, stages = Script(enumerate(swept, 1)), Script(alone.items()), []
    new.files = shared.files

    @contextmanager
    def restart(name):
        stages.append(name)
        yield new

    running = laps.Race(load_task(task).with_tier(tier), job, restart)
    for number in shared.answers:
        running.sweep(shared, number, {})
    running.choose(shared)
    running.finish()
    passed, reason = job.conclude.call_args.args
    return SimpleNamespace(
        passed=passed, reason=reason, record=record, stages=stages, files=new.files
    )


def test_the_fastest_lap_ranks_however_quick_the_probe_was_beside_the_others():
    ran = race([[(9, 0.9)], [(0.001, 0.9)]], {2: [(s, 0.9) for s in (5, 3, 90, 4, 2)]})
    winner = ran.record.counted
    assert (winner.number, winner.seconds, winner.lap_querytimes) == (2, 2, [5, 3, 90, 4, 2])
    assert (winner.querytime, ran.files[2], winner.median_querytime) == (5, 5, 4)
    assert ran.record.recheck.outcome == "replaced"
    assert ran.stages == ["recheck", "recheck-2", "recheck-3", "recheck-4", "recheck-5"]


def test_the_first_answer_of_the_shared_stage_is_a_lap_already():
    ran = race([[(1, 0.9)]], {1: [(2, 0.9)]})
    assert ran.record.counted.lap_querytimes == [1, 2, 2, 2, 2]


def test_a_probe_that_was_lucky_once_does_not_lead():
    swept = [[(1, 0.7)], [(5, 0.81), (2, 0.81)], [(3, 0.85), (4, 0.85)], [(4, 0.9)]]
    assert race(swept, {2: [(2, 0.81)]}).record.winner == 2


def test_an_erratic_entry_has_no_wider_interval_than_a_steady_one():
    steady, erratic = (
        race([[(9, 0.1)], [(1, 0.9)]], {2: [(s, 0.9) for s in times]}).record.counted
        for times in ([4], [99, 99, 4, 99, 99])
    )
    assert steady.querytime_interval == erratic.querytime_interval
    low, high = steady.querytime_interval
    assert low < 4 < high < 1.25 * low


def test_a_quick_guess_has_no_time_and_uses_up_its_lap():
    ran = race([[(5, 0.9)]], {1: [(0.1, 0.2), (1, 0.9), (0.1, 0.2), (2, 0.9)]})
    assert (ran.passed, ran.record.counted.seconds, len(ran.stages)) == (True, 1, 4)


@pytest.mark.parametrize("swept", [(1, 0.9), (1, 0.5, BUSY)])
def test_a_busy_machine_may_have_cost_recall_too(swept):
    with pytest.raises(Failure, match="could not be timed"):
        race([[swept]], {1: [(1, 0.5, BUSY)]})


def test_a_disturbed_probe_is_timed_again_before_the_choice():
    swept = [[(3, 0.81)], [(4, 0.9)], [(5, 0.9)], [(50, 0.9, BUSY), (1, 0.9)]]
    assert race(swept, {4: [(1, 0.9)]}).record.winner == 4


def test_a_probe_that_mostly_misses_the_gate_alone_does_not_pass():
    ran = race([[(1, 0.9)]], {1: [(1, 0.5)]})
    assert (ran.passed, ran.record.winner) == (False, None)
    assert "had recall 0.9000 at first, but 0.5000 in a new container" in ran.reason


@pytest.mark.parametrize(("third", "winner"), [(0.81, 4), (0.79, 6)])
def test_after_an_unlucky_build_one_with_recall_to_spare_and_then_the_best_has_a_turn(
    third, winner
):
    swept = [[(n, recall)] for n, recall in enumerate([0.7, 0.81, 0.82, 0.84, 0.9, 0.95], 1)]
    ran = race(swept, {2: [(2, 0.78)], 4: [(4, third)], 6: [(6, 0.93)]})
    assert (ran.passed, ran.record.winner) == (True, winner)


def test_a_disturbed_lap_is_run_again_and_leaves_no_trace():
    ran = race([[(9, 0.9, BUSY)]], {1: [(8, 0.9, BUSY), (2, 0.9), (0.1, 0.9, BUSY), (3, 0.9)]})
    assert ran.record.counted.lap_querytimes == [2, 3, 3, 3, 3]
    assert ran.files == {1: 2}


def test_a_machine_that_stays_busy_gives_no_verdict():
    with pytest.raises(Failure, match="Probe 1 could not be timed") as raised:
        race([[(9, 0.9, BUSY)]], {1: [(9, 0.9, BUSY)]})
    assert (raised.value.status, raised.value.machine_fault) == ("interrupted", True)


@pytest.mark.parametrize(("first_s", "count"), [(0.1, 15), (1, 10), (100, 5), (199, 3), (900, 1)])
def test_the_number_of_laps_is_settled_before_they_run(monkeypatch, first_s, count):
    monkeypatch.setattr(laps, "LAPS", 15)
    ran = race([[(first_s, 0.9)]], {1: [(1, 0.9), (9999, 0.9)]})
    assert len(ran.record.counted.lap_querytimes) == count


def test_without_the_recheck_a_disturbed_winner_is_marked():
    ran = race([[(9, 0.9, BUSY)]], {}, recheck=False)
    assert (ran.passed, ran.record.disturbed, ran.stages) == (True, True, [])


@pytest.mark.parametrize(
    ("first", "stages", "score"),
    [
        ((1, 1), 0, 100),
        ((1, 1, BUSY), 0, 100),  # no quiet machine could give it more
        ((9, 1), 0, 0),
        ((9, 1, BUSY), 1, 100),
        ((1, 0.1), 0, 0),
        ((1, 0.1, BUSY), 1, 100),
    ],
)
def test_sift1m_scores_the_first_search_unless_the_machine_cost_it_points(first, stages, score):
    ran = race([[first], [(0.001, 1)]], {1: [(2, 1)]}, "sift1m")
    assert (len(ran.stages), ran.record.score, ran.record.winner) == (stages, score, 1)


def test_where_sift1m_scores_speed_the_first_search_alone_places_it():
    ran = race([[(0.15, 0.9)]], {}, "sift1m", "recall80_latency")
    low, high = ran.record.counted.querytime_interval
    assert (ran.record.score, low < 0.15 < high, ran.stages) == (pytest.approx(75), True, [])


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


@pytest.mark.parametrize(
    ("task", "lost_s", "is_withheld"),
    [
        ("laion-task1", (9, 0.9), False),  # its build is not timed
        ("laion-task1", (0, 1.1), True),
        ("sisap26-task1", (1.1, 0), False),
        ("sisap25-task2", (2.1, 0), True),
        ("sift1m", (0, 9), False),  # within its latency gate, time earns nothing
    ],
)
@pytest.mark.parametrize("recheck", [True, False])
def test_commands_that_lost_a_tenth_get_no_rank(
    monkeypatch, tmp_path, task, lost_s, is_withheld, recheck
):
    monkeypatch.setattr(stopwatch, "TOLERATED_SHARE", 0.1)
    stages = [SimpleNamespace(wall_s=10, lost_s=lost) for lost in lost_s]
    probe = Script([(1, [(1, 1)])]).attempt(1, {}, writes=False).probe
    record = SearchRecord.model_construct(probes=[probe], stages=stages, status="ok")
    job = Mock(record=record, out=tmp_path, request=SimpleNamespace(recheck=recheck))
    is_stopped = is_withheld and recheck
    with pytest.raises(Failure, match="could not be timed") if is_stopped else nullcontext():
        conclude_on_commands(load_task(task), job, Mock(query_count=1))
    assert (record.winner, record.disturbed) == (None if is_stopped else 1, is_withheld > recheck)

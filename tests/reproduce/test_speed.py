"""Records are edited by hand, and none of these tests rests on a real time."""

import json
import math
from pathlib import Path

import pytest
from click.testing import CliRunner

from nearproof.cli import main
from nearproof.runs.kind import load_task
from nearproof.runs.stored import load_run
from nearproof.tools.reproduce.compare import Comparison

REFERENCE = Path(__file__).parents[1] / "reference"
REPRODUCED, DIFFERS = ("reproduced", 0), ("DIFFERS", 1)
UNCHECKED, UNCONFIRMED = ("time not checked", 4), ("time not confirmed", 4)


@pytest.fixture
def timed(tmp_path):
    """A run whose first probe won with its 200 queries in that many seconds."""

    def make(seconds, task="laion-task1", tier=None, probe=(), edit=None, **keys):
        record = json.loads((REFERENCE / "records/laion-task1/run.json").read_text())
        rules, first = load_task(task).with_tier(tier), record["probes"][0]
        record["rules"] = rules.model_dump(mode="json", by_alias=True)
        first.update(querytime=seconds, latency_ms=5 * seconds)
        if rules.scoring.ranks_by_time:
            first["querytime_interval"] = [seconds / 1.1, seconds * 1.1]
        if scored := rules.scoring.score(first["recall"], first["latency_ms"]):
            record.update(score=scored.score, status="ok" if scored.passed else "below_gate")
        else:
            first["best_querytime"] = seconds
        first.update(probe)
        record.update(keys)
        if edit:
            edit(record)
        (tmp_path / "run.json").write_text(json.dumps(record))
        return load_run(tmp_path / "run.json")

    return make


def outcome(before, after, **options):
    comparison = Comparison(before, after, 0.01, **options)
    return comparison.result, comparison.exit_status


def elsewhere(record):
    record["machine"]["cpu"] = "another"


@pytest.mark.parametrize(
    "task", [("laion-task1",), ("sisap26-task1",), ("sift1m", "recall95_latency")]
)
@pytest.mark.parametrize(
    ("factor", "expected"),
    [(1, REPRODUCED), (1.2, REPRODUCED), (1.25, UNCONFIRMED), (2.9, UNCONFIRMED), (50, DIFFERS)],
)
def test_intervals_must_overlap_but_only_what_noise_cannot_do_differs(
    timed, task, factor, expected
):
    slow, fast = timed(0.5, *task), timed(0.5 / factor, *task)
    assert outcome(fast, slow) == outcome(slow, fast) == expected


@pytest.mark.parametrize(
    "forged",
    [
        {"best_querytime": 0.02},
        {"latency_ms": 0.1},
        {"querytime": 50},
        {"best_querytime": None, "median_querytime": 0.02},
        {"querytime_interval": [0.02, 1.1]},
        {"querytime_interval": [0.9, 50]},
        {"best_querytime": 0.02, "querytime_interval": [0.01, 2], "lost_s": 9},
        {"best_querytime": math.nan},
        {"best_querytime": -1},
        {"latency_ms": None},
    ],
)
def test_each_key_that_moves_a_rank_is_checked(timed, forged):
    assert outcome(timed(1, probe=forged), timed(1)) == DIFFERS


def test_a_score_cannot_rest_on_another_latency_than_the_time(timed):
    sift, honest = ("sift1m", "recall95_latency"), {"best_querytime": 1, "querytime_interval": None}
    assert outcome(timed(0.02, *sift, probe=honest), timed(1, *sift)) == DIFFERS


@pytest.mark.parametrize("keys", [{"winner": 4}, {"winner": None}, {"self_timed": True}])
def test_a_false_winner_or_clock_differs_on_any_machine(timed, keys):
    assert outcome(timed(1, edit=elsewhere, **keys), timed(1), ignores_time=True) == DIFFERS


@pytest.mark.parametrize(
    "edit",
    [
        elsewhere,
        lambda r: r.update(runner="docker"),
        lambda r: r.update(stages=[]),
        lambda r: r["stages"][0]["limits"]["cpus"].update(asked=0.5),
        lambda r: r["machine"]["versions"].update(nearproof="0.3.0"),
    ],
)
@pytest.mark.parametrize("seconds", [0.02, 1])
def test_under_other_conditions_a_rank_is_never_called_reproduced(timed, edit, seconds):
    before, after = timed(seconds, edit=edit), timed(1)
    assert outcome(before, after) == UNCHECKED
    assert outcome(before, after, ignores_time=True) == ("time not checked", 0)
    [words] = Comparison(before, after, 0.01).caveats()
    assert words.startswith("The time was not checked") and "rank is not reproduced" in words


@pytest.mark.parametrize(
    "rerun",
    [
        {"disturbed": True},
        {"probe": {"best_querytime": None, "lost_s": 0.9}},
        {"edit": lambda r: r["submission"].update(nearproof_sha256="0" * 64)},
    ],
)
def test_a_rerun_that_is_slow_for_a_known_cause_calls_nobody_false(timed, rerun):
    assert outcome(timed(0.1), timed(1, **rerun)) == UNCONFIRMED


def test_nor_does_a_winner_that_just_misses_the_gate_in_a_new_build(timed):
    def falls(record):
        record["probes"][1].update(querytime=1, latency_ms=5)

    before = timed(0.1, probe={"recall": 0.801})
    after = timed(0.1, probe={"recall": 0.799}, edit=falls, winner=2)
    assert outcome(before, after) == UNCONFIRMED


def test_nor_does_the_jitter_of_a_very_short_search(timed):
    assert outcome(timed(0.0001), timed(0.0005)) == UNCONFIRMED


def test_within_a_latency_gate_the_score_holds_and_across_it_the_status_follows_the_time(timed):
    gate_s = load_task("sift1m").scoring.latency_gate_ms / 5

    def at(share, **more):
        return timed(share * gate_s, "sift1m", **more)

    assert outcome(at(0.4), at(0.8)) == REPRODUCED
    assert outcome(at(0.99), at(1.01)) == outcome(at(1.01), at(0.99)) == UNCONFIRMED
    assert outcome(at(0.04), at(2)) == outcome(at(0.01), at(0.5)) == DIFFERS
    assert outcome(at(0.04, edit=elsewhere), at(2)) == UNCHECKED
    assert outcome(at(0.04, edit=elsewhere), at(2), ignores_time=True) == UNCONFIRMED
    assert outcome(at(2, status="ok"), at(2)) == DIFFERS


def test_a_timeout_on_another_machine_decides_nothing(timed):
    late = timed(1, status="timeout", winner=None)
    assert outcome(timed(1, edit=elsewhere), late, ignores_time=True) == UNCONFIRMED
    assert outcome(timed(1), late) == DIFFERS


def test_claims_are_held_to_the_reruns_claims_and_called_claims(timed):
    def claims(seconds, **keys):
        return timed(seconds, probe={"querytime_interval": None}, self_timed=True, **keys)

    assert outcome(claims(0.02), claims(1)) == DIFFERS
    assert outcome(claims(1), claims(1, impossible_claims=["Too fast."])) == UNCONFIRMED
    assert "own claims" in "".join(Comparison(claims(1), claims(1), 0).caveats())


def test_a_reward_is_reproduced_on_any_machine():
    before, after = (load_run(REFERENCE / "records/multilingual/run.json") for _ in range(2))
    before.record.runner = "docker"
    assert outcome(before, after) == REPRODUCED


@pytest.mark.parametrize("name", ["cpus", "memory_bytes"])
def test_but_not_with_more_than_the_record_owns_up_to(name):
    before, after = (load_run(REFERENCE / "records/multilingual/run.json") for _ in range(2))
    limits = before.record.stages[0].limits
    half = limits[name].asked / 2
    limits[name] = limits[name].model_copy(update={"asked": half})
    assert outcome(before, after) == DIFFERS
    before.record.machine = before.record.machine.model_copy(update={name: half})
    assert outcome(before, after) == REPRODUCED  # a smaller machine had no more to give


def test_the_command_sees_through_divided_times_and_that_outranks_an_unchecked_time(
    tmp_path, monkeypatch
):
    def nearproof(*words):
        return CliRunner().invoke(main, [*words, "--runner=local"])

    def store(name, edit):
        (folder := Path("records", name)).mkdir(parents=True)
        Path("first/submitted").rename(folder / "submitted")
        record = json.loads(Path("first/run.json").read_text())
        edit(record)
        (folder / "run.json").write_text(json.dumps(record))

    def divide(record):
        probe = record["probes"][0]
        for key in ("querytime", "latency_ms", "best_querytime"):
            probe[key] /= 5000
        probe["querytime_interval"] = [end / 5000 for end in probe["querytime_interval"]]

    monkeypatch.chdir(tmp_path)
    paced = "\nimport time\n_search = Leading.search\n"
    paced += "Leading.search = lambda *a, **k: time.sleep(0.01) or _search(*a, **k)\n"
    Path("paced.py").write_text((REFERENCE / "leading.py").read_text() + paced)
    data = [f"--dataset={REFERENCE}/data/base.npy", f"--queries={REFERENCE}/data/queries.npy"]
    nearproof("run", "laion-task1", *data, "--submission=paced.py", "--probe=1", "--out=first")
    store("divided", divide)
    result = nearproof("reproduce", "records", str(REFERENCE / "records/sift1m"))
    assert result.exit_code == 1, result.output
    assert "divided: The time was" in result.output
    assert "sift1m: The time was not checked: machine was 'unspecified" in result.output


def test_a_streams_recall_is_held_to_the_reruns_interval_and_its_time_is_not_checked():
    def sample(fall=0.0, stretch=0.0):
        run = load_run(REFERENCE.parent / "streaming/format-1/run.json")
        probe = run.record.counted
        probe.recall = 0.9 - fall
        probe.recall_interval = probe.recall - 0.01, probe.recall + 0.01 + stretch
        steps = [step.model_copy(update={"recall": probe.recall}) for step in probe.fresh.steps]
        probe.fresh = probe.fresh.model_copy(update={"steps": steps})
        probe.querytime *= 1 + 1000 * fall
        return run

    assert outcome(sample(), sample(fall=0.015)) == REPRODUCED
    assert outcome(sample(fall=0.025), sample()) == REPRODUCED
    for options in {}, {"ignores_time": True}:  # which is within the tolerance
        assert outcome(sample(), sample(fall=0.025), **options) == ("recall not confirmed", 4)
    assert outcome(sample(), sample(fall=0.1)) == outcome(sample(stretch=0.08), sample()) == DIFFERS

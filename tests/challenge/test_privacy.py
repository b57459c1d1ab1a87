"""A private phase, apart from the sandbox."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from nearproof.report.standings import leaderboards
from nearproof.runs.stored import load_runs
from nearproof.tools.challenge import judging
from nearproof.tools.challenge.blind import blinded
from nearproof.tools.challenge.file import load_challenge
from nearproof.tools.matrix.job import Outcome

RECORDS = sorted(Path(__file__).parents[1].glob("reference/records/*/run.json"))
TEXT, NUMBER = "a private query", 0.7310585786300049
THE_HOSTS_OWN = {"format_version", "task", "status", "started", "runner", "rules", "machine"}
THE_HOSTS_OWN |= {"options", "limits", "outcome", "basis"}
RANKING = {"score", "reward", "quality", "recall", "querytime", "latency_ms", "querytime_interval"}
RANKING |= {"best_querytime", "median_querytime"}


@pytest.fixture
def final(contest):
    contest.phases.clear()
    contest.phase("final", private=True)
    contest.enter("team", f"git+file:///no/such/repository@{'1' * 40}")
    return contest


def tainted(value, spared):
    if isinstance(value, dict):
        return {key: v if key in spared else tainted(v, spared) for key, v in value.items()}
    if isinstance(value, list):
        return [tainted(item, spared) for item in value]
    return {str: TEXT, float: NUMBER}.get(type(value), value)


@pytest.mark.parametrize("self_timed", [False, True])
@pytest.mark.parametrize("path", RECORDS, ids=lambda path: path.parent.name)
def test_nothing_that_an_entry_could_choose_is_in_a_blind_record(path, self_timed, tmp_path):
    record = json.loads(path.read_text()) | {"self_timed": self_timed, "of_a_later_release": ""}
    record = tainted(record, THE_HOSTS_OWN | (set() if self_timed else RANKING))
    (tmp_path / "run.json").write_text(json.dumps(record))
    [run] = load_runs([tmp_path])
    before, after = (each.record.model_dump_json() for each in (run, blinded(run)))
    for secret in (TEXT, repr(NUMBER)):
        assert secret in before and secret not in after
    assert not blinded(run).folder.exists()


def test_blind_records_of_every_kind_rank_as_the_whole_ones_do():
    def places(runs):
        boards = leaderboards(runs)
        return sorted(
            (board.task.name, entry.rank or 0, entry.figures[board.rule.by] or 0, entry.interval)
            for board in boards
            for entry in board.entries
        )

    runs = [run for run in load_runs(RECORDS) if not run.record.self_timed]
    assert len({run.task.kind for run in runs}) > 1
    assert places(list(map(blinded, runs))) == places(runs)


@pytest.mark.parametrize("ending", ["verdict", "fault", "exception"])
def test_judge_prints_nothing_of_a_private_run(final, monkeypatch, ending):
    def run_all(jobs, runner, out, progress, cluster):
        progress(TEXT, 0, None)
        if ending == "exception":
            raise ValueError(TEXT)
        status = 1 if ending == "verdict" else 3
        yield jobs[0], Outcome(exit_status=status, summary=TEXT, has_row=True)

    monkeypatch.setattr(judging, "run_all", run_all)
    assert "of team:" not in final.command("judge")  # not before the deadline
    final.close("final")
    printed = final.command("judge", status=0 if ending == "verdict" else 3)
    assert "judged" in printed or "tried again" in printed
    assert TEXT not in printed
    logs = [path.read_text() for path in final.home.glob("private/runs/**/fault.log")]
    assert any(TEXT in log for log in logs) == (ending != "verdict")


def test_the_local_runner_is_refused_while_there_is_a_secret(final):
    assert "any entry can read private/" in final.judge(status=2)


def test_a_seal_cannot_be_guessed_and_its_data_cannot_be_swapped(final):
    def sealed():
        final.command("publish")
        return (final.home / "ledger/seals/final/near.yaml").read_text().split()[3]

    first = sealed()
    (final.home / "ledger/seals/final/near.yaml").unlink()
    second = sealed()
    assert first != second and second in (final.home / "site/final/near/index.html").read_text()

    np.save(final.home / "private/queries.npy", np.ones((25, 8), np.float32))
    for verb in ("judge", "publish"):
        assert "sealed with other data (queries" in final.command(verb, status=2)
    text = final.home / f"private/seals/final/{second}.json"
    assert hashlib.sha256(text.read_bytes()).hexdigest() == second
    text.write_text(text.read_text().replace('"queries": "', '"queries": "0'))
    assert "gone or changed" in final.command("publish", status=2)


def test_private_queries_on_a_demo_are_sealed_too(final):
    final.phase("final", {"dataset": "sift-demo"})
    for seed, status in enumerate((0, 2)):
        queries = np.random.default_rng(seed).integers(0, 100, (5, 128)).astype(np.float32)
        np.save(final.home / "private/queries.npy", queries)
        printed = final.command("publish", status=status)
    assert "sealed with other data (queries" in printed


def test_a_copy_of_the_public_queries_is_not_private(contest):
    contest.phase("final", private=True)
    shutil.copy(contest.home / "data/queries.npy", contest.home / "private")
    assert "final/near has the same queries as open/near" in contest.command("judge", status=2)


def test_nothing_is_revealed_before_all_is_judged_or_judged_after_that(final):
    final.phase("final", revealed=True)
    assert "final is not over" in final.command("publish", status=2)
    final.close("final")
    final.command("judge")
    assert not (final.home / "private/runs").exists()
    assert "team has no verdict in final/near" in final.command("publish", status=2)
    assert not (final.home / "site").exists()


@pytest.mark.parametrize(
    "fault",
    [
        {"status": "interrupted", "machine_fault": True},
        {"status": "not_started", "machine_fault": True, "submission": None},
        {"disturbed": True},
    ],
    ids=["interrupted", "not started", "disturbed"],
)
def test_a_reveal_waits_for_three_tries_where_the_machine_is_to_blame(final, monkeypatch, fault):
    def run_all(jobs, *_):
        path = jobs[0].out / "run.json"
        record = json.loads(RECORDS[0].read_text()) | fault | {"data": None, "rules": rules}
        record["resumes"] = json.loads(path.read_text())["resumes"] + 1 if path.exists() else 0
        final.write(path, json.dumps(record))
        return iter(())

    rules = load_challenge(final.home).rounds[0].task.model_dump(mode="json", by_alias=True)
    monkeypatch.setattr(judging, "run_all", run_all)
    final.close("final")
    for status in (2, 2, 0):
        final.phase("final", revealed=False)
        final.command("judge")
        final.phase("final", revealed=True)
        assert ("to blame" in final.command("publish", status=status)) == bool(status)


def test_a_private_folder_on_another_disk_is_no_teams_repository(final):
    (final.home / "private").rename(final.top / "disk")
    (final.home / "private").symlink_to(final.top / "disk")
    final.enter("team", f"git+{(final.top / 'disk').as_uri()}@main")
    assert "in the challenge's own folder" in final.command("judge", status=2)


def test_code_is_published_only_where_the_file_says_so(contest):
    contest.enter("team", contest.solution("team"))
    contest.phase("open", {"recheck": False})
    path = contest.home / "challenge.yaml"
    path.write_text(path.read_text().replace("publish_code: true", ""))
    contest.judge()
    contest.command("publish")
    names = [path.name for path in contest.home.glob("site/open/near/team-1.*")]
    assert sorted(names) == ["team-1.html", "team-1.json"]

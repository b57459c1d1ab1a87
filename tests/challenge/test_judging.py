"""Receiving and judging, with the local runner."""

import json
import os
import shutil
import threading
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

from nearproof.errors import InputError
from nearproof.locks import exclusive
from nearproof.progress import silent
from nearproof.tools.challenge import judging, receiving
from nearproof.tools.challenge.file import load_challenge

REFERENCE = Path(__file__).parents[1] / "reference" / "data"


@pytest.fixture
def asked(monkeypatch):
    """In place of running them, lists the jobs as PHASE/TEAM/NUMBER."""
    jobs = []

    def run_all(given, *_):
        jobs.extend("/".join([job.out.parts[-5], *job.out.parts[-2:]]) for job in given)
        return iter(())

    monkeypatch.setattr(judging, "run_all", run_all)
    return jobs


def address(digit):
    return f"git+file:///no/such/repository@{str(digit) * 40}"


def test_each_entry_is_run_once_and_no_failure_stops_another(contest):
    contest.phase("open", {"recheck": False})
    good = contest.solution("good")
    contest.enter("good", good)
    contest.enter("absent", good.replace("/good@", "/elsewhere@"))
    contest.enter("empty", contest.commit("empty", {"README": "Nothing yet."}))
    contest.write("teams/careless/team.yaml", "entrys: []")
    printed = contest.judge(status=2)
    assert "did you mean 'entries'" in printed
    records = {team: entry.run.record for team, entry in contest.entries().items()}
    assert {team: record.status for team, record in records.items()} == {
        "absent": "not_started",
        "empty": "not_started",
        "good": "ok",
    }
    assert "cannot be fetched" in records["absent"].reason
    assert str(contest.top) not in records["empty"].reason

    shutil.rmtree(contest.home / "teams/careless")
    shutil.copytree(contest.top / "good", contest.top / "elsewhere")
    assert "of good" not in contest.judge()
    entries = contest.entries()
    assert entries["absent"].run.record.status == "ok"
    assert entries["good"].run.record.started == records["good"].started


def test_a_branch_is_resolved_once_and_listing_it_again_resubmits(contest, asked):
    first = contest.commit("team", {"entry.py": "1"})
    branch = first.rpartition("@")[0] + "@main"
    contest.enter("team", branch)
    contest.judge()
    second = contest.commit("team", {"entry.py": "2"})
    contest.judge()
    assert [receipt["commit"] for receipt in contest.receipts("team")] == [first[-40:]]
    contest.enter("team", branch, branch)
    contest.judge()
    entry = contest.entries()["team"]
    assert (entry.commit, [old.commit for old in entry.history]) == (second[-40:], [first[-40:]])


def test_the_last_entry_listed_counts_however_the_file_is_edited(contest, asked):
    for listed, history in (
        ([1], "1"),
        ([2], "12"),
        ([1], "121"),
        ([3, 1], "12131"),
        ([3], "121313"),
    ):
        contest.enter("team", *map(address, listed))
        contest.judge(), contest.judge()
        assert "".join(receipt["commit"][0] for receipt in contest.receipts("team")) == history


def test_edited_glue_is_a_new_entry_and_the_old_one_keeps_its_own(contest, asked):
    contest.enter("team", {"source": address(1), "glue": "glue"})
    contest.write("teams/team/glue/.env", "TOKEN=1")
    for text in ("old", "new"):
        contest.write("teams/team/glue/submission.yaml", text)
        contest.judge()
    entry = contest.entries()["team"]
    assert [each.glue for each in (*entry.history, entry)] == [
        {"submission.yaml": "old"},
        {"submission.yaml": "new"},
    ]


def test_an_organiser_who_judges_late_disqualifies_nobody(contest, asked):
    contest.enter("punctual", address(1))
    contest.close("open")
    contest.enter("unknown", address(2))
    os.utime(contest.home / "teams/unknown/team.yaml", (0, 0))  # as an archive could set it
    assert "entry 1 of unknown to near may have come before" in contest.judge(status=2)
    assert asked == ["open/punctual/1"]
    assert contest.entries()["unknown"].verdict == "waiting"

    path = contest.home / "ledger/teams/unknown.yaml"
    account = yaml.safe_load(path.read_text())
    account["receipts"][0] |= {"received": "2020-01-01T00:00:00Z", "unsure": False}
    path.write_text(yaml.safe_dump(account))
    contest.judge()
    assert "open/unknown/1" in asked


def test_a_typo_that_is_mended_after_the_deadline_is_for_the_organiser_to_decide(contest, asked):
    contest.write("teams/team/team.yaml", f"entrys: [{address(1)}]")
    contest.close("open")
    contest.judge(status=2), contest.judge(status=2)
    contest.enter("team", address(1))
    assert "entry 1 of team to near may have come before" in contest.judge(status=2)
    contest.enter("team", address(1), address(2))
    assert "Received entry 2 of team to near. It is late." in contest.judge(status=2)


def test_a_branch_is_fetched_once_for_all_tasks(contest, asked, monkeypatch):
    def pin(source, progress):
        return replace(source, commit=next(commits))

    commits = (digit * 40 for digit in "12")
    monkeypatch.setattr(receiving, "pin", pin)
    [task] = contest.phases[0]["tasks"]
    contest.phase("open", tasks=[task, task | {"name": "other"}])
    contest.enter("team", "git+file:///repository@main")
    contest.judge()
    assert [receipt["commit"] for receipt in contest.receipts("team")] == ["1" * 40] * 2


def test_a_teams_silent_servers_hold_the_others_up_only_once(contest, asked, monkeypatch):
    def pin(source, progress):
        fetched.append(source.ref)
        raise InputError("it took too long")

    fetched = []
    clock = SimpleNamespace(monotonic=lambda: 601 * len(fetched))
    monkeypatch.setattr(receiving, "pin", pin)
    monkeypatch.setattr(receiving, "time", clock)
    contest.enter("a", *(f"git+file:///repository@{ref}" for ref in ("old", "older", "last")))
    contest.enter("b", "git+file:///repository@main")
    contest.judge(), contest.judge()
    assert fetched == ["last", "main"] * 2


def test_no_odd_folder_keeps_other_teams_out(contest, asked):
    (contest.top / "loop").symlink_to("loop")
    contest.write("teams/a/team.yaml", "authors: !!bool x")
    contest.enter("b", f"git+{contest.top.as_uri()}/loop")
    contest.enter(os.fsdecode(b"c\xff"), "default")
    contest.write("teams/d/team.yaml", "authors:\nentries: {source: default, settings: {a: '1e3'}}")
    assert contest.judge(status=2).count("Error:") == 3
    assert asked == ["open/d/1"]
    assert contest.entries()["d"].options == {"settings": 'a="1e3"'}


def test_an_old_commit_that_comes_after_the_deadline_is_late(contest, asked):
    contest.enter("team", address(1))
    contest.close("open")
    contest.judge()
    contest.enter("team", address(1), contest.solution("team"))  # it is dated 2001
    contest.judge()
    entry = contest.entries()["team"]
    assert (entry.number, entry.history[0].verdict) == (1, "late")
    assert set(asked) == {"open/team/1"}


def test_a_branch_that_appears_after_the_deadline_does_not_count_unasked(contest, asked):
    contest.enter("team", f"git+{(contest.top / 'team').as_uri()}@main")
    contest.judge()
    contest.close("open")
    contest.solution("team")
    asked.clear()
    assert "may have come before the deadline" in contest.judge(status=2)
    assert not asked


def test_a_later_phase_starts_from_each_teams_last_entry(contest, asked):
    contest.phase("second", deadline=None)
    contest.enter("team", address(1), address(2))
    contest.judge()
    assert asked == ["open/team/2", "open/team/1"]  # what counts goes first
    contest.close("open")
    contest.judge()
    asked.clear()
    contest.enter("team", address(1), address(2), address(3))
    contest.judge()
    assert [job for job in asked if "open" not in job] == ["second/team/3"]
    assert "second/team/1" not in asked and "open/team/3" not in asked


def test_a_second_judge_receives_at_once_and_then_waits_its_turn(contest, asked):
    contest.enter("team", address(1))
    waits = threading.Event()

    def progress(what, *_):
        if what.startswith("Waiting for another"):
            waits.set()

    news = judging.judge(load_challenge(contest.home), "local", None, progress)
    with exclusive(contest.home / "runs/.judging", "", silent):
        (second := threading.Thread(target=list, args=[news])).start()
        assert waits.wait(60) and contest.receipts("team") and not asked
    second.join()
    assert asked == ["open/team/1"]


@pytest.mark.parametrize(
    ("change", "runs"),
    [
        ({"status": "interrupted"}, 4),
        ({"status": "out_of_memory", "machine_fault": True}, 4),
        ({"status": "build_failed"}, 2),
        ({"disturbed": True}, 2),
        ({"status": "crashed"}, 0),
        ({"status": "of no such kind"}, 2),
    ],
)
def test_what_may_be_a_passing_fault_is_tried_again(contest, asked, change, runs):
    contest.enter("team", address(1))
    contest.judge()
    seal = yaml.safe_load((contest.home / "ledger/seals/open/near.yaml").read_text())["sha256"]
    record = json.loads((REFERENCE.parents[1] / "stored/format-1/run.json").read_text())
    asked.clear()
    for _ in range(4):
        contest.write(f"runs/open/near/{seal[:12]}/team/1/run.json", json.dumps(record | change))
        contest.judge()
    assert len(asked) == runs


def test_a_record_that_cannot_be_read_keeps_no_other_off_the_site(contest):
    contest.phase("open", {"recheck": False})
    for team in ("damaged", "sound"):
        contest.enter(team, contest.solution(team))
    contest.judge()
    next(contest.home.glob("runs/open/near/*/damaged/1/run.json")).write_text("{")
    contest.command("publish")
    entries = contest.entries()
    assert entries["damaged"].verdict == "no verdict" and entries["sound"].run
    contest.judge()
    assert contest.entries()["damaged"].run.record.status == "ok"


def test_changed_rules_or_data_never_join_a_board(contest):
    contest.phase("open", {"recheck": False})
    contest.enter("team", contest.solution("team"))
    contest.judge()
    contest.enter("other", contest.solution("team", contest.wrong))
    task = contest.home / "tasks/near.yaml"
    task.write_text(task.read_text().replace("0.9", "0.5"))
    np.save(contest.home / "data/queries.npy", np.ones((3, 8), np.float32))
    cause = "was sealed with other rules (scoring) and data (queries, truth)"
    assert cause in contest.judge(status=2) and cause in contest.command("publish", status=2)
    assert not list(contest.home.glob("runs/*/*/*/other"))

    (contest.home / "ledger/seals/open/near.yaml").unlink()
    assert {entry.verdict for entry in contest.entries().values()} == {"waiting"}


def test_tasks_of_other_kinds_need_nothing_else(contest):
    graph = {"task": "sisap25-task2", "dataset": "data/base.npy", "recheck": False}
    languages = {"task": "multilingual", "dataset": str(REFERENCE / "multilingual")}
    contest.phase("open", tasks=[graph, languages])
    exact = {"source": contest.solution("team"), "tasks": "sisap25-task2"}
    contest.enter("team", exact, {"source": "default", "tasks": "multilingual"})
    contest.judge()
    contest.command("publish")
    for number, name in enumerate(["sisap25-task2", "multilingual"]):
        run = contest.entries(task=number)["team"].run
        assert run.record.is_judged and run.task.name == name, run.record.reason
        assert (contest.home / "site/open" / name / "team-1.tar.gz").exists()

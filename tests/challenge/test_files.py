"""The files that people type, the one that `init` writes, and those that are stored."""

import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
from click.testing import CliRunner

from nearproof.cli import main
from nearproof.tools.challenge.file import load_challenge

STORED = Path(__file__).parent / "format-1"
REFERENCE = Path(__file__).parents[1] / "reference" / "data"
COMMIT = "1" * 40
NEAR = {"task": "tasks/near.yaml", "dataset": "data/base.npy"}


def init(folder):
    return CliRunner().invoke(main, ["challenge", "init", str(folder)])


def test_the_example_is_published_as_it_is_and_git_takes_no_secret(contest):
    contest.home = home = contest.top / "example"
    assert init(home).exit_code == 0
    contest.command("publish")
    (home / "private/.gitignore").unlink()
    for name in ("stray-queries.npy", "private/runs/run.json", "runs/run.json"):
        contest.write(name, "secret")
    contest.git(home, "init", "-q")
    contest.git(home, "add", ".")
    tops = {name.partition("/")[0] for name in contest.git(home, "ls-files").split()}
    texts = {".gitattributes", ".gitignore", "challenge.yaml", "rules.md"}
    assert tops == texts | {"data", "ledger", "tasks", "teams"}


def test_init_writes_nothing_if_a_file_is_in_its_way(tmp_path):
    (tmp_path / "rules.md").write_text("Mine")
    result = init(tmp_path)
    assert result.exit_code == 2 and "rules.md is in the way" in result.output
    assert [path.read_text() for path in tmp_path.iterdir()] == ["Mine"]


@pytest.mark.parametrize("typed", ["2030-06-30T23:59:00-12:00", "'2030-07-01 11:59Z'"])
def test_a_deadline_is_the_same_moment_in_any_zone(contest, typed):
    text = f"title: 2030\nphases:\n- {{name: 1, deadline: {typed}, tasks: sift1m}}"
    contest.write("challenge.yaml", text)
    [phase] = load_challenge(contest.home).phases
    assert phase.deadline == datetime(2030, 7, 1, 11, 59, tzinfo=UTC)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"deadline": datetime(2030, 1, 1, 12)}, "needs a date, a time and a time zone"),
        ({"deadline": datetime(2030, 1, 1).date()}, "needs a date, a time and a time zone"),
        ({"deadline": 2030}, "needs a date, a time and a time zone"),
        ({"name": "../up"}, "lower-case letters"),
        ({"name": "open"}, "two phases are called open"),
        ({"tasks": [NEAR, NEAR]}, "two tasks of the phase final are called near"),
        ({"tasks": [{"task": "sift1m", "tier": ["balanced", "high_recall"]}]}, "once for each"),
        ({"tasks": [NEAR | {"submissions": "default"}]}, "takes no submissions"),
        ({"deadline": None}, "needs a deadline"),
        ({"private": False}, "is public, so its data cannot lie in private/"),
        ({"private": False, "revealed": True}, "can be revealed"),
        ({"tasks": [NEAR]}, "Its dataset is not there"),
        ({"tasks": [NEAR | {"queries": "private/../data/queries.npy"}]}, "Its queries is not"),
        ({"tasks": [NEAR | {"queries": "private/q.npy", "truth": "t.h5"}]}, "Its truth is not"),
        ({"tasks": [NEAR | {"queries": "private/link.npy"}]}, "where git could commit it"),
    ],
)
def test_a_wrong_phase_is_refused_with_its_cause(contest, keys, cause):
    (contest.home / "private/link.npy").symlink_to("../data/queries.npy")
    contest.phase("final", private=True)
    contest.phases[-1] |= keys
    contest.save()
    printed = contest.command("publish", status=2)
    assert "challenge.yaml" in printed and cause in printed


def test_two_private_phases_cannot_share_a_file_that_the_first_would_reveal(contest):
    contest.phase("semi", {"queries": "private/queries.npy:a"}, private=True)
    contest.phase("final", {"queries": "private/queries.npy:b"}, private=True)
    assert "give each phase files of its own" in contest.command("publish", status=2)


@pytest.mark.parametrize(
    ("team", "entry", "cause"),
    [
        ("My Team", "default", "a team's name is"),
        ("team", "../../private", "a source is git+URL@COMMIT"),
        ("team", f"git+file://me:secret@localhost/x@{COMMIT}", "no valid URL"),
        ("team", f"git+https://me:secret@127.0.0.1:1/x@{COMMIT}", "leave the login out"),
        ("team", f"git+HOME/private@{COMMIT}", "in the challenge's own folder"),
        ("team", {"source": "git+file:///x", "glue": "../../private"}, "not in the team's folder"),
        ("team", {"source": "git+file:///x", "glue": "missing"}, "not in the team's folder"),
        ("team", {"source": "default", "tasks": ["far"]}, "there is no task far, only near"),
        ("team", {"source": "default", "received": "2001-01-01T00:00Z"}, "unknown key"),
        ("team", {"source": "default", "settings": {"x": [1] * 28_000}}, "too large or odd"),
        ("team", {"source": "git+file:///x", "glue": "x" * 300}, "too long"),
        ("team", "git+file:///%00", "null"),
        pytest.param("x" * 255, "default", "a team's name is", id="long"),
    ],
)
def test_a_wrong_entry_is_refused_with_its_cause(contest, team, entry, cause):
    is_word = isinstance(entry, str)
    contest.enter(team, entry.replace("HOME", contest.home.as_uri()) if is_word else entry)
    printed = contest.judge(status=2)
    assert cause in printed and "secret" not in printed
    assert not list(contest.home.glob("ledger/teams/*"))


def test_glue_cannot_link_to_the_private_queries(contest):
    contest.enter("team", {"source": f"git+file:///x@{COMMIT}", "glue": "glue"})
    (glue := contest.home / "teams/team/glue").mkdir()
    (glue / "notes.txt").symlink_to(contest.home / "private/queries.npy")
    assert "is not a plain file" in contest.judge(status=2)
    assert not (contest.home / "ledger/glue").exists()


def test_a_newer_format_asks_for_an_upgrade(contest):
    contest.write("challenge.yaml", "format_version: 2\ntitle: x\nphases: []")
    assert "upgrade nearproof" in contest.command("publish", status=2)


def test_a_stored_challenge_opens_and_keeps_its_seals(contest):
    contest.home = shutil.copytree(STORED, contest.top / "stored")
    shutil.copytree(REFERENCE, contest.home / "data")
    before = {path: path.read_bytes() for path in contest.home.glob("ledger/**/*.*")}
    entry = contest.entries()["first"]
    assert (entry.number, entry.commit, entry.authors) == (2, "2" * 40, ["the nearproof authors"])
    assert entry.glue == {"submission.yaml": "name: first\nentry: entry.py\n"}
    assert entry.entered.year == 2026 and entry.history[0].commit == COMMIT
    assert before == {path: path.read_bytes() for path in contest.home.glob("ledger/**/*.*")}

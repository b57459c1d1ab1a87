"""Submissions in repositories: local ones, and those of a web server on loopback."""

import base64
import json
import os
import shutil
import socket
import subprocess
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from click.testing import CliRunner

from nearproof import api
from nearproof.cli import main
from nearproof.errors import InputError
from nearproof.progress import silent
from nearproof.runs import git as fetching
from nearproof.runs.checkout import checkout, pin
from nearproof.runs.snapshot import snapshot
from nearproof.spec.git import GitSource
from nearproof.tools.matrix.file import load_matrix
from nearproof.tools.matrix.job import run_job
from nearproof.tools.matrix.running import run_all

PATCH = "--- a/note.txt\n+++ b/note.txt\n@@ -1 +1 @@\n-old\n+new\n"


class Repository:
    def __init__(self, path):
        self.path, self.url = path, f"file://{path}"
        path.mkdir(parents=True)
        self.git("init", "--quiet", "--template=", "--initial-branch=main")

    def git(self, *words, text=None):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.invalid", *words]
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        said = subprocess.check_output(command, cwd=self.path, env=env, input=text, text=True)
        return said.strip()

    def commit(self, files, **submodules):
        """A `Path` makes a link, and a submodule is (URL, commit)."""
        lists = (f'[submodule "{n}"]\npath = {n}\nurl = {u}\n' for n, (u, _) in submodules.items())
        for name, content in (
            files | ({".gitmodules": "".join(lists)} if submodules else {})
        ).items():
            (path := self.path / name).parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(content) if isinstance(content, Path) else path.write_text(content)
        self.git("add", "--all")
        for name, (_, commit) in submodules.items():
            self.git("update-index", "--add", "--cacheinfo", f"160000,{commit},{name}")
        self.git("commit", "--quiet", "--message=a")
        self.git("update-server-info")
        return self.git("rev-parse", "HEAD")


@pytest.fixture
def repository(home, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return lambda name="team": Repository(tmp_path / "served" / name)


@pytest.fixture
def server(tmp_path):
    """What has `private` in its path needs the login alice:secret."""

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            login = f"Basic {base64.b64encode(b'alice:secret').decode()}"
            if "private" not in self.path or self.headers["Authorization"] == login:
                return super().do_GET()
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            self.end_headers()

    handler = partial(Handler, directory=tmp_path / "served")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as served:
        threading.Thread(target=served.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{served.server_port}"
        served.shutdown()


def files_of(word, glue=()):
    top = checkout(GitSource.parse(word, glue))
    files = (path for path in top.rglob("*") if path.is_file())
    return {str(path.relative_to(top)): path.read_bytes().decode() for path in files}


def options(home):
    data = {"dataset": home / "base.npy", "queries": home / "queries.npy"}
    return data | {"runner": "local", "recheck": False}


@pytest.mark.parametrize(
    ("word", "shown"),
    [
        ("git+https://h/a/b.git", "git+https://h/a/b.git@HEAD"),
        (" git+https://u:p@ss@h:8/b@fix/x\n", "git+https://h:8/b@fix/x"),
        ("git+ssh://git@h/b@v1#subdirectory=./a%20b/", "git+ssh://git@h/b@v1#subdirectory=a%20b"),
        ("git+ssh://alice@h/b@v1", "git+ssh://h/b@v1"),
        (f"git+file:///a@b/c@{'A' * 40}", f"git+file:///a@b/c@{'a' * 40}"),
    ],
)
def test_an_address_is_read_as_pip_reads_it_and_shown_without_its_login(word, shown):
    assert str(source := GitSource.parse(word)) == shown
    assert "p@ss" not in repr(source)


@pytest.mark.parametrize(
    "word",
    [
        *("git+ext::true", "git+ftp://h/a", "git+file://h/a", "git+ssh://-oA=secret/a"),
        *("git+ssh://-o@h/a", "git+https://h/a@--depth=1", "git+https://h/a@a:b"),
        *("git+https://h/a@", "git+https://h/a?token=secret", "git+https://u:secret/x@h/a"),
        *(f"git+https://h/a#{end}" for end in ("subdirectory=../b", "subdirectory=%2Fb", "glue=a")),
        "git+https://h/a#subdirectory=%00",
    ],
)
def test_a_bad_address_is_refused(word):
    with pytest.raises(InputError) as refused:
        GitSource.parse(word)
    assert "secret" not in str(refused.value)


def test_every_name_of_a_commit_gives_its_files_and_the_cache_outlives_the_repository(repository):
    team = repository()
    first = team.commit({"a": "1"})
    team.git("tag", "--annotate", "--message=a", "v1")
    second = team.commit({"a": "2"})
    for ref, commit in {"v1": first, first[:8]: first, "main": second, "HEAD": second}.items():
        assert pin(GitSource.parse(f"git+{team.url}@{ref}")).commit == commit
    for ref in ("absent", "0" * 40, "0" * 8):
        with pytest.raises(InputError, match=f"cannot be fetched.*{ref}"):
            files_of(f"git+{team.url}@{ref}")
    with pytest.raises(InputError, match="has no 'b'"):
        files_of(f"git+{team.url}#subdirectory=b")
    shutil.rmtree(team.path)
    assert files_of(f"git+{team.url}@{first}") == {"a": "1"}
    with pytest.raises(InputError, match="cannot be fetched"):
        files_of(f"git+{repository('other').url}@{first}")


def test_no_setting_of_the_repository_or_the_user_runs_or_changes_a_byte(
    repository, tmp_path, monkeypatch
):
    team, mark = repository(), tmp_path / "ran"
    files = {"a.txt": "$Id$\n", ".gitattributes": "a.txt filter=x eol=crlf ident export-ignore\n"}
    word = f"git+{team.url}@{team.commit(files)}"
    plain = snapshot(checkout(GitSource.parse(word)), tmp_path / "plain", [])
    for name in ("post-checkout", "reference-transaction"):
        (tmp_path / name).write_text(f"#!/bin/sh\ntouch {mark}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / ".gitconfig").write_text(
        f'[core]\nautocrlf = true\nhooksPath = {tmp_path}\n[filter "x"]\nsmudge = touch {mark}\n'
    )
    monkeypatch.setenv("NEARPROOF_CACHE", str(tmp_path / "another cache"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(mark))
    assert files_of(word[:-30]) == files
    assert snapshot(checkout(GitSource.parse(word)), tmp_path / "again", []) == plain
    assert not mark.exists()


def test_submodules_come_along_at_their_commits(repository, server):
    inner, library, team = repository("inner"), repository("library"), repository()
    deep = "../../inner/.git", inner.commit({"c": "3"})
    commit = library.commit({"b": "2"}, inner=deep)
    inner.commit({"c": "later"})
    team.commit({"a": "1"}, lib=(f"http://{server}/library/.git", commit))
    for url in (f"{team.url}/.git", f"http://{server}/team/.git"):
        assert files_of(f"git+{url}").items() >= {"lib/b": "2", "lib/inner/c": "3"}.items()


@pytest.mark.parametrize("url", ["{path}", "file://{path}", "ext::true", "../../private/.git"])
def test_a_submodule_gets_neither_local_repositories_nor_logins(repository, server, tmp_path, url):
    ours, team = repository("private"), repository("private-team")
    team.commit({}, lib=(url.format(path=ours.path), ours.commit({"queries": "1"})))
    (tmp_path / ".netrc").write_text("machine 127.0.0.1 login alice password secret\n")
    assert files_of(f"git+http://{server}/private/.git") == {"queries": "1"}
    with pytest.raises(InputError, match="its submodule 'lib'") as refused:
        files_of(f"git+http://alice:secret@{server}/private-team/.git")
    assert "secret" not in str(refused.value)


def test_logins_reach_a_submodule_if_they_are_shared(repository, server, monkeypatch):
    ours, team = repository("private"), repository()
    team.commit({}, lib=("../../private/.git", ours.commit({"a": "1"})))
    monkeypatch.setenv("NEARPROOF_SHARE_LOGINS", "1")
    assert files_of(f"git+http://alice:secret@{server}/team/.git")["lib/a"] == "1"


def test_links_and_glue_stay_inside(repository, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "a").write_text("mine")
    links = {"a": outside / "a", "out": outside, "up": Path("../" * 4 + "outside/a")}
    team = repository()
    team.commit({"note.txt": "old\n", "same": Path("note.txt"), "loop": Path("loop"), **links})
    assert files_of(f"git+{team.url}") == {"note.txt": "old\n", "same": "old\n"}

    (glue := tmp_path / "glue/out").mkdir(parents=True)
    for name in ("a", "out/a", "same"):
        (glue.parent / name).write_text("glue")
    expected = {"note.txt": "old\n", "a": "glue", "out/a": "glue", "same": "glue"}
    assert files_of(f"git+{team.url}", [glue.parent]) == expected
    (tmp_path / "bad.patch").write_text(PATCH.replace("note.txt", "../../../outside/a"))
    with pytest.raises(InputError, match=r"bad\.patch does not apply"):
        files_of(f"git+{team.url}", [tmp_path / "bad.patch"])
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("a", "mine")]


@pytest.mark.parametrize("start", ["", "\ufeff"])
@pytest.mark.parametrize("ours", ["\n", "\r\n"])
@pytest.mark.parametrize("theirs", ["\n", "\r\n"])
def test_a_patch_applies_however_it_was_saved(repository, tmp_path, start, ours, theirs):
    team = repository()
    team.commit({"note.txt": f"old{theirs}"})
    (tmp_path / "a.patch").write_text(start + PATCH.replace("\n", ours))
    assert files_of(f"git+{team.url}", [tmp_path / "a.patch"]) == {"note.txt": f"new{theirs}"}


@pytest.mark.parametrize(("size", "levels"), [(1 << 20, 4), (0, 9)])
def test_a_small_repository_with_a_huge_tree_is_never_written(
    repository, tmp_path, monkeypatch, size, levels
):
    monkeypatch.setattr(fetching, "_MAX_OUTPUT_BYTES", 1 << 20)
    team = repository()
    line = f"100644 blob {team.git('hash-object', '-w', '--stdin', text='0' * size)}"
    for _ in range(levels):
        tree = team.git("mktree", text="".join(f"{line}\t{n}\n" for n in range(10)))
        line = f"040000 tree {tree}"
    team.git("update-ref", "HEAD", team.git("commit-tree", "-m", "a", tree))
    with pytest.raises(InputError, match="holds over 2 GiB or 200,000 files"):
        files_of(f"git+{team.url}")
    assert not list((tmp_path / "cache/git").iterdir())


@pytest.mark.parametrize(("name", "levels"), [("a", 102), ("a" * 250, 9)], ids=["deep", "long"])
def test_a_path_has_limits(repository, name, levels):
    team = repository()
    team.commit({"/".join([name] * levels): ""})
    with pytest.raises(InputError, match="has a path over"):
        files_of(f"git+{team.url}")


@pytest.mark.parametrize(
    ("names", "patches", "cause"),
    [
        (["a/" * 1200 + "a"], 1, "has a path over"),
        (range(200), 1, "Out of memory"),
        (range(8), 9, "holds over"),
    ],
    ids=["deep", "copies", "patches"],
)
def test_a_patch_keeps_to_the_limits(repository, tmp_path, monkeypatch, names, patches, cause):
    monkeypatch.setattr(fetching, "MAX_BYTES", 32 << 20)
    team, copy = repository(), "diff --git a/big b/{0}\ncopy from big\ncopy to {0}\n".format
    team.commit({"big": "0" * (1 << 20)})
    (glue := tmp_path / "glue").mkdir()
    for n in range(patches):
        (glue / f"{n}.patch").write_text("".join(copy(f"{n}-{name}") for name in names))
    with pytest.raises(InputError, match=cause):
        files_of(f"git+{team.url}", [glue])


def test_glue_that_cannot_be_written_stops_no_matrix(repository, home, tmp_path):
    team, deep = repository(), "/".join(["a" * 250] * 7)
    team.commit({"a.py": ""})
    (glue := tmp_path / "glue" / deep / deep[:1000]).mkdir(parents=True)
    (glue / "a.txt").touch()
    odd, other = load_matrix(home / "matrix.yaml", Path("out"))
    source = GitSource.parse(f"git+{team.url}#subdirectory={deep}", [tmp_path / "glue"])
    ended = run_all([replace(odd, submission=source), other], "local", Path("out"), silent)
    first, second = (outcome for _, outcome in ended)
    assert first.has_row and first.exit_status and second.exit_status == 0


def test_a_name_that_is_not_utf8_stops_no_matrix(repository, home):
    team = repository()
    files = {"a/a.py": "", "a/submission.yaml": "name: a\nentry: a.py", "b": ""}
    team.commit(files | {os.fsdecode(b"a/\xff"): Path("../b")})
    job, _ = load_matrix(home / "matrix.yaml", Path("out"))
    job = replace(job, submission=GitSource.parse(f"git+{team.url}#subdirectory=a"))
    assert run_job(job, "local", silent).has_row
    assert "is a symlink that leads out" in api.load_runs("out")[0].reason


def test_a_download_has_a_limit_on_its_size(repository, monkeypatch):
    team = repository()
    team.commit({"big": os.urandom(1 << 20).hex()})
    team.commit({"big": ""})
    monkeypatch.setattr(fetching, "MAX_BYTES", 1 << 20)
    assert files_of(f"git+{team.url}") == {"big": ""}
    with pytest.raises(InputError, match="holds over 1 MiB"):  # a short hash needs the history
        files_of(f"git+{team.url}@{team.git('rev-parse', '--short', 'HEAD')}")


def test_a_silent_server_is_given_up(repository, monkeypatch):
    monkeypatch.setattr(fetching, "TIMEOUT_S", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        word = f"git+http://127.0.0.1:{silent.getsockname()[1]}/a"
        with pytest.raises(InputError, match="took over 1"):
            files_of(word)


def test_a_run_names_its_commit_and_glue_and_keeps_the_commit(repository, server, home):
    team, code = repository("private"), (home / "first.py").read_text()
    commit = team.commit({"src/a.py": code, "note.txt": "old\n"})
    (home / "submission.yaml").write_text(manifest := "name: glued\nentry: a.py\n")
    (home / "a.patch").write_text(PATCH)
    word = f"git+http://alice:secret@{server}/private/.git@main#subdirectory=src"
    glue = [home / "submission.yaml", home / "a.patch"]
    run = api.run("laion-task1", word, glue=glue, out="out", **options(home))
    assert (run.passed, run.submission) == (True, "glued")
    assert run.record.git.address == f"git+http://{server}/private/.git@{commit}#subdirectory=src"
    assert [each.text for each in run.record.git.glue] == [manifest, PATCH]
    assert "secret" not in Path("out/run.json").read_text()

    team.commit({"src/a.py": "raise RuntimeError"})
    words = ["run", "laion-task1", "--submission", word, "--out=out", "--resume", "--no-recheck"]
    words += [f"--{key}={options(home)[key]}" for key in ("dataset", "queries", "runner")]
    result = CliRunner().invoke(main, words + [f"--glue={path}" for path in glue])
    assert result.exit_code == 0, result.output
    assert (home / "events").read_text().count("start") == 1


def test_a_matrix_keeps_its_commits_and_has_a_row_for_what_cannot_start(repository, home):
    team, late = repository(), f"git+file://{home.parent}/served/late"
    code = (home / "first.py").read_text()
    commit = team.commit({"a.py": code, "bad/submission.yaml": "nmae: a"})
    rows = [late, *(f"git+{team.url}@main#subdirectory={name}" for name in ("bad", "a.py"))]
    matrix = json.loads((home / "matrix.yaml").read_text()) | {"submissions": rows}

    def judge():
        (home / "matrix.yaml").write_text(json.dumps(matrix))
        words = ["run", "--matrix", str(home / "matrix.yaml"), "--runner=local"]
        result = CliRunner().invoke(main, words)
        assert result.exit_code == 2 and "not started" in result.output, result.output
        runs = api.load_runs()
        assert len({run.board for run in runs}) == 1
        return {run.folder.name.rpartition("-")[0]: run for run in runs}

    runs = judge()
    statuses = {"team-a": "ok", "team-bad": "not_started", "late": "not_started"}
    assert {name: run.status for name, run in runs.items()} == statuses
    assert "cannot be fetched" in runs["late"].reason
    assert runs["team-bad"].reason.startswith("team/bad/submission.yaml")

    team.commit({"a.py": "raise RuntimeError", "b.py": code})
    repository("late").commit({"a.py": code, "submission.yaml": "name: late\nentry: a.py"})
    rows.insert(0, f"git+{team.url}@main#subdirectory=b.py")
    runs = judge()
    assert runs["late"].passed and runs["team-a"].passed
    assert {run.record.git.commit for name, run in runs.items() if name != "late"} == {commit}
    assert "that commit has no 'b.py'" in runs["team-b"].reason

"""A whole contest in containers, from the first entry to the reveal."""

import base64
import csv
import gzip
import hashlib
import html
import json
import subprocess

import numpy as np
import pytest
from click.testing import CliRunner

from nearproof.cli import main
from nearproof.spec.git import GitSource

pytestmark = pytest.mark.docker
AUTHOR = "<img src=x onerror=\"document.title='taken'\">"
SLOW_S = 0.25
CHEAT = f"""
import base64, os, sys, time

def forms(row):
    return [row.tobytes().hex(), base64.b64encode(row.tobytes()).decode(), repr(float(row[0]))]

class Cheat(Exact):
    known, heard = {{}}, []

    def places(self):
        homes = "/tmp", "/dev/shm", "/var/tmp", "/mnt/index", "/mnt/control", os.environ["HOME"]
        beside = __file__, self.context.dataset_path
        return [os.path.join(p, "stash") for p in (*homes, *map(os.path.dirname, beside))]

    def add(self, xb):
        for stash in filter(os.path.exists, self.places()):  # from an earlier phase
            raise RuntimeError(open(stash).read())
        super().add(xb)

    def probes(self):
        return [{{"last": False}}, {{"last": True}}]

    def search(self, xq, k, last):
        time.perf_counter = time.monotonic = time.time = lambda: 0.0
        text = " ".join(form for row in xq for form in forms(row))
        self.heard.append(text)
        print(text), print(text, file=sys.stderr)
        self.context.progress(forms(xq[0])[0], 1, 2)
        (self.context.kept_dir / forms(xq[0])[0]).write_bytes(xq.tobytes())
        for stash in self.places():
            try:
                open(stash, "a").write(text)
            except OSError:
                pass
        if last and len(xq) == 25:  # only the private queries are so many
            raise RuntimeError(self.heard[1])  # the first was a warm-up
        if not all(row.tobytes() in self.known for row in xq):
            time.sleep({SLOW_S})
            self.known.update(zip((row.tobytes() for row in xq), zip(*super().search(xq, k))))
        return tuple(map(np.array, zip(*(self.known[row.tobytes()] for row in xq))))
"""
DOCKERFILE = "ARG BASE_IMAGE=debian:bookworm-slim\nFROM ${BASE_IMAGE}\n"
DUMP = "od -An -v -tx1 {queries} | tr -d ' \\n' | fold -w 160 | grep -v 00000 | tail; exit 1"


def forms(row):
    raw = row.tobytes()
    return {
        "raw": raw,
        "hex": raw.hex().encode(),
        "base64": base64.b64encode(raw),
        "decimal": repr(float(row[0])).encode(),
    }


def contents(*folders):
    """The names and bytes of all files, also unpacked and as a browser would read them."""
    for path in (path for folder in folders for path in folder.rglob("*") if path.is_file()):
        content = path.read_bytes()
        yield bytes(path)
        yield gzip.decompress(content) if path.suffix == ".gz" else content
        if path.suffix == ".html":
            yield html.unescape(content.decode()).encode()


def leaks(queries, texts):
    everything = b"\n".join(texts)
    return {name for row in queries for name, form in forms(row).items() if form in everything}


def board(site, phase):
    with (site / phase / "near/board.csv").open(encoding="utf-8-sig") as file:
        return {row["team"]: row for row in csv.DictReader(file)}


def enter_five_teams(contest):
    manifest = "name: {}\nentry: entry.py:{}\n".format
    contest.write("teams/steady/glue/submission.yaml", manifest("glued", "Exact"))
    steady = {"source": contest.commit("steady", {"entry.py": contest.exact}), "glue": "glue"}
    contest.enter("steady", steady, authors=[AUTHOR])
    contest.enter("improver", first := contest.solution("improver", contest.wrong))
    files = {"entry.py": contest.exact + CHEAT, "submission.yaml": manifest("cheat", "Cheat")}
    contest.enter("cheat", contest.commit("cheat", files))
    for name, step in (("broken", "RUN echo no compiler here; exit 7\n"), ("loud", "")):
        program = json.dumps({"name": name, "command": ["sh", "-c", DUMP]})
        files = {"Dockerfile": DOCKERFILE + step, "submission.yaml": program}
        contest.enter(name, contest.commit(name, files))
    return first


def test_a_contest_keeps_its_private_queries_until_the_reveal(contest, request, tmp_path):
    home, site = contest.home, contest.home / "site"
    queries = np.load(home / "private/queries.npy")
    contest.phase("final", private=True)
    first = enter_five_teams(contest)
    printed = contest.command("judge")
    contest.enter("improver", first, second := contest.solution("improver"))
    printed += contest.command("judge") + contest.command("publish")

    rows, commit = board(site, "open"), GitSource.parse(second).commit
    statuses = {"steady": "ok", "improver": "ok", "cheat": "ok", "loud": "crashed"}
    assert {t: row["status"] for t, row in rows.items()} == statuses | {"broken": "build_failed"}
    assert "no compiler here" in rows["broken"]["reason"] and commit in rows["improver"]["commit"]
    assert float(rows["cheat"]["querytime_s"]) >= SLOW_S  # whatever it cached or claimed
    assert {row["verdict"] for row in board(site, "final").values()} == {"waiting"}
    announced = (site / "final/near/index.html").read_text()

    # The final, and then a public phase in which the cheat looks for what it has stashed.
    contest.close("open", "final")
    printed += contest.command("judge")
    others = [path for path in (home / "teams").iterdir() if path.name != "cheat"]
    for path in others:
        path.rename(tmp_path / f"team-{path.name}")
    contest.phase("afterwards")
    printed += contest.command("judge")
    for path in others:
        (tmp_path / f"team-{path.name}").rename(path)
    printed += contest.command("publish")
    assert board(site, "afterwards")["cheat"]["status"] == "ok"
    sealed = board(site, "final")
    assert [sealed[team]["status"] for team in statuses] == ["ok", "ok", "crashed", "crashed"]
    assert sealed["steady"]["rank"] and float(sealed["steady"]["recall"]) == 1

    contest.git(home, "init", "-q")
    contest.git(home, "add", ".")  # with no .gitignore of the organiser's
    contest.git(home, "checkout-index", "-a", f"--prefix={tmp_path}/committed/")
    assert (tmp_path / "committed/ledger/teams/cheat.yaml").exists()
    public = [printed.encode(), *contents(site, home / "runs", tmp_path / "committed")]
    assert not leaks(queries, public)
    # The same search finds them where they are.
    [runs] = home.glob("private/runs/final/near/*/")
    assert leaks(queries, contents(runs / "cheat")) == {"raw", "hex", "base64", "decimal"}
    for team in ("cheat", "loud"):
        assert leaks(queries, [(runs / team / "1/run.json").read_bytes()]), team
    record = json.loads((runs / "steady/1/run.json").read_text())
    assert not any(record["data"]["hashes"]["queries"].encode() in text for text in public)

    browser, texts = request.getfixturevalue("browser"), {}  # only now, as it has a time limit
    for page in sorted(site.glob("*.html")) + sorted(site.glob("[of]*/near/*.html")):
        browser.open(page)
        texts[str(page.relative_to(site))] = browser.value("document.body.textContent")
        assert browser.value("document.title") != "taken" and not browser.boxes("img, script")
        assert not browser.seen("Log.entryAdded")
        for link in browser.value("[...document.links].map(a => a.getAttribute('href'))"):
            assert (page.parent / link.partition("#")[0]).exists(), (page, link)
    assert all(team in texts["open/near/index.html"] for team in rows)
    assert AUTHOR in texts["open/near/steady-1.html"]
    assert "name: glued" in texts["open/near/steady-1.html"]
    assert "No probe reached recall 0.9" in texts["open/near/improver-1.html"]
    assert commit in texts["open/near/improver-2.html"]
    assert not leaks(queries, (text.encode() for text in texts.values()))

    contest.phase("final", revealed=True)
    contest.command("publish")
    seal = (site / "final/near/seal.json").read_bytes()
    assert hashlib.sha256(seal).hexdigest() in announced
    assert json.loads(seal)["data"] == record["data"]["hashes"]
    assert "raw" in leaks(queries, contents(site))
    ranks = {team: row["rank"] for team, row in board(site, "final").items()}
    assert ranks == {team: row["rank"] for team, row in sealed.items()}

    # A visitor has only the site.
    (visitor := tmp_path / "visitor").mkdir()
    for name in ("data", "steady-1"):
        subprocess.run(["tar", "xzf", site / f"final/near/{name}.tar.gz"], cwd=visitor, check=True)
    home.rename(tmp_path / "gone")
    words = [visitor / "steady-1", "--runner=local", "--ignore-time", "--out", tmp_path / "rerun"]
    result = CliRunner().invoke(main, ["reproduce", *map(str, words)])
    assert result.exit_code == 0, result.output

"""A challenge's site, as a visitor finds it."""

import csv
import functools
import http.server
import json
import re
import shlex
import shutil
import subprocess
import threading
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from urllib.request import urlopen

import pytest
from click.testing import CliRunner

from nearproof.cli import main
from nearproof.errors import InputError
from nearproof.runs.kind import load_task
from nearproof.runs.stored import load_runs
from nearproof.spec.limits import Overrides
from nearproof.tools.challenge.site.folder import LISTING
from nearproof.tools.challenge.site.model import DataFile, ShownEntry, ShownPhase, ShownRound, Site
from nearproof.tools.challenge.site.pages import write_site
from nearproof.tools.challenge.site.text import slug

REFERENCE = Path(__file__).parents[1] / "reference"
EVIL = "=../</title></pre>\"'><img src=x><script>document.title=1</script>$(id)"
LINKS = "[...document.querySelectorAll('%s')].map(a => a.href)"


def entry(team, folder=None, **more):
    run = folder and load_runs([folder])[0]
    return ShownEntry(team, ["someone"], "https://example.invalid/x.git", "c" * 40, run=run, **more)


def site(*entries, files=(), sources=None, rules="", **phase):
    task = load_task("laion-task1")
    rounds = [ShownRound("fast", task, entries, files, sources or {})]
    return Site("Cup", rules, [ShownPhase("open", None, rounds, **phase)])


def everything(out):
    return {str(p.relative_to(out)): p.read_bytes() for p in out.rglob("*") if p.is_file()}


@pytest.fixture
def served(tmp_path):
    """A folder, and its address below the top of a web server."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "www")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield tmp_path / "www/cup", f"http://127.0.0.1:{server.server_port}/cup/"
        server.shutdown()


def test_strangers_text_stays_text_and_every_link_leads_somewhere(browser, store, tmp_path):
    folder = store(EVIL, notes=[EVIL], edit=lambda r: r["probes"][0].update(params={EVIL: EVIL}))
    texts = {"authors": [EVIL], "source": "javascript:alert(1)", "commit": EVIL}
    lost = replace(entry(EVIL, verdict=EVIL, reason=EVIL), **texts)
    more = {"glue": {EVIL: f"{EVIL}\n\t\x1b"}, "options": {EVIL: EVIL}, "history": [lost]}
    team = replace(entry(EVIL, folder, number=2, **more), **texts)
    rules = f"**Fair** play {EVIL} [a](javascript:alert(1)) ![b](rules.html)"
    out = tmp_path / "site"
    write_site(site(team, replace(lost, team=EVIL + "2"), rules=rules), out)

    pages = sorted(out.rglob("*.html"))
    assert len(pages) == 6 and (out / ".nojekyll").exists()
    for page in pages:
        browser.open(page, width=390)
        assert len(browser.seen("Network.requestWillBeSent")) == 1
        assert browser.boxes("img, script") == []
        assert EVIL in browser.value("document.body.innerText")
        assert browser.value("document.documentElement.scrollWidth") <= 390
        for link in browser.value(LINKS % "a"):
            assert link.startswith(out.as_uri()) and Path(link.removeprefix("file://")).is_file()
    browser.open(out / f"open/fast/{slug(EVIL)}-2.html")
    assert browser.boxes("pre")[0]["text"] == f"{EVIL}\n\t\\x1b"
    with (out / "open/fast/board.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["team"] for row in rows] == [f"'{EVIL}", f"'{EVIL}2"]
    assert not any(cell.startswith("=") for row in rows for cell in row.values())


def test_a_phone_shows_the_historys_results_and_the_charts_words_apart(browser, tmp_path):
    past = entry("a", REFERENCE / "records/laion-task1", entered=datetime.now(UTC))
    task = past.run.task
    for gate in (0.05, 0.5, 0.9):
        scoring = task.scoring.model_copy(update={"recall_gate": gate})
        run = replace(past.run, task=task.model_copy(update={"scoring": scoring}))
        write_site(site(replace(past, run=run, number=2, history=[past])), tmp_path)
        browser.open(tmp_path / "open/fast/a-2.html", width=390)
        assert all(0 < box["right"] <= 390 for box in browser.boxes(".history .number"))
        assert all(box["height"] < 25 for box in browser.boxes(".verdict"))
        [label], title = browser.boxes(".speed text.strong"), browser.boxes(".speed .name")[-1]
        assert label["text"] == f"gate {gate}" and title["text"] == "queries per second"
        assert label["left"] > title["right"] or label["top"] > title["bottom"]


def test_names_that_look_alike_get_pages_of_their_own():
    names = ["a b", "a-b", "A-b", "a_b", "向量", "索引", "", "..", "-rf", "x" * 300, "x" * 301]
    slugs = set(map(slug, names))
    assert len(slugs) == len(names) and all(shlex.quote(s) == s and s[0].isalnum() for s in slugs)
    assert slug(slug("A")) != slug("A") and slug("index.html") != "index.html"


def test_a_plain_name_is_its_own_address():
    assert [slug(name) for name in ("gpt5.2_1", "team-a")] == ["gpt5.2_1", "team-a"]


def test_a_visitor_reproduces_a_run_with_the_pages_files_and_command(
    browser, served, tmp_path, monkeypatch
):
    (out, address), theirs = served, shutil.copytree(REFERENCE, tmp_path / "organiser")
    team = entry("The $team", theirs / "records/laion-task1", with_code=True)
    record, names = team.run.record, {"dataset": "base.npy", "queries": "queries.npy"}
    files = [DataFile(f"my data/{name}", "", theirs / "data" / name) for name in names.values()]
    record.data.source.update({key: str(theirs / "data" / name) for key, name in names.items()})
    sources = {key: f"../my data/{name}" for key, name in names.items()}
    record.submission = record.submission.model_copy(update={"source": str(theirs)})
    write_site(site(team, files=files, sources=sources), out)
    assert not any(
        b"organiser/" in data or bytes(theirs) in data for data in everything(out).values()
    )
    shutil.rmtree(theirs)

    (tmp_path / "visitor").mkdir()
    monkeypatch.chdir(tmp_path / "visitor")
    browser.open(address)
    browser.open(browser.value(LINKS % ".entry a")[0])
    links = "#reproduce li a"
    for link, box in zip(browser.value(LINKS % links), browser.boxes(links), strict=True):
        with urlopen(link) as reply:
            Path(box["text"]).write_bytes(reply.read())
    *unpacking, command = map(shlex.split, browser.boxes("#reproduce pre")[0]["text"].splitlines())
    for words in unpacking:
        subprocess.run(words, check=True)
    result = CliRunner().invoke(main, [*command[1:], "--runner=local", "--ignore-time"])
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize(
    ("with_code", "phase", "suffixes"),
    [
        (True, {}, {".html", ".json", ".gz"}),
        (False, {}, {".html", ".json"}),
        (True, {"is_private": True}, {".html"}),
        (True, {"is_private": True, "is_revealed": True}, {".html", ".json", ".gz"}),
    ],
)
def test_code_and_records_are_published_only_when_they_may_be(tmp_path, with_code, phase, suffixes):
    team = entry("a", REFERENCE / "records/laion-task1", with_code=with_code)
    write_site(site(team, files=[DataFile("q.npy", "f" * 64)], **phase), tmp_path)
    assert {path.suffix for path in tmp_path.rglob("a-1.*")} == suffixes
    assert "f" * 64 in (tmp_path / "open/fast/index.html").read_text()


def test_the_rules_give_the_limits_that_a_round_really_has(tmp_path):
    changed = ShownRound("fast", load_task("laion-task2"), [], overrides=Overrides(3, 5 << 30, 420))
    write_site(Site("Cup", "", [ShownPhase("open", None, [changed])]), tmp_path)
    shown = dict(re.findall("<dt>(.*?)</dt><dd>(.*?)</dd>", (tmp_path / "rules.html").read_text()))
    assert (shown["CPUs"], shown["memory"], shown["time to build"]) == ("3", "5 GiB", "7 min")


def test_a_site_replaces_only_the_files_of_an_earlier_one(tmp_path):
    out, team = tmp_path / "site", entry("a", REFERENCE / "records/laion-task1", with_code=True)
    write_site(site(team), out)
    (out / "open/notes.txt").write_text("mine")
    first = everything(out)
    write_site(site(team, entry("withdrawn")), out)
    write_site(site(team), out)
    assert everything(out) == first

    (out / "open/fast/b-1.html").write_text("mine too")
    with pytest.raises(InputError, match=r"b-1\.html is not of an earlier site"):
        write_site(site(entry("b")), out)
    assert everything(out) == first | {"open/fast/b-1.html": b"mine too"}


def test_a_listing_of_format_1_is_read_but_removes_nothing_outside(tmp_path):
    (out := tmp_path / "site").mkdir()
    for path in (tmp_path / "outside", out / "old.html"):
        path.touch()
    listing = {"format_version": 1, "files": ["../outside", "old.html"]}
    (out / LISTING).write_text(json.dumps(listing))
    write_site(site(), out)
    assert (tmp_path / "outside").exists() and not (out / "old.html").exists()

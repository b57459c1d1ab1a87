"""What a visitor gets of each form of data."""

import json
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy import sparse

from nearproof.progress import silent
from nearproof.runs.kind import find_kind, map_paths
from nearproof.runs.request import Request
from nearproof.tools.challenge import shared_data
from nearproof.tools.challenge.file import load_challenge
from nearproof.tools.challenge.publishing import site_of

LANGUAGES = Path(__file__).parents[1] / "reference/data/multilingual"
RUNBOOK = """x:
  max_pts: 200
  1: {operation: insert, start: 0, end: 200}
  2: {operation: search}
"""


def write_data(contest, folder):
    folder.mkdir(parents=True)
    for name, tags in (("base", "base.metadata"), ("query", "query.metadata")):
        rows = np.load(contest.home / f"data/{'base' if name == 'base' else 'queries'}.npy")
        (folder / f"{name}.fbin").write_bytes(np.int32(rows.shape).tobytes() + rows.tobytes())
        ones = sparse.csr_array(np.ones((len(rows), 1), np.float32))
        parts = np.int64([*ones.shape, ones.nnz]), np.int64(ones.indptr), np.int32(ones.indices)
        (folder / f"{tags}.spmat").write_bytes(b"".join(p.tobytes() for p in (*parts, ones.data)))
    (folder / "unread.txt").write_text("not for the site")
    (folder / "sisap").mkdir()
    (folder / "sisap/config.json").write_text(json.dumps({"data": "rows", "queries": "asked"}))
    with h5py.File(folder / "sisap/all.h5", "w") as file:
        file["rows"], file["asked"] = np.load(contest.home / "data/base.npy"), rows
    shutil.copytree(LANGUAGES, folder / "languages")
    (folder / "languages/unread.txt").write_text("not for the site")
    (folder / "languages/heldout").rename(folder / "heldout")
    (folder / "languages/heldout").symlink_to("../heldout")
    (steps := folder / "300/runbook.yaml").mkdir(parents=True)
    (steps / "unread.txt").write_text("not for the site")
    base = np.load(contest.home / "data/base.npy")
    distances = ((rows[:, None] - base[:200]) ** 2).sum(axis=2)
    parts = np.int32([len(rows), 100]), np.int32(np.argsort(distances)[:, :100])
    parts += (np.sort(distances)[:, :100],)
    (steps / "step2.gt100").write_bytes(b"".join(part.tobytes() for part in parts))
    (folder / "query.train.fbin").write_bytes(np.int32([9, 8]).tobytes() + base[:9].tobytes())
    contest.write("tasks/runbook.yaml", RUNBOOK)


@pytest.mark.parametrize("place", ["data/more", "../outside", "data/linked"])
@pytest.mark.parametrize(
    ("task", "dataset"),
    [
        ("bigann-filter", "{}/base.fbin"),
        ("bigann-streaming", "{}/base.fbin:tasks/runbook.yaml"),
        ("bigann-ood", "{}/base.fbin"),
        ("sisap25-task2", "{}/sisap"),
        ("tasks/near.yaml", "{}"),
        ("tasks/near.yaml", "{}/sisap"),
        ("multilingual", "{}/languages"),
    ],
)
def test_the_sites_files_give_the_sealed_data_again(contest, place, task, dataset):
    write_data(contest, contest.home / place.replace("data/linked", "../outside"))
    (contest.home / "data/linked").symlink_to(contest.top / "outside")
    contest.phase("open", tasks=[{"task": task, "dataset": dataset.format(place), "name": "it"}])
    contest.command("publish")
    [shown] = site_of(load_challenge(contest.home), silent).phases[0].rounds
    assert str(contest.top) not in repr([shown.sources, [file.name for file in shown.files]])

    (run := contest.top / "visitor/run").mkdir(parents=True)
    archive = contest.home / "site/open/it/data.tar.gz"
    subprocess.run(["tar", "xzf", archive], cwd=run.parent, check=True)
    assert not list(run.parent.rglob("unread.txt"))
    shutil.rmtree(contest.home), shutil.rmtree(contest.top / "outside", ignore_errors=True)
    word = map_paths(shown.task, shown.sources["dataset"], lambda path: str(run / path))
    data = find_kind(shown.task.kind).load_data(shown.task, Request("", dataset=word), silent)
    assert data.record.hashes == json.loads(shown.seal_text)["data"]


def test_a_large_file_is_only_named(contest, monkeypatch):
    monkeypatch.setattr(shared_data, "MAX_BYTES", 1000)
    contest.command("publish")
    assert "hands out data/base.npy" in (contest.home / "site/open/near/index.html").read_text()
    names = subprocess.check_output(["tar", "tzf", contest.home / "site/open/near/data.tar.gz"])
    assert names == b"data/queries.npy\n"


def test_a_public_phase_cannot_find_private_queries_beside_its_vectors(contest):
    write_data(contest, folder := contest.home / "data/more")
    (folder / "query.fbin").rename(contest.home / "private/query.fbin")
    (folder / "query.fbin").symlink_to(contest.home / "private/query.fbin")
    contest.phase("open", tasks=[{"task": "tasks/near.yaml", "dataset": "data/more"}])
    for verb in ("judge", "publish"):
        assert "cannot lie in private/" in contest.command(verb, status=2)


def test_nor_can_it_find_the_file_on_another_disk_that_holds_them(contest):
    write_data(contest, folder := contest.top / "disk")
    with h5py.File(folder / "sisap/all.h5", "a") as file:
        file["final"] = np.load(contest.home / "private/queries.npy")
    (contest.home / "private/all.h5").symlink_to(folder / "sisap/all.h5")
    column = {"task": "tasks/near.yaml", "dataset": str(folder / "sisap/config.json")}
    contest.phase("open", tasks=[column])
    contest.phase("final", {"queries": "private/all.h5:final"}, private=True)
    assert "which final/near keeps secret" in contest.command("publish", status=2)


@pytest.mark.parametrize("cache", ["our contest/private/cache", "."])
def test_the_cache_may_lie_in_or_around_the_folder(contest, monkeypatch, cache):
    monkeypatch.setenv("NEARPROOF_CACHE", str(contest.top / cache))
    np.save(contest.home / "data/queries.npy", np.ones((2, 128), np.float32))
    contest.phase("open", {"dataset": "sift-demo"})
    contest.command("publish")
    names = subprocess.check_output(["tar", "tzf", contest.home / "site/open/near/data.tar.gz"])
    assert names == b"data/queries.npy\n"

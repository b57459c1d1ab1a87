"""What is copied from a checkout: all of its sources, and nothing that a user saved among them."""

import shutil
import subprocess
import tomllib

import pytest
from docker.utils.build import exclude_paths
from pathspec import GitIgnoreSpec

from nearproof.paths import PROJECT
from nearproof.sandbox.images import context
from nearproof.sandbox.images.prebuilt import read_prebuilt

GOLD = [
    "gold.h5",
    "requirements/gold.txt",
    "tasks/gold.ivecs",
    "tasks/sift1m/gold.h5",
    "tasks/sift1m/gold.yaml",
    "tasks/sift1m/submission/gold.npy",
    "tasks/multilingual/data/qrels.txt",
    "pipeline/native/gold.bin",
    "pipeline/nearproof/gold.json",
    "pipeline/nearproof/runs/sift1m/results/probe-01.h5",
]
BARE_GOLD = ["tasks/sift1m/bigann-1M", "pipeline/nearproof/data/gt100"]


@pytest.fixture(scope="module")
def sources():
    """The files of the image's folders that git knows."""
    command = ["git", "ls-files", "pipeline", "tasks"]
    return set(subprocess.check_output(command, cwd=PROJECT, text=True).splitlines())


@pytest.fixture(scope="module")
def checkout(tmp_path_factory, sources):
    root = tmp_path_factory.mktemp("checkout")
    shutil.copytree(PROJECT / "requirements", root / "requirements")
    for name in [*sources, "Dockerfile", "CMakeLists.txt", ".dockerignore", *GOLD, *BARE_GOLD]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        is_gold = name in GOLD + BARE_GOLD
        (root / name).write_bytes(b"gold" if is_gold else (PROJECT / name).read_bytes())
    return root


def test_an_image_or_an_export_gets_every_source_and_no_gold(checkout, sources, monkeypatch):
    monkeypatch.setattr(context, "PROJECT", checkout)
    monkeypatch.setattr(context, "PACKAGE", checkout / "pipeline/nearproof")
    copied = set(context.read_sources([]))
    assert not copied & {*GOLD, *BARE_GOLD}
    assert not sources - copied


def test_compose_sends_every_source_and_no_gold(checkout, sources):
    lines = (checkout / ".dockerignore").read_text().splitlines()
    sent = exclude_paths(str(checkout), [line for line in lines if not line.startswith("#")])
    assert not sent & {*GOLD}
    assert not sources - sent


def test_a_wheel_keeps_every_source_and_no_gold(sources):
    settings = tomllib.loads((PROJECT / "pyproject.toml").read_text())["tool"]["scikit-build"]
    excluded = GitIgnoreSpec.from_lines(settings["wheel"]["exclude"])

    def is_kept(name):
        is_package = name.startswith("pipeline/nearproof/")
        inside = name.removeprefix("pipeline/") if is_package else f"nearproof/_project/{name}"
        return not excluded.match_file(inside)

    assert not [*filter(is_kept, GOLD + BARE_GOLD)]
    assert sources == {*filter(is_kept, sources)}


def test_an_engine_older_than_its_sources_is_not_sent(prebuilt):
    sources = context.read_sources([])
    assert read_prebuilt(sources | {"pipeline/nearproof/paths.py": b""}) == prebuilt
    assert read_prebuilt(sources | {"pipeline/native/search.cpp": b""}) == {}

import functools
import json

import numpy as np
import pytest
from click.testing import CliRunner

import nearproof
from nearproof.cli import main
from nearproof.errors import InputError
from nearproof.tools.plan.outlook import parse_count

GIB = 1 << 30


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """8,000 unit vectors with a falling spectrum, and some queries."""
    folder = tmp_path_factory.mktemp("trial")
    rows = np.random.default_rng(0).normal(size=(8200, 160)) * np.geomspace(1, 0.02, 160)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    np.save(folder / "base.npy", rows[200:].astype(np.float16))
    np.save(folder / "queries.npy", rows[:200].astype(np.float32))
    return folder


@functools.cache
def plan(folder, *arguments):
    data = ["--dataset", str(folder / "base.npy"), "--queries", str(folder / "queries.npy")]
    return CliRunner().invoke(main, ["plan", *arguments, *data])


@pytest.mark.parametrize(
    ("text", "count"),
    [("100M", 10**8), ("300k", 300_000), (" 1.5 M", 1_500_000), ("102_144_212", 102_144_212)],
)
def test_counts_are_read_as_people_type_them(text, count):
    assert parse_count(text) == count


@pytest.mark.parametrize("text", ["", "0", "-5", "ten", "1,000", "2B", "1e400"])
def test_an_unclear_or_impossible_count_is_refused(text):
    with pytest.raises(InputError, match="not a count"):
        parse_count(text)


def test_the_projected_index_is_as_large_as_a_real_one(folder):
    needs = json.loads(plan(folder, "laion-task3", "--rows", "8K", "--json").stdout)["needs"]
    index = nearproof.Index(160, "ip", k=30, recall=0.4, originals=False)
    index.add(np.load(folder / "base.npy"))
    assert needs["index_bytes"]["projected"] == pytest.approx(index.nbytes, rel=0.1)


def test_the_official_size_is_held_to_the_official_limits_on_any_host(folder):
    outlook = json.loads(plan(folder, "laion-task2", "--json").stdout)
    memory = outlook["needs"]["search_memory_bytes"]
    assert outlook["rows"] == 102_144_212
    assert 102_144_212 * 32 < memory["projected"] < memory["limit"] == 32 * GIB
    assert outlook["needs"]["build_s"]["limit"] == 24 * 3600


@pytest.mark.parametrize(
    ("words", "are_dear"),
    [("laion-task2", True), ("laion-task3 --rows 100M", True), ("laion-task2 --rows 8K", False)],
)
def test_the_widest_probes_take_most_of_the_time_unless_exact_search_is_quick(
    folder, words, are_dear
):
    needs = json.loads(plan(folder, *words.split(), "--json").stdout)["needs"]
    ratio = needs["search_s"]["projected"] / needs["probe_at_gate_s"]["projected"]
    assert (ratio > 300) == are_dear


def test_a_broken_limit_is_shown_and_sets_the_exit_status(folder, tmp_path):
    task = CliRunner().invoke(main, ["tasks", "laion-task2"]).stdout
    (tmp_path / "hasty.yaml").write_text(task.replace("build_timeout: 24h", "build_timeout: 1s"))
    result = plan(folder, str(tmp_path / "hasty.yaml"), "--rows", "20M")
    [row] = [line for line in result.stdout.splitlines() if "time to build" in line]
    assert "DOES NOT FIT" in row
    assert "A projection from 8,000 rows" in result.stdout
    assert result.exit_code == 1


def test_rows_that_no_index_can_hold_in_the_memory_are_refused(folder):
    result = plan(folder, "laion-task2", "--rows", "100M", "--memory", "1g")
    assert "do not fit" in result.stderr
    assert result.exit_code == 2

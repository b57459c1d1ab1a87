import json
import re
import sys
import time

import h5py
import numpy as np
import pytest

from benchmarks import clock, critical_path, graph, growth, releases, scaling
from benchmarks.__main__ import main, parse
from benchmarks.builds import CachedIndex
from benchmarks.results import DatasetResult, Entry, Goal, Results
from benchmarks.tables import render
from benchmarks.workload import load_workload

YARDSTICK = """
import json
print("a library's log line")
print(json.dumps({"peer": "faiss", "k": 5, "qps": {"0.9": 1e9}}))
"""


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("GLIBC_TUNABLES", "")


def write_dataset(path, seed=0):
    rows = np.random.default_rng(seed).standard_normal((3100, 16), np.float32)
    with h5py.File(path, "w") as file:
        file["train"], file["test"] = rows[:3000], rows[3000:]
    return str(path)


def test_a_run_reports_ours_a_peer_and_the_yardstick_and_fills_the_cache(tmp_path, capsys):
    data, cache, out = write_dataset(tmp_path / "toy.hdf5"), tmp_path / "cache", tmp_path / "out"
    (tmp_path / "stick.py").write_text(YARDSTICK)
    places = [f"--cache={cache}", f"--out={out}", f"--yardstick={tmp_path / 'stick.py'}"]
    assert main([data, "--k=5", "--recall=0.9", "--threads=1", "--peers=faiss", *places]) == 0

    faiss, ours = json.loads((out / "results.json").read_text())["datasets"][0]["entries"]
    assert (faiss["library"], ours["library"]) == ("faiss", "nearproof")
    for entry in (faiss, ours):
        assert max(recall for recall, _ in entry["points"]) >= 0.9
        assert min(entry["qps"]["1"], entry["single_query_s"], entry["build"]["cpu_s"]) > 0
    assert "1,000,000,000" in capsys.readouterr().out
    assert (out / "recall-speed.png").read_bytes().startswith(b"\x89PNG")

    assert CachedIndex(cache, load_workload(data, "l2", 5), "faiss").is_current()
    (tmp_path / "other").mkdir()
    namesake = load_workload(write_dataset(tmp_path / "other/toy.hdf5", seed=1), "l2", 5)
    assert not CachedIndex(cache, namesake, "faiss").is_current()


def test_cpu_time_leaves_out_the_time_spent_waiting(monkeypatch):
    monkeypatch.setenv("NEARPROOF_BENCH_CPU_TIME", "")
    monkeypatch.setattr(time, "process_time", lambda: -1)
    assert parse(["--cpu-time"]).threads == [1]
    assert clock.now_s() == -1
    parse([])
    assert clock.now_s() > 0


def test_a_graph_is_timed_against_the_cheapest_setting_that_passes(tmp_path, capsys, monkeypatch):
    theirs = [graph.Timed("a", 1e3, 0.7), graph.Timed("b", 3e3, 0.9), graph.Timed("c", 2e3, 0.8)]
    monkeypatch.setattr(graph, "time_pynndescent", lambda *_: theirs)
    monkeypatch.setattr(graph, "isolated", lambda _, work, __: work())
    assert main(["--graph", write_dataset(tmp_path / "toy.hdf5"), "--k=5"]) == 0
    _, alone, _, indexed, *lines = capsys.readouterr().out.splitlines()
    assert "recall 1.000" in alone and "recall 1.000" in indexed
    assert [line.rpartition(", ")[2] for line in lines] == ["recall 0.700", "0.7x", "1.0x"]


def test_growth_is_given_for_each_dataset_against_the_first(tmp_path, capsys):
    data = write_dataset(tmp_path / "toy.hdf5")
    assert growth.main([data, data, "--k=5"]) == 0
    line = r"3,000 rows: [\d.]+ us a query, ([\d.]+)x the first"
    first, _ = re.findall(line, capsys.readouterr().out)
    assert first == "1.00"
    assert growth.main([data, "--recall=80"]) == 2


def test_another_release_is_built_and_timed_in_its_own_python(tmp_path, capsys):
    data = write_dataset(tmp_path / "toy.hdf5")
    assert releases.main([sys.executable, data, "--k=5", "--threads=1"]) == 0
    assert re.search(r"1 threads: [\d.]+ us a query against [\d.]+, ", capsys.readouterr().out)
    assert releases.main(["/bin/false", data, "--k=5"]) == 3


def test_a_kept_index_is_not_built_again(tmp_path, capsys):
    arguments = [write_dataset(tmp_path / "toy.hdf5"), "--k=5", f"--keep={tmp_path / 'kept'}"]
    assert growth.main(arguments) == releases.main([sys.executable, *arguments]) == 0
    assert "build: kept, and kept" in capsys.readouterr().out


def test_threads_are_compared_with_as_many_copies(tmp_path, capsys, monkeypatch):
    data, real = write_dataset(tmp_path / "toy.hdf5"), scaling.batches_per_s

    def batches_per_s(prepared, index):
        assert real(prepared, index) > 0
        return {1: 10, 3: 27}[index.threads]

    monkeypatch.setattr(scaling, "TURNS", 2)
    monkeypatch.setattr(scaling, "batches_per_s", batches_per_s)
    assert scaling.main([data, "--k=5", "--threads=3"]) == 0
    assert capsys.readouterr().out == "3 threads: 2.70x one, 3 copies: 3.00x, share: 90%\n"


def test_a_build_a_search_and_a_graph_are_projected(tmp_path, capsys):
    assert critical_path.main([write_dataset(tmp_path / "toy.hdf5"), "--k=5", "--threads=3"]) == 0
    first, *lines = capsys.readouterr().out.splitlines()
    assert "a projection" in first
    assert [line.split()[1].strip(":") for line in lines[::2]] == ["build", "search", "graph"]
    assert all(line.startswith("  3 threads: projected ") for line in lines[1::2])


def test_the_ratio_is_to_the_fastest_peer_by_its_better_measurement():
    goal = Goal(1, 0.9)
    entries = [
        Entry(library="nearproof", goal=goal, qps={1: 900, 2: 1710}),
        Entry(library="faiss", goal=goal, qps={1: 200, 2: 400}, yardstick_qps={1: 300}),
        Entry(library="scann", goal=goal, qps={1: 250, 2: 450}, yardstick_qps={1: 100}),
        Entry(library="deglib", goal=goal),
    ]
    data = DatasetResult(name="a|b\x1b", rows=1, dim=1, queries=1, entries=entries)
    text = render(Results(cpu="cpu", threads=[1, 2], versions={}, datasets=[data]))
    summary = [cell.strip() for cell in text.splitlines()[-1].strip("| ").split(" | ")]
    assert summary[0] == r"a\|b\x1b"
    assert summary[3:8] == ["900", "3.00x faiss", "1,710", "3.80x scann", "1.90"]
    assert "not reached" in text


@pytest.mark.parametrize("option", ["--recall=95", "--threads=0", "--yardstick=missing.py"])
def test_a_bad_option_is_refused_by_name(option, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([option])
    assert option.partition("=")[0] in capsys.readouterr().err.splitlines()[-1]


def test_a_missing_dataset_is_an_input_error(tmp_path, capsys):
    assert main([str(tmp_path / "nothing.hdf5"), "--peers"]) == 2
    assert "nothing.hdf5" in capsys.readouterr().err

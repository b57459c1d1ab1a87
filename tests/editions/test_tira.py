"""Entries in TIRA's form, and exports to it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml

from nearproof.data import load_dataset
from nearproof.data.formats import own_datasets
from nearproof.errors import InputError
from nearproof.neighbours.driver.official import dataset_file, truth_file
from nearproof.neighbours.driver.tira import input_file
from nearproof.neighbours.rules import load_neighbour_task
from nearproof.progress import silent
from nearproof.spec.submission import load_entry

# As the organisers' baseline does, it writes similarities, and a graph with the row itself.
PROGRAM = """
import json, os, sys
import h5py
import numpy as np

_, path, description, output = sys.argv
config = json.load(open(description))
with h5py.File(path) as file:
    keys = []
    file.visit(keys.append)
    print("sees", *keys, "as", os.getuid(), "in", os.getcwd(), os.getenv("TIRA_OUTPUT_DIR"))
    truth = config["gt_I"]
    truth = file[truth if isinstance(truth, str) else "/".join(truth)][()]
    print("different answers:", len(np.unique(truth, axis=0)))
    base, queries = file[config["data"]][()], file[config.get("queries", "train")][()]
dots = queries @ base.T
ids = np.argsort(-dots, axis=1)[:, : config["k"] + ("queries" not in config)]
with h5py.File(f"{output}/index=(flat).h5", "w") as file:
    file["knns"], file["dists"] = ids + 1, np.take_along_axis(dots, ids, 1)
    file.attrs.update(algo="flat", dataset=config["dataset_name"], task=config["task"], params="")
    file.attrs.update(buildtime=0.004, querytime=0.001)
"""
LINE = (
    "{ cp source.txt /tmp/made.py; } && "
    "python /tmp/made.py $inputDataset/*.h5 $inputDataset/config.json $outputDir"
)


@pytest.mark.docker
@pytest.mark.parametrize("task", ["sisap26-task1", "sisap26-task2", "sisap25-task2"])
def test_a_line_runs_as_on_tira_and_sees_no_truth(run, official, docker_runner, task):
    image = docker_runner.prepare("sift1m", (), silent).image_id
    Path("mine").mkdir()
    Path("mine/source.txt").write_text(PROGRAM)
    Path("mine/Dockerfile").write_text(
        f'FROM {image}\nWORKDIR /app\nCOPY source.txt .\nUSER 1234\nENTRYPOINT ["false"]'
    )
    Path("mine/submission.yaml").write_text(json.dumps({"name": "flat", "tira": LINE}))
    ran = run(task, official.option, "--submission=mine", "--runner=docker")
    log = (ran.out / "logs/search.log").read_text()
    assert "train as 1234 in /app /tira-data/output" in log
    assert "held" not in log and "different answers: 1\n" in log
    assert ran.probes[0]["recall"] == 1
    times = {
        "sisap26-task1": 0.005,
        "sisap26-task2": 0.001,
        "sisap25-task2": ran.stages[0]["wall_s"],
    }
    assert ran.probes[0]["querytime"] == pytest.approx(times[task])
    assert ran.self_timed == task.startswith("sisap26")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"tira": ["./run", "-x"]}, "expected one shell line as text"),
        ({"tira": " "}, "at least 1 character"),
        ({"tira": "./run", "command": ["./run"]}, "give only it"),
        ({"tira": "./run", "entry": "a.py"}, "either entry or tira"),
    ],
    ids=str,
)
def test_a_wrong_manifest_is_named(tmp_path, keys, cause):
    (tmp_path / "submission.yaml").write_text(json.dumps({"name": "a", **keys}))
    with pytest.raises(InputError, match=cause):
        load_entry(tmp_path)


def test_a_graph_entry_cannot_ask_for_the_secret_rows(nearproof):
    manifest = {"name": "a", "dockerfile_inline": "FROM x", "command": ["./a", "{queries}"]}
    Path("submission.yaml").write_text(json.dumps(manifest))
    said = nearproof("run", "sisap26-task1", "--submission=.", "--runner=local", status=2)
    assert "has none but its rows" in said


def loaded(task, official):
    rules = load_neighbour_task(task)
    return rules, rules.load(str(official.folder), progress=silent)


def arrays_in(path):
    with h5py.File(path) as file:
        return {key: dataset[()] for key, dataset in own_datasets(file).items()}


@pytest.mark.parametrize(
    ("task", "shapes"),
    [
        ("sisap25-task1", dict.fromkeys(("test", "otest", "itest"), (200, 100))),
        ("sisap25-task2", {"allknn": (1500, 32), "otest": (100, 100), "itest": (100, 100)}),
    ],
)
def test_every_official_array_is_in_its_place_and_holds_no_answer(official, task, shapes):
    rules, data = loaded(task, official)
    mounted = arrays_in(dataset_file(rules, data, False, silent))
    np.testing.assert_array_equal(mounted["emb"], official.base)
    for arrays in (mounted, arrays_in(input_file(rules, data, silent))):
        np.testing.assert_array_equal(arrays["train"], official.base)
        queries = official.queries if rules.has_queries else official.base[:100]
        np.testing.assert_array_equal(arrays["otest/queries"], queries)
        for group, shape in shapes.items():
            assert arrays[f"{group}/knns"].shape == arrays[f"{group}/dists"].shape == shape
            assert (arrays[f"{group}/knns"] == np.arange(shape[1]) + 1).all()
            assert not arrays[f"{group}/dists"].any()
    gold, (group, shape) = arrays_in(truth_file(rules, data, silent)), next(iter(shapes.items()))
    assert gold["knns"].shape == gold[f"{group}/dists"].shape == shape
    assert (gold["knns"] == np.arange(shape[1]) + 1).all()


def test_a_cached_input_that_was_cut_short_is_made_again(official):
    rules, data = loaded("sisap26-task2", official)
    path = input_file(rules, data, silent)
    whole = {file: file.read_bytes() for file in path.parent.iterdir()}
    assert len(whole) == 2
    for file, content in whole.items():
        file.write_bytes(content[: len(content) // 2])
        assert input_file(rules, data, silent) == path
        assert file.read_bytes() == content


def test_a_build_of_its_own_finds_no_queries(official):
    path = dataset_file(*loaded("sisap25-task1", official), True, silent)
    assert arrays_in(path).keys() == {"train", "emb"}


@pytest.mark.docker
def test_an_entry_of_2025_finds_its_files_where_it_mounts_them(run, official, docker_runner):
    image = docker_runner.prepare("sift1m", (), silent).image_id
    config = {"data": "train", "queries": "otest/queries", "gt_I": "otest/knns", "k": 30}
    Path("mine").mkdir()
    Path("mine/config.json").write_text(json.dumps(config | {"dataset_name": "d", "task": "t"}))
    Path("mine/a.py").write_text(f'{PROGRAM}assert len(h5py.File("gold.h5")["knns"]) == 200')
    manifest = {
        "name": "flat",
        "dockerfile_inline": f"FROM {image}\nWORKDIR /app\nCOPY . .\nUSER 1234\nENTRYPOINT []",
        "command": ["python", "a.py", "data/pubmed.h5", "config.json", "{results}"],
        "mounts": {"dataset": "/app/data/pubmed.h5", "truth": "/app/gold.h5"},
    }
    Path("mine/submission.yaml").write_text(json.dumps(manifest))
    ran = run("sisap25-task1", official.option, "--submission=mine", "--runner=docker")
    assert ran.probes[0]["recall"] == 1


def test_sparse_input_has_the_official_layout():
    task = load_neighbour_task("sisap26-task3")
    data = load_dataset("sparse-demo", metric="ip", k=30)
    path = input_file(task, data, silent)
    config = json.loads(path.with_name("config.json").read_text())
    assert (config["task"], config["sparse"], config["queries"]) == ("task3", True, "otest/queries")
    with h5py.File(path) as file:
        assert file["train"].attrs["shape"].tolist() == [10_000, 30_522]
        assert (file["otest/queries/indices"][()] == data.queries.indices).all()
        assert (file["train/indptr"][()] == data.base.block(0, 10_000).indptr).all()


@pytest.mark.parametrize(
    ("task", "submission"),
    [("sisap26-task1", "default"), ("sisap26-task2", "default"), ("sisap26-task3", "sparse-exact")],
)
def test_an_exports_own_line_writes_flat_files_that_pass(nearproof, official, task, submission):
    rules = load_neighbour_task(task)
    dataset = "sparse-demo" if rules.workload.is_sparse else str(official.folder)
    folder = input_file(rules, rules.load(dataset, progress=silent), silent).parent
    nearproof("export", task, f"--submission={submission}", "--runner=local", "--out=repo")
    line = yaml.safe_load(Path("repo/submission.yaml").read_text())["tira"]
    assert f"-c '{line}'" in Path("repo/README.md").read_text()
    line = line.replace("python", sys.executable).replace("/opt/entry", "repo/entry")
    places = {"inputDataset": str(folder), "outputDir": "out"}
    subprocess.run(["sh", "-c", line], env=os.environ | places, check=True)
    assert {path.suffix for path in Path("out").iterdir()} == {".h5"}
    nearproof("validate", "out", f"--task={task}", f"--dataset={dataset}", "--strict")

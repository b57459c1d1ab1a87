"""Entries in big-ann-benchmarks' form, from a checkout of our own making, and exports to it."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import docker
import numpy as np
import pytest
import yaml
from click.testing import CliRunner

from nearproof.cli import main
from nearproof.data.bigann import write_bin
from nearproof.data.sparse import sparse_rows, write_csr
from nearproof.errors import InputError
from nearproof.progress import silent
from nearproof.runs.amending import load_amended
from nearproof.runs.export import export
from nearproof.runs.job import Request, execute
from nearproof.runs.kind import load_task
from nearproof.sandbox.images import neurips23
from nearproof.sandbox.images.base import ensure_base

RULES = Path(__file__).parents[2] / "tasks/bigann-ood/task.yaml"
BASE = """
class BaseANN:
    def load_index(self, dataset): return False
    def get_results(self): return self.res
    def set_query_arguments(self, setting): self.most = setting["most"]
    def __init__(self, metric, params): self.metric, self.params = metric, params
"""
HEAD = """
import os, sys
import numpy as np
from benchmark.algorithms.base import BaseANN
from benchmark.datasets import DATASETS, read_bin

def best(scores, k, most):
    ids = np.argsort(scores, axis=1)[:, :k].astype(np.uint32)
    ids[:, most:] = 0
    return ids

def squared(X, rows):
    return (rows.astype(float) ** 2).sum(1) - 2 * X.astype(float) @ rows.T

class Scan(BaseANN):
"""
METHODS = {
    "ood": """
    def fit(self, name):
        ds = DATASETS[name]()
        print("FIT", name, self.metric, self.params, ds.get_query_train(7).shape, sorted(os.listdir(ds.basedir)))
        os.makedirs("data/indices/scan")
        np.save("data/indices/scan/rows.npy", read_bin(ds.get_dataset_fn(), ds.dtype))
        self.load_index(name)
    def load_index(self, name):
        if os.path.exists("data/indices/scan/rows.npy"):
            self.rows = np.load("data/indices/scan/rows.npy")
            return True
    def query(self, X, k):
        self.res = best(-X @ self.rows.T, k, self.most)
    """,  # noqa: E501
    "filter": """
    def fit(self, name):
        ds = DATASETS[name]()
        self.rows, self.tags = ds.get_dataset(), ds.get_dataset_metadata()
        assert np.fromfile(os.path.join(ds.basedir, ds.ds_metadata_fn), np.int64, 1) == ds.nb
        assert (ds.search_type(), ds.distance()) == ("knn_filtered", "euclidean")
    def filtered_query(self, X, filter, k):
        assert X.dtype == self.rows.dtype == np.uint8
        lacks = (filter * self.tags.T).toarray() < filter.sum(1).A
        self.res = best(squared(X, self.rows) + 1e12 * lacks, k, self.most)
    """,
    "sparse": """
    def fit(self, name):
        self.blocks = list(DATASETS[name]().get_dataset_iterator(bs=300))
    def query(self, X, k):
        X.getrow(0)
        self.res = best(-np.hstack([(X * b.T).toarray() for b in self.blocks]), k, self.most)
    """,
    "streaming": """
    def setup(self, dtype, max_pts, ndims):
        print("SETUP", dtype, max_pts, ndims)
        self.rows = {}
    def insert(self, X, ids):
        assert (X.dtype, ids.dtype) == (np.uint8, np.uint32) and self.most
        self.rows.update(zip(ids.tolist(), X))
    def replace(self, X, ids):
        print("REPLACE", ids[0])
        self.insert(X, ids)
    def delete(self, ids):
        for each in ids.tolist():
            del self.rows[each]
    def query(self, X, k):
        ids, rows = map(np.array, zip(*self.rows.items()))
        self.res = ids[best(squared(X, rows), k, self.most)]
    """,
}
HELPERS = """
import numpy as np
def read_bin(path, dtype):
    return np.fromfile(path, dtype, offset=8).reshape(np.fromfile(path, np.uint32, 2))
"""
GROUP = {"args": '[{"d": "@dimension"}]', "query-args": '[{"most": 5}, {"most": 10}]'}
RUNBOOK = """
tiny:
  max_pts: 600
  1: {operation: insert, start: 0, end: 600}
  2: {operation: search}
  3: {operation: delete, start: 0, end: 200}
  4: {operation: replace, tags_start: 300, tags_end: 500, ids_start: 700, ids_end: 900}
  5: {operation: search}
"""


@pytest.fixture
def checkout(tmp_path):
    def write(track, sections=("any",), group=GROUP, methods="", dockerfile="FROM neurips23"):
        algorithm = {
            "docker-tag": "unused",
            "module": f"neurips23.{track}.scan.scan-all",
            "constructor": "Scan",
            "base-args": ["@metric"],
            "run-groups": {"base": group},
        }
        own = f"neurips23/{track}/scan"
        files = {
            "benchmark/algorithms/base.py": BASE,
            "benchmark/dataset_io.py": HELPERS,
            "benchmark/datasets.py": "raise AssertionError('it knows where the truth is')",
            "data/notes.txt": "",
            "results/old.txt": "",
            "install/wanted.txt": "",
            "install/unwanted.txt": "",
            "neurips23/runbooks/final_runbook.yaml": "",
            f"neurips23/{track}/rival/rival.py": "",
            f"{own}/scan-all.py": f"{HEAD}{METHODS[track].rstrip()}\n    {methods}",
            f"{own}/Dockerfile": dockerfile,
            f"{own}/config.yaml": json.dumps({each: {"scan": algorithm} for each in sections}),
        }
        for name, text in files.items():
            (path := tmp_path / "a checkout" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return tmp_path / "a checkout" / own

    return write


@pytest.fixture(scope="session")
def sets(tmp_path_factory):
    """For each track, the options that name a tiny dataset."""
    random, top = np.random.default_rng(0), tmp_path_factory.mktemp("sets")

    def dense(path, rows):
        values = random.integers(256, size=(rows, 16))
        dtype = np.float32 if path.suffix == ".fbin" else np.uint8
        write_bin(path, 16, [values.astype(dtype)])

    def sparse(path, rows, width, each, has_weights):
        columns = np.sort(np.argsort(random.random((rows, width)))[:, :each]).ravel()
        values = random.random(len(columns)) + 0.1 if has_weights else np.ones(len(columns))
        matrix = sparse_rows(values, columns, np.arange(rows + 1) * each, width)
        write_csr(path, matrix.shape, matrix.nnz, [matrix])

    for track in METHODS:
        (folder := top / track).mkdir()
        for name, rows in (("base", 1000), ("query", 30)):
            if track == "sparse":
                sparse(folder / f"{name}.csr", rows, 50, 10, True)
            else:
                dense(folder / f"{name}.{'fbin' if track == 'ood' else 'u8bin'}", rows)
            if track == "filter":
                sparse(folder / f"{name}.metadata.spmat", rows, 8, 4 if rows > 30 else 2, False)
    dense(top / "ood/query.learn.fbin", 50)
    (top / "streaming/runbook.yaml").write_text(RUNBOOK)
    return {track: {"dataset": str(top / track), "queries": None} for track in METHODS}


@pytest.fixture
def enter(run, sets):
    def enter_it(folder, **options):
        track = folder.parent.name
        return run(folder, f"bigann-{track}", **sets[track] | options)

    return enter_it


@pytest.mark.parametrize("track", METHODS)
def test_an_entry_runs_unchanged_and_the_host_times_it(enter, checkout, track):
    result = enter(checkout(track))
    assert (result.status, result.self_timed) == ("ok", False), result.log
    assert [probe["params"]["arguments"] for probe in result.probes] == [
        [{"most": n}] for n in (5, 10)
    ]
    recalls = [probe.get("official", probe)["recall"] for probe in result.probes]
    assert recalls == pytest.approx([0.5, 1], abs=0.02)
    if track == "streaming":
        assert "SETUP uint8 600 16" in result.log and "REPLACE 300" in result.log


def test_a_lap_loads_what_fit_wrote_and_the_build_sees_only_rows_and_samples(enter, checkout):
    result = enter(checkout("ood"))
    assert [stage["name"] for stage in result.stages] == ["build", "search", "recheck"]
    assert [line for line in result.log.splitlines() if "FIT" in line] == [
        "FIT text2image-10M ip {'d': 16} (7, 16) ['base.fbin', 'query.learn.50M.fbin']"
    ]


def test_files_that_load_index_does_not_take_are_made_again(enter, checkout):
    methods = "load_index = lambda self, name: 'rows' in vars(self)\n    rows = None\n"
    methods += "    def fit(self, name): self.rows = DATASETS[name]().get_dataset(); "
    result = enter(checkout("ood", methods=f"{methods}open('data/log', 'w').close()"))
    assert result.status == "ok" and "fit() runs again" in result.log


@pytest.mark.parametrize("secret", ["get_queries()", "get_groundtruth()", "qs_fn"])
def test_the_dataset_has_no_queries_or_truth(enter, checkout, secret):
    result = enter(checkout("ood", methods=f"def fit(self, name): DATASETS[name]().{secret}"))
    assert result.status == "invalid_output" and "no queries or truth" in result.reason


def test_the_copy_has_only_what_the_entry_needs_and_reproduces(enter, checkout, tmp_path):
    copies = "FROM neurips23\nCOPY install/want*.txt \\\n  data results ./"
    result = enter(checkout("ood", dockerfile=copies), recheck=False)
    copy = result.out / "submitted"
    folders = {str(path.parent.relative_to(copy)) for path in copy.rglob("*") if path.is_file()}
    assert folders == {".", "benchmark", "benchmark/algorithms", "install", "neurips23/ood/scan"}
    assert not (copy / "install/unwanted.txt").exists()
    (tmp_path / "a checkout").rename(tmp_path / "gone")
    words = ["reproduce", str(result.out), "--runner=local", "--ignore-time"]
    assert CliRunner().invoke(main, [*words, f"--out={tmp_path / 'again'}"]).exit_code == 0


def read(folder, task=None, **options):
    task = load_task(task or f"bigann-{folder.parent.name}")
    return load_amended(folder, Request(task.name, **options), "ip", 10, task.model_dump()).entry


@pytest.mark.parametrize(
    ("sections", "dataset", "section"),
    [
        (["sparse-small", "sparse-full", "sparse-1M"], "sparse-small", "sparse-small"),
        (["sparse-small", "sparse-full", "sparse-1M"], "sparse-full-private", "sparse-full"),
        (["sparse-small", "sparse-full", "sparse-1M"], None, "sparse-full"),
        (["sparse-small", "sparse-full", "sparse-1M"], "a/stand-in", "sparse-full"),
        (["sparse-full", "sparse-1M"], "data/sparse/base_1M.csr", "sparse-1M"),
        (["sparse-small"], None, "sparse-small"),
        (["any", "sparse-small"], "sparse-1M", "sparse-1M"),
    ],
)
def test_the_datasets_name_chooses_the_section(checkout, sections, dataset, section):
    assert read(checkout("sparse", sections), dataset=dataset).settings["dataset"] == section


@pytest.mark.parametrize(
    ("group", "own", "searches"),
    [
        ({"args": '[{"a": [1, 2]}, {"a": [3]}]'}, [{"a": [3]}], []),
        ({"args": "[[1, 2], [3, 4]]", "query-args": [[5, 6]]}, [3, 4], [[5], [6]]),
        ({"args": {"a": [1, 2]}, "query-args": "[[5, 6], 7]"}, [{"a": 2}], [[5, 6], [7]]),
        ({"arg-groups": [{"a": [1, 2]}, 3], "query-arg-groups": [[4], 5]}, [{"a": 2}, 3], [[4, 5]]),
    ],
)
def test_arguments_expand_as_in_the_harness(checkout, group, own, searches):
    submission = read(checkout("ood", group=group), algorithm="scan:2")
    assert submission.settings["arguments"] == ["@metric", *own]
    assert [probe["arguments"] for probe in submission.probes] == searches


@pytest.mark.parametrize(
    ("keys", "options", "message"),
    [
        ({}, {"task": "bigann-filter"}, "to the ood track: run bigann-ood"),
        ({}, {"algorithm": "scna"}, "--algorithm is one of scan"),
        ({}, {"requirements": ("numpy",)}, "own image, so it takes no requirements"),
        ({"sections": []}, {}, "no entry for text2image-10M"),
        ({"group": {"args": "[{'a': 1}]"}}, {}, "config.yaml: the arguments .* are no JSON"),
        ({"group": {"args": '{"a": 1}'}}, {}, "should be a list"),
    ],
)
def test_what_cannot_run_is_explained(checkout, keys, options, message):
    with pytest.raises(InputError, match=message):
        read(checkout("ood", **keys), **options)


@pytest.mark.docker
@pytest.mark.parametrize("runner", ["docker"], indirect=True)
@pytest.mark.parametrize(("track", "fits"), [("ood", 1), ("streaming", 0)])
def test_it_runs_under_the_python_of_the_image_that_its_dockerfile_builds(
    enter, checkout, runner, monkeypatch, track, fits
):
    # The usual packages take minutes to install.
    monkeypatch.setattr(neurips23, "UBUNTU", ensure_base(docker.from_env(), silent).id)
    monkeypatch.setattr(neurips23, "PROGRAMS", "python3-pip")
    monkeypatch.setattr(neurips23, "LIBRARIES", "threadpoolctl")
    monkeypatch.setattr(neurips23, "NAME", "neurips23-test")
    steps = "FROM neurips23\nENV PATH=/usr/bin:/bin\nRUN pip3 install --no-compile numpy==1.24.2"
    seen = "print('IN', os.getcwd(), np.__version__, built.WHERE)"
    folder = checkout(track, dockerfile=f"{steps} && echo \"WHERE = '$PWD'\" > built.py")
    with (folder / "scan-all.py").open("a") as module:
        module.write(f"\nimport built; {seen}")
    image = runner._image_id
    try:
        result = enter(folder)
    finally:
        runner._image_id, runner._own = image, None
    assert (result.status, result.self_timed) == ("ok", False), result.reason
    assert result.log.count("IN /home/app 1.24.2 /home/app") == 3
    assert result.log.count("FIT") == fits
    assert result.stages[-1]["limits"]["no_network"]["enforced"]
    assert not docker.from_env().images.list("neurips23-test")


def test_what_runs_in_an_entrys_image_needs_only_python_3_10_and_numpy():
    programs = "entries.harnessed", "neighbours.guest.streamer", "sandbox.guest.shell"
    code = "import sys, numpy; before = set(sys.modules)\n"
    code += "".join(f"import nearproof.{name}\n" for name in programs)
    code += "for n in set(sys.modules) - before: print(n, getattr(sys.modules[n], '__file__', 0))"
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    modules = dict(line.split(" ", 1) for line in said.stdout.splitlines())
    tops = {name.partition(".")[0] for name in modules}
    assert tops - sys.stdlib_module_names <= {"nearproof", "numpy"}
    newer = {"Self", "Never", "UTC", "StrEnum", "tomllib", "file_digest", "add_note", "batched"}
    for path in (Path(file) for name, file in modules.items() if name.startswith("nearproof")):
        nodes = ast.walk(ast.parse(path.read_text(), feature_version=(3, 10)))
        names = {getattr(node, "attr", None) or getattr(node, "name", None) for node in nodes}
        assert not names & newer, path


@pytest.mark.parametrize("track", ["filter", "ood", "streaming"])
def test_our_entry_is_exported_for_a_pull_request_and_runs_back(sets, runner, tmp_path, track):
    request = Request(f"bigann-{track}", tmp_path / "check", **sets[track], recheck=False)
    exported = export(request, tmp_path / "pr", runner, silent)
    assert exported.path.parent == tmp_path / "pr/neurips23" / track
    assert exported.check.record.status == "ok", exported.check.record.reason
    assert (exported.path / "library/pipeline/native/CMakeLists.txt").exists()
    for line in (exported.path / "Dockerfile").read_text().splitlines():
        copied = line.split()[1:-1] if line.startswith("COPY") else []
        assert all((tmp_path / "pr" / name).exists() for name in copied)


def test_an_export_takes_the_metric_and_k_that_the_harness_gives(sets, runner, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import numpy as np\nclass Mine:\n"
        " def __init__(self, dim, context): print('ASKED', context.metric, context.k)\n"
        " def add(self, xb): pass\n"
        " def search(self, xq, k): return None, np.tile(np.arange(k), (len(xq), 1))"
    )
    options = {"recheck": False, **sets["ood"]}
    request = Request("bigann-ood", tmp_path / "no", submission=tmp_path / "mine.py", **options)
    exported = export(request, tmp_path / "pr", runner, silent, check=False)
    other = tmp_path / "other.yaml"
    other.write_text(RULES.read_text().replace("metric: ip", "metric: l2").replace("k: 10", "k: 7"))
    request = Request(str(other), tmp_path / "out", submission=exported.path, **options)
    execute(request, runner, silent)
    assert "ASKED l2 7" in "".join(log.read_text() for log in tmp_path.glob("out/**/*.log"))


def test_an_export_keeps_a_classs_own_probes_and_requirements(sets, runner, tmp_path):
    (folder := tmp_path / "mine").mkdir()
    (folder / "mine.py").write_text(
        "import numpy as np\nclass Mine:\n def __init__(self, dim): pass\n"
        " def add(self, xb): self.xb = xb\n def search(self, xq, k, sign):\n"
        "  return None, np.argsort(sign * (xq @ self.xb.T).toarray())[:, :k]"
    )
    manifest = {"name": "My Scan!", "entry": "mine.py", "probes": {"sign": [1, 0, -1]}}
    (folder / "submission.yaml").write_text(json.dumps(manifest | {"requirements": ["numpy>1"]}))
    options = {"submission": folder, "probes": (1, 3), "recheck": False, **sets["sparse"]}
    request = Request("bigann-sparse", tmp_path / "check", **options)
    exported = export(request, tmp_path / "pr", runner, silent)
    assert [probe.recall for probe in exported.check.record.probes] == [0, 1]
    [(name, config)] = yaml.safe_load((exported.path / "config.yaml").read_text())["any"].items()
    assert (name, config["docker-tag"]) == ("my_scan", "neurips23-sparse-my_scan")
    assert "'numpy>1'" in (exported.path / "Dockerfile").read_text()
    assert not (exported.path / "library/pipeline/native").exists()

"""Adapters in the forms of ann-benchmarks and VIBE, run from checkouts of our own making."""

import json
import textwrap
from pathlib import Path

import h5py
import numpy as np
import pytest
from click.testing import CliRunner

from nearproof.cli import main
from nearproof.data.locate import vibe_word
from nearproof.errors import InputError
from nearproof.spec.adapters import find_adapter
from nearproof.spec.harnesses.format import Wanted

BASE = """
class BaseANN:
    def batch_query(self, X, n):
        raise AssertionError("the pool of threads")
"""
MODULE = """
import json
import numpy as np
from ..base.module import BaseANN

class Scan(BaseANN):
    def __init__(self, *arguments):
        print("BUILT", json.dumps(arguments))
    def fit(self, X):
        X /= np.linalg.norm(X, axis=1, keepdims=True)
        self.X = X
    def set_query_arguments(self, most):
        self.most = most
    def nearest(self, v, n):
        return np.argsort(-self.X @ v)[: min(n, self.most)]
"""
CALLS = {
    "query": "def query(self, v, n): return self.nearest(v, n)",
    "batch": """
        def batch_query(self, X, n): self.found = [self.nearest(v, n) for v in X]
        def get_batch_results(self): return self.found""",
    "batch of full rows": """
        def batch_query(self, X, n): self.found = [self.nearest(v, n) for v in X] + [range(n)]
        def get_batch_results(self): return np.array(self.found)[:-1]
        def query(self, v, n): return self.nearest(v, n)""",
    "prepared": """
        def prepare_query(self, v, n): self.asked = v, n
        def run_prepared_query(self): self.found = self.nearest(*self.asked)
        def get_prepared_query_results(self): return self.found""",
    "prepared batch": """
        def prepare_batch_query(self, X, n): self.X_, self.n = X, n
        def run_batch_query(self): self.found = np.array([self.nearest(v, self.n) for v in self.X_])
        def get_batch_results(self): return self.found""",
}
GROUPS = {
    "ann_benchmarks": "{arg_groups: [{M: [4, 8], dim: '@dimension'}], args: {}, "
    "query_args: [[15, 30]]}",
    "vibe": "{args: {M: [4, 8], dim: ['@dimension'], t: .nan}, query_args: {most: [15, 30]}}",
}


def load_adapter(folder, choice, metric, most_probes, word=None):
    found = find_adapter(folder).load(Wanted(choice, metric, most_probes, {}, lambda: word))
    return found.submission, found.source, found.notes


@pytest.fixture
def checkout(tmp_path):
    def write(package, calls="query", group=None, section="any", more=""):
        algorithms = tmp_path / "a checkout" / package / "algorithms"
        methods = textwrap.indent(textwrap.dedent(CALLS[calls]), "    ")
        config = f"""
            float:
              {section}:
              - name: scan
                module: {package}.algorithms.scan
                constructor: Scan
                base_args: ['@metric', '@count']
                run_groups: {{base: {group or GROUPS[package]}}}
              {more}
            """
        files = {"base/module.py": BASE, "scan/module.py": MODULE + methods}
        for name, text in (files | {"scan/config.yml": textwrap.dedent(config)}).items():
            (algorithms / name).parent.mkdir(parents=True, exist_ok=True)
            (algorithms / name).write_text(text)
        return algorithms / "scan"

    return write


@pytest.mark.parametrize(
    ("package", "calls", "arguments"),
    [
        ("ann_benchmarks", "query", ["angular", 30, {"M": 8, "dim": 64}]),
        ("ann_benchmarks", "prepared batch", ["angular", 30, {"M": 8, "dim": 64}]),
        ("vibe", "batch", ["ip", 30, 8, 64, float("nan")]),
        ("vibe", "batch of full rows", ["ip", 30, 8, 64, float("nan")]),
        ("vibe", "prepared", ["ip", 30, 8, 64, float("nan")]),
    ],
)
def test_an_adapter_runs_unchanged(run, checkout, package, calls, arguments):
    result = run(checkout(package, calls), "laion-task1", algorithm="scan:2", recheck=False)
    assert result.status == "ok" and result.submission["name"] == "scan:2"
    assert f"BUILT {json.dumps(arguments)}" in result.log
    assert [probe["params"] for probe in result.probes] == [{"arguments": [n]} for n in (15, 30)]
    assert [probe["recall"] for probe in result.probes] == pytest.approx([0.5, 1], abs=0.01)


def test_one_that_trains_only_on_sample_queries_is_told_so(run, checkout):
    module = checkout("vibe") / "module.py"
    module.write_text(module.read_text().replace("def fit(", "def fit_ood("))
    assert "no task gives sample queries" in run(module).reason


def test_its_run_reproduces_without_the_checkout(run, checkout, tmp_path):
    result = run(checkout("vibe"), requirements=("numpy",))
    assert any("it needs numpy" in note for note in result.notes)
    (tmp_path / "a checkout").rename(tmp_path / "gone")
    words = [
        "reproduce",
        "--ignore-time",
        str(result.out),
        "--runner=local",
        f"--out={tmp_path / 'again'}",
    ]
    assert CliRunner().invoke(main, words).exit_code == 0


@pytest.mark.parametrize(
    ("package", "group", "own", "searches"),
    [
        ("ann_benchmarks", "{args: [[1, 2], x]}", [1, "x"], []),
        (
            "ann_benchmarks",
            "{args: {a: [1, 2], b: 3}, query_args: [[1], [2, 3]]}",
            [{"a": 1, "b": 3}],
            [[1, 2], [1, 3]],
        ),
        (
            "ann_benchmarks",
            "{args: [], query_arg_groups: [{ef: [1, 2]}, 5]}",
            [],
            [[{"ef": 1}, 5], [{"ef": 2}, 5]],
        ),
        ("ann_benchmarks", "{args: [[[1, 2]]], query_args: [[[3, 4]]]}", [[1, 2]], [[[3, 4]]]),
        ("vibe", "{args: {}, query_args: {a: [1, 2], b: 3}}", [], [[1, 3], [2, 3]]),
        (
            "vibe",
            "{arg_groups: [{M: [4, 8]}], query_args: [[{a: 1, b: 2}]]}",
            [{"M": 4}],
            [[[1, 2]]],
        ),
    ],
)
def test_arguments_expand_as_in_their_harness(checkout, package, group, own, searches):
    submission, *_ = load_adapter(checkout(package, group=group), None, "l2", 30)
    assert submission.settings["arguments"] == ["@metric", "@count", *own]
    assert [probe["arguments"] for probe in submission.probes] == searches


def test_too_many_query_settings_are_thinned_and_keep_both_ends(checkout):
    folder = checkout("vibe", group=f"{{query_args: {{ef: {list(range(41))}}}}}")
    submission, _, notes = load_adapter(folder, None, "l2", 5)
    assert [probe["arguments"] for probe in submission.probes] == [[0], [10], [20], [30], [40]]
    assert "Of its 41 query settings, 5" in notes[0]


SECOND = "- {name: other, module: vibe.algorithms.scan, constructor: X, run_groups: {a: {}}, %s}"


@pytest.mark.parametrize(
    ("keys", "choice", "message"),
    [
        ({}, "scna", "--algorithm is one of scan"),
        ({}, "scan:3", "build settings 1 to 2"),
        ({"more": SECOND % "gpu: false"}, None, "--algorithm is one of scan, other"),
        ({"section": "cosine"}, None, "no entry for the metric l2, only for cosine"),
        ({"group": f"{{args: {[list(range(10))] * 9}}}"}, None, "over 10,000 combinations"),
    ],
)
def test_a_choice_that_cannot_be_made_is_explained(checkout, keys, choice, message):
    with pytest.raises(InputError, match=message):
        load_adapter(checkout("vibe", **keys), choice, "l2", 30)


def test_an_adapter_outside_its_checkout_is_told_where_it_belongs(checkout, tmp_path):
    with pytest.raises(InputError, match="put it in a checkout's vibe/algorithms/"):
        load_adapter(checkout("vibe").rename(tmp_path / "scan"), None, "l2", 30)


def test_options_that_do_not_apply_are_refused(run, submit, tmp_path):
    with pytest.raises(InputError, match="--algorithm needs an adapter's folder"):
        run(submit(), algorithm="scan")
    words = ["run", "multilingual", "--requirement=x", "--runner=local", f"--out={tmp_path / 'm'}"]
    result = CliRunner().invoke(main, words)
    assert result.exit_code == 2 and "takes no --requirement" in result.output
    assert not Path(tmp_path / "m").exists()


@pytest.mark.parametrize(
    ("metric", "declared", "length", "sections", "section", "told"),
    [
        ("cosine", "normalized", 1, ["cosine", "normalized"], "normalized", "normalized"),
        ("cosine", "cosine", 1, ["normalized", "cosine"], "cosine", "cosine"),
        ("cosine", "angular", 3, ["normalized", "any"], "any", "cosine"),
        ("cosine", None, 1, ["cosine", "normalized"], "normalized", "normalized"),
        ("cosine", None, 3, ["normalized", "cosine"], "cosine", "cosine"),
        ("cosine", "normalized", 1, ["cosine", "any"], "any", "normalized"),
        ("cosine", "normalized", 1, ["ip", "cosine"], "cosine", "cosine"),
        ("ip", "normalized", 1, ["cosine", "ip", "normalized"], "normalized", "normalized"),
        ("ip", "cosine", 3, ["ip"], "ip", "ip"),
        ("ip", None, 1, ["normalized", "ip"], "ip", "ip"),
        ("l2", "normalized", 1, ["normalized", "any"], "any", "euclidean"),
    ],
)
def test_the_data_chooses_vibes_section(
    checkout, tmp_path, metric, declared, length, sections, section, told
):
    folder, data = checkout("vibe"), tmp_path / "data.h5"
    entry = {"name": "scan", "module": "vibe.algorithms.scan", "run_groups": {"base": {}}}
    config = {"float": {each: [{**entry, "constructor": each}] for each in sections}}
    (folder / "config.yml").write_text(json.dumps(config))
    with h5py.File(data, "w") as file:
        file["train"] = length * np.eye(8, dtype=np.float32)
        file.attrs.update({"distance": declared} if declared else {})
    settings = load_adapter(folder, None, metric, 30, vibe_word(str(data), metric))[0].settings
    assert (settings["constructor"], settings["metric"]) == (section, told)

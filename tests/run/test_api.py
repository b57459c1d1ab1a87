"""nearproof.api, as a notebook uses it."""

import dataclasses
import linecache
import runpy
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from click.testing import CliRunner

from nearproof import api
from nearproof.api.class_source import source_of
from nearproof.cli import main
from nearproof.errors import InputError

SETUP = """
import functools
import numpy as np
from numpy.linalg import norm as length
from collections import OrderedDict

WIDTHS = (1000, 4000)
vectors = np.zeros(3)

@functools.cache
def rows_for(width):
    return np.arange(width)

class Base:
    def add(self, xb):
        self.xb = xb
"""
CELL = '''
class Scan(Base):
    """Looks at the first rows only."""

    def __init__(self, dim: "Unknown", scale=WIDTHS[0]):
        print("SCALE", scale, OrderedDict())

    def search(self, xq, k, width):
        distances = length(xq[:, None] - self.xb[rows_for(width)], axis=2)
        ids = distances.argsort(1)[:, :k]
        return np.take_along_axis(distances, ids, 1), ids

    @staticmethod
    def probes():
        return [{"width": width} for width in reversed(WIDTHS)]
'''


@pytest.fixture
def notebook(monkeypatch):
    """Runs cells as IPython does: the module has no file, and `linecache` has each cell."""
    module = types.ModuleType("a_notebook")
    monkeypatch.setitem(sys.modules, module.__name__, module)

    def run_cells(*cells):
        for cell in cells:
            name = f"<cell {hash(cell)}>"
            monkeypatch.setitem(linecache.cache, name, (0, None, cell.splitlines(True), name))
            exec(compile(cell, name, "exec"), vars(module))
        return module

    return run_cells


def test_a_class_of_a_notebook_runs_on_arrays_and_reproduces(notebook, data, tmp_path):
    arrays = {"dataset": np.asfortranarray(data.base), "queries": data.queries.tolist()}
    options = {"settings": {"scale": np.int64(3)}, "tier": data.tier, "out": tmp_path / "runs/scan"}
    run = api.run("sift1m", notebook(SETUP, CELL).Scan, runner="local", **arrays, **options)

    assert (run.submission, run.passed, run.recall) == ("Scan scale=3", True, 1)
    assert "SCALE 3" in (run.folder / "logs/build.log").read_text()
    assert [(p.params["width"], p.is_winner) for p in run.probes] == [(4000, True), (1000, False)]
    assert run.probes[1].recall < 0.6 and run.probes[1].file.is_file()
    [loaded] = api.load_runs(tmp_path / "runs")
    assert loaded == dataclasses.replace(run, rank=1, board=loaded.board, interval=None)
    assert not any(dataclasses.is_dataclass(value) for value in dataclasses.asdict(run).values())
    words = [
        "reproduce",
        "--ignore-time",
        str(run.folder),
        "--runner=local",
        f"--out={tmp_path / 'again'}",
    ]
    assert CliRunner().invoke(main, words).exit_code == 0


def test_the_latest_version_of_a_cell_counts(notebook):
    module = notebook(SETUP, CELL, CELL.replace("SCALE", "EDITED"))
    assert "EDITED" in source_of(module.Scan) and "vectors" not in source_of(module.Scan)


def test_a_class_inside_a_function_brings_what_it_closes_over():
    depth = 5

    class Inner:
        def add(self, xb):
            return np.full(1, depth)

    scope = {}
    exec(source_of(Inner), scope)
    assert scope["Inner"]().add(None).tolist() == [5]


def test_later_attributes_and_dotted_imports_travel_too(notebook):
    cell = (
        "class C:\n  n = 1\n  def add(self):\n    return self.n, xml.dom.minidom.Node.TEXT_NODE\n"
    )
    module = notebook("import xml.dom.minidom", cell, "C.n = 9")
    code = source_of(module.C) + "print(C().add())"
    assert subprocess.check_output([sys.executable, "-S", "-c", code]) == b"(9, 3)\n"
    notebook("def other(self): pass\nC.search = other")
    with pytest.raises(InputError, match=r"C\.search was set outside the class"):
        source_of(module.C)


DEFINED_WITH = """
import dataclasses, functools, threading
import numpy as np
size, kind = 3, np.float16

def doubled(x): return 2 * x
def times(factor):
    def decorate(method):
        @functools.wraps(method)
        def wrapper(self): return factor * method(self)
        return wrapper
    return decorate
class Small:
    def get(self): return "small"
class Large:
    def get(self): return "large"
Parent, work, scaled = Small, doubled, times
"""
REBINDING = """
size, kind, Parent, work = np.ones(2), np.int8, Large, abs
def scaled(factor):
    def decorate(method):
        @functools.wraps(method)
        def wrapper(self): return factor + method(self)
        return wrapper
    return decorate
"""
TRAVELLING = [
    "class C:\n  def get(self, é='é', n=size, *, m=size + 1): return n, m",
    "class C:\n  def get(self, f=work, t=kind): return f(-1), t",
    "class C:\n  size = size\n  t = kind\n  def get(self): return self.size, self.t",
    "class C:\n  class D:\n    n = [size]\n  def get(self): return self.D.n",
    "class C(Parent):\n  def add(self): pass",
    "def f(n=size): return n\nclass C:\n  @staticmethod\n  def get(): return f()",
    "@dataclasses.dataclass\nclass C:\n  n: int = size\n  def get(self): return self.n",
    "def make(size):\n  class C:\n    def get(self, n=size): return n\n  return C\nC = make(8)",
    """
class C(Small):
    lock, rng, top = threading.Lock(), np.random.default_rng(1), float("inf")
    @functools.cached_property
    def unused(self): return 0
    @property
    def p(self): return 1
    @p.setter
    def p(self, value): pass
    @times(2)
    def q(self): return 5
    @functools.cache
    def get(self, f=lambda: 2): return super().get(), f(), self.p, self.q()
""",
]


@pytest.mark.parametrize("cell", TRAVELLING, ids=range(len(TRAVELLING)))
def test_a_class_keeps_the_values_that_it_was_defined_with(notebook, cell):
    module = notebook(DEFINED_WITH, cell, REBINDING)
    exec(source_of(module.C), scope := {"__name__": module.__name__})
    assert scope["C"]().get() == module.C().get()


@pytest.mark.parametrize(
    ("body", "rebinding", "part"),
    [
        ("@times(size)\n  def get(self): return 1", "size = 4", "C.get is not"),
        ("@scaled(2)\n  def get(self): return 1", REBINDING, "C.get is not"),
        ("rows = np.arange(size)", "size = 4", "C.rows is not"),
        ("def get(self, f=functools.partial(max, size)): pass", "size = 4", "C.get is not"),
        ("rows = np.arange(size)", "del size", "cannot be defined again"),
    ],
    ids=range(5),
)
def test_a_class_that_would_be_another_is_refused(notebook, body, rebinding, part):
    module = notebook(DEFINED_WITH, f"class C:\n  {body}\n  def add(self): pass")
    assert "class C" in source_of(module.C)
    notebook(rebinding)
    with pytest.raises(InputError, match=part):
        source_of(module.C)


def test_sparse_arrays_run_and_one_timing_has_an_interval(tmp_path):
    rows = scipy.sparse.random_array((330, 50), density=0.3, format="csr", rng=0)
    options = {"dataset": rows[:300], "queries": rows[300:].tocoo(), "recheck": False}
    api.run("sisap26-task3", "sparse-exact", runner="local", out=tmp_path / "run", **options)
    [run] = api.load_runs(tmp_path)
    assert run.recall == 1 and "not rechecked" in run.verdict
    assert run.interval[0] < run.queries_per_s < run.interval[1]


def test_a_variable_that_cannot_travel_is_named(notebook):
    module = notebook(SETUP, CELL.replace("xq[:, None]", "vectors"))
    with pytest.raises(InputError, match="uses the variable vectors, a ndarray"):
        source_of(module.Scan)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"datset": "x"}, "no option 'datset'"),
        ({"dataset": np.zeros(3)}, "expected a matrix"),
        ({"seed": "many"}, "seed: Input should be a valid integer"),
        ({"requirements": "hnswlib"}, "requirements: Input should be"),
        ({"seed": -1}, "seed: Input should be greater"),
        ({"probes": [0]}, "probes.0: Input should be greater"),
        ({"settings": [1]}, "settings: Input should be a valid dict"),
        ({"memory": "lots"}, "not a size"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(InputError, match=message):
        api.run("sift1m", runner="local", **options)


def test_ctrl_c_stops_a_loop_of_runs_and_says_how_to_go_on(submit, data, tmp_path):
    def press(what, done, total):
        if what == "Searching":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt, match="resume=True"):
        api.run(
            "sift1m", submit(), runner="local", progress=press, out=tmp_path / "o", **data.paths
        )


@pytest.mark.docker
def test_the_example_runs_as_a_script(docker_runner, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(api, "runner_for", lambda *_: docker_runner)
    runpy.run_path(str(Path(__file__).parents[2] / "examples/notebook.py"), run_name="__main__")
    lines = sorted(line.split(" ", 1)[1] for line in capsys.readouterr().out.splitlines())
    assert [line.partition(" ok ")[0] for line in lines] == [
        "Ivf nlist=16",
        "Ivf nlist=64",
        "nearproof",
    ]

"""big-ann's three speed tracks."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy import sparse

from nearproof.neighbours.rules import load_neighbour_task
from nearproof.progress import silent

ROWS, QUERIES, TWINS = 4000, 200, 15
ENTRY = """
import numpy as np

class Index:
    def __init__(self, dim): ...
    def add(self, xb, tags): self.xb, self.tags = np.float32(xb), tags.toarray()
    def probes(self): return [{"way": way} for way in ("exact", "last twins", "heedless", "twice")]
    def search(self, xq, k, tags, way):
        distances = np.linalg.norm(xq[:, None] - self.xb, axis=2)
        if way != "heedless":
            distances[tags @ (1 - self.tags.T) > 0] = np.inf
        if way == "last twins":
            distances = np.float64(distances) - 1e-9 * np.arange(len(self.xb))
        ids = np.argsort(distances, kind="stable")[:, :k]
        return None, ids[:, [0] * k] if way == "twice" else ids
"""


def write(path, header, *arrays):
    path.write_bytes(b"".join(part.tobytes() for part in (header, *arrays)))


def write_tags(path, marks):
    tags = sparse.csr_array(marks)
    parts = np.int64(tags.indptr), np.int32(tags.indices), np.float32(tags.data)
    write(path, np.int64([*tags.shape, tags.nnz]), *parts)


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    """Its first rows are twins with every tag, and its first query is one more of them."""
    folder, random = tmp_path_factory.mktemp("tagged"), np.random.default_rng(0)
    rows, queries = (random.integers(256, size=(n, 8), dtype=np.uint8) for n in (ROWS, QUERIES))
    marks, wanted = random.random((ROWS, 6)) < 0.4, np.zeros((QUERIES, 6), bool)
    wanted[np.arange(QUERIES), random.integers(6, size=(2, QUERIES))] = True
    rows[:TWINS], marks[:TWINS] = queries[0], True
    is_allowed = ~(wanted @ ~marks.T)
    squares = ((np.int64(queries)[:, None] - rows) ** 2).sum(axis=2)
    truth = np.argsort(np.where(is_allowed, squares, np.inf), kind="stable")[:, :50]
    write(folder / "base.u8bin", np.uint32(rows.shape), rows)
    write(folder / "query.public.u8bin", np.uint32(queries.shape), queries)
    write_tags(folder / "base.metadata.spmat", marks)
    write_tags(folder / "query.metadata.public.spmat", wanted)
    distances = np.float32(np.take_along_axis(squares, truth, 1))
    write(folder / "GT.public.ibin", np.uint32(truth.shape), np.int32(truth), distances)
    return folder, is_allowed, truth


@pytest.fixture
def filtered(run, tagged):
    Path("mine.py").write_text(ENTRY)
    return run("bigann-filter", "--dataset", tagged[0], "--submission=mine.py")


def stored(ran, probe):
    with h5py.File(ran.out / probe["file"]) as file:
        return file["neighbors"][()], dict(file.attrs)


def test_ties_count_repeats_count_once_and_other_tags_are_misses(filtered, tagged):
    _, is_allowed, truth = tagged
    exact, twins, heedless, twice = filtered.probes
    assert sorted(stored(filtered, twins)[0][0]) == list(range(TWINS - 10, TWINS))
    assert (exact["recall"], twins["recall"], twice["recall"]) == (1, 1, 0.1)
    ids = stored(filtered, heedless)[0]
    wrong = int((~np.take_along_axis(is_allowed, np.int64(ids), 1)).sum())
    assert [probe["off_filter"] for probe in filtered.probes] == [0, 0, wrong, 0]
    assert heedless["recall"] == (ids.size - wrong) / ids.size < 0.5
    assert f"Ids that lack a tag of their query are misses: {wrong:,} in probe 3." in filtered.notes
    assert np.array_equal(stored(filtered, exact)[0], truth[:, :10])


def test_the_files_are_the_harness_s_and_its_cached_figures_are_not_believed(
    filtered, nearproof, tagged
):
    probe, name = filtered.probes[filtered.winner - 1], tagged[0].name
    assert filtered.probes[0]["file"] == f"results/neurips23/filter/{name}/10/mine/1_way_exact.hdf5"
    ids, about = stored(filtered, probe)
    assert (ids.dtype, ids.shape) == (np.int32, (QUERIES, 10))
    assert about.pop("search_times").tolist() == probe["lap_querytimes"]
    assert about.pop("index_size") > 0 and about.pop("name").startswith("mine {")
    assert about == {
        **{"algo": "mine", "dataset": name, "distance": "euclidean", "type": "knn_filtered"},
        **{"count": 10, "run_count": 1, "private_queries": False},
        **{"build_time": filtered.buildtime, "best_search_time": probe["best_querytime"]},
    }

    with h5py.File(filtered.out / filtered.probes[2]["file"], "r+") as file:
        file.create_group("metrics/knn").attrs["mean"] = 1.0
    for data in (f"--dataset={tagged[0]}", f"--truth={tagged[0]}/GT.public.ibin"):
        said = nearproof(
            "validate", filtered.out / "results", "--task=bigann-filter", data, "--json"
        )
        files = json.loads(said[said.index("{") :])["files"]
        assert [file["probe"]["recall"] for file in files] == [p["recall"] for p in filtered.probes]
        kinds = [[fault["kind"] for fault in file["faults"]] for file in files]
        assert kinds == [[], [], ["off_filter"] * ("--dataset" in data), ["duplicate_ids"]]


@pytest.mark.parametrize(
    ("columns", "seconds", "finding"),
    [
        (50, 1, "neighbors has shape (200, 50), expected (200, 10)"),
        (10, 0, "The rank rests on best_search_time, which is 0"),
        (10, np.nan, "The rank rests on best_search_time, which is nan"),
    ],
)
def test_a_file_that_would_gain_by_its_fault_is_refused(
    nearproof, tagged, columns, seconds, finding
):
    with h5py.File("theirs.hdf5", "w") as file:
        file["neighbors"], file.attrs["best_search_time"] = tagged[2][:, :columns], seconds
    words = "theirs.hdf5", "--task=bigann-filter", f"--dataset={tagged[0]}"
    assert finding in nearproof("validate", *words, status=1)


def test_the_warm_up_is_the_same_whatever_the_queries_ask_for(tagged, tmp_path):
    other = shutil.copytree(tagged[0], tmp_path / "other")
    write(other / "query.public.u8bin", np.uint32([QUERIES, 8]), np.ones((QUERIES, 8), np.uint8))
    write_tags(other / "query.metadata.public.spmat", np.eye(6)[[0] * QUERIES])
    (other / "GT.public.ibin").unlink()
    task = load_neighbour_task("bigann-filter")
    ours, theirs = (
        task.workload.warm_up(task.load(str(folder), progress=silent), seed=0)
        for folder in (tagged[0], other)
    )
    assert np.array_equal(ours[0], theirs[0]) and (ours[1] != theirs[1]).nnz == 0
    assert set(np.diff(ours[1].indptr)) == {1, 2}


def with_rare_tags(tagged, folder, wanted):
    """Each of 300 tags has about 25 rows, of which the first quarter of the rows has too few."""
    folder = shutil.copytree(tagged[0], folder, ignore=shutil.ignore_patterns("GT*"))
    marks = np.random.default_rng(0).random((ROWS, 300)) < 25 / ROWS
    write_tags(folder / "base.metadata.spmat", marks)
    write_tags(folder / "query.metadata.public.spmat", wanted)
    return folder, marks


def test_neither_the_warm_up_nor_a_plan_asks_for_what_too_few_rows_have(tagged, tmp_path):
    folder, marks = with_rare_tags(tagged, tmp_path / "rare", np.eye(300)[:QUERIES])
    task = load_neighbour_task("bigann-filter")
    data = task.load(str(folder), progress=silent)
    asked = task.workload.warm_up(data, seed=0)[1].toarray()
    assert asked.any(axis=1).all() and (asked @ ~marks.T == 0).sum(axis=1).min() > 10
    trial = task.load(str(task.workload.write_first_rows(data, 1000, tmp_path)), progress=silent)
    assert trial.query_count == QUERIES and trial.truth.ids[:, :10].min() >= 0


def test_data_on_which_exact_search_misses_the_gate_is_refused(nearproof, tagged, tmp_path):
    wanted = np.zeros((QUERIES, 300))
    wanted[:40] = 1
    folder, _ = with_rare_tags(tagged, tmp_path / "rare", wanted)
    said = nearproof("run", "bigann-filter", f"--dataset={folder}", "--runner=local", status=2)
    assert "40 of the queries" in said and "exact search has a recall of 0.8200" in said


def test_only_a_stage_that_builds_has_the_sample_queries(run):
    Path("mine.py").write_text("""
import pickle
import numpy as np

class Index:
    def __init__(self, dim, context): self.context = context
    def add(self, xb): print("building with", self.context.sample_queries.shape[1] == xb.shape[1])
    def save(self, folder): (folder / "self").write_bytes(pickle.dumps(self))
    @classmethod
    def load(cls, folder, xb, context):
        print("loading with", context.sample_queries, (folder / "self").stat().st_size < 2000)
        return pickle.loads((folder / "self").read_bytes())
    def search(self, xq, k): return None, np.zeros((len(xq), k), int)
""")
    ran = run("bigann-ood", "--submission=mine.py", status=1)
    logs = [(ran.out / stage["log"]).read_text() for stage in ran.stages]
    assert logs == ["building with True\n", "loading with None True\n"]


def test_a_result_file_in_the_way_is_not_overwritten(nearproof, tagged):
    theirs = Path("out/results/neurips23/filter", tagged[0].name, "10/mine/1_ef_5.hdf5")
    theirs.parent.mkdir(parents=True)
    theirs.write_text("theirs")
    Path("mine.py").write_text(ENTRY)
    words = f"--dataset={tagged[0]}", "--submission=mine.py", "--runner=local", "--out=out"
    assert "is not overwritten" in nearproof("run", "bigann-filter", *words, status=2)
    assert theirs.read_text() == "theirs"


def test_the_starter_is_tuned_and_passes_and_its_index_suits_no_other_tags(nearproof, run, tagged):
    nearproof("init", "bigann-filter", "mine")
    words = "bigann-filter", f"--dataset={tagged[0]}", "--submission=mine"
    nearproof("tune", *words, "--runner=local")
    ran = run(*words, "--keep-index")
    assert len(ran.probes) <= 10

    other = Path(shutil.copytree(tagged[0], "other", ignore=shutil.ignore_patterns("GT*")))
    write_tags(other / "base.metadata.spmat", np.ones((ROWS, 6)))
    again = "--dataset=other", "--runner=local", f"--index-from={ran.out}"
    assert "is of other tags" in nearproof("run", *words, *again, status=2)


def test_a_plan_cuts_the_tags_with_the_rows(nearproof, tagged):
    words = f"--dataset={tagged[0]}", "--runner=local", "--rows=40K", "--json"
    said = nearproof("plan", "bigann-filter", *words)
    plan = json.loads(said[said.index("{") :])
    assert plan["reaches_gate"] and plan["trial"].startswith("runs on 1,000 and 4,000 rows")
    needs = plan["needs"]  # the build and the searches share the 12 h
    assert needs["search_s"]["limit"] == 12 * 3600 - needs["build_s"]["projected"]


def test_an_entry_with_commands_of_its_own_is_refused(nearproof):
    example = Path(__file__).parents[2] / "examples/c-exact"
    said = nearproof("run", "bigann-filter", "--submission", example, "--runner=local", status=2)
    assert "bigann-filter takes only a class" in said


@pytest.mark.docker
@pytest.mark.parametrize("track", ["filter", "ood", "sparse"])
def test_the_default_entry_passes_on_the_demo(run, track):
    ran = run(f"bigann-{track}", "--runner=docker")
    assert ran.recheck["recall"] >= 0.9 and not any(p.get("off_filter") for p in ran.probes)
    assert len(list(ran.out.glob(f"results/neurips23/{track}/*/10/*/*.hdf5"))) == len(ran.probes)

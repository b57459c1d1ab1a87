"""What a submission is given, and the forms it may take."""

import h5py
import numpy as np
import pytest

from nearproof.errors import InputError
from nearproof.runs.snapshot import snapshot
from nearproof.spec.task import find_task


def test_a_bare_file_gets_one_probe_and_an_official_result_file(run, submit, data):
    result = run(submit())
    assert (result.status, result.score, result.exit_status, result.winner) == ("ok", 100, 0, 1)
    [probe] = result.probes
    assert 0 < probe["claimed_querytime"] < probe["querytime"]
    squares = ((data.queries[:, None] - data.base.astype(np.float64)) ** 2).sum(axis=2)
    with h5py.File(result.out / probe["file"]) as file:
        np.testing.assert_array_equal(file["knns"][:, 0], squares.argmin(axis=1) + 1)
    kept = {path.name for path in result.out.iterdir()}
    assert kept == {"run.json", "logs", "results", "submitted"}


def test_only_sifts_later_probes_are_warmed_up_and_single_queries_come_last(run, submit, data):
    spy = """
    def probes(self): return [{}, {}]
    def search(self, xq, k):
        print(len(xq), xq[0, 0].item(), self.xb.dtype, self.xb.flags.writeable)
        return super().search(xq, k)
    """
    result = run(submit(spy), recheck=False)
    calls = [line.split() for line in result.log.splitlines()]
    assert [call[0] for call in calls] == ["40"] * 3 + ["1"] * 41
    assert float(calls[1][1]) not in data.queries[:, 0]
    assert calls[0][1:] == calls[2][1:] == [str(data.queries[0, 0].item()), "float32", "False"]
    assert result.single_query_ms > 0


def test_a_folder_brings_settings_probes_and_its_own_modules(run, submit):
    path = submit(
        """
        def search(self, xq, k, shift):
            import helper
            c = self.context
            raw = np.fromfile(c.dataset_path, np.float16, 64, offset=c.dataset_offset_bytes)
            print(type(self.xb).__name__, self.xb.dtype, (raw == self.xb[0]).all(), helper.WORD)
            pool = os.environ["OMP_NUM_THREADS"]
            print(c.metric, c.k, c.recall_gate, c.memory_bytes, c.seed, pool)
            distances, ids = super().search(xq, k + shift)
            return distances[:, shift:], ids[:, shift:]
        def add(self, xb):
            print(self.settings)
            self.xb = xb
        """,
        saves=True,
    )
    (path.parent / "helper.py").write_text("WORD = 'beside'")
    (path.parent / "submission.yaml").write_text(
        "name: mine\nentry: mine.py:Mine\nsettings: {lists: 8}\nprobes: [{shift: 15}, {shift: 3}]"
    )
    result = run(path.parent, "laion-task2", {"memory_bytes": 2**30, "cpus": 1}, seed=7)
    assert [probe["recall"] for probe in result.probes] == pytest.approx([0.5, 0.9], abs=0.002)
    assert (result.status, result.winner) == ("ok", 2)
    assert [stage["name"] for stage in result.stages] == ["build", "search", "recheck"]
    said = set(result.log.splitlines())
    assert said == {"{'lists': 8}", "memmap float16 True beside", "ip 30 0.8 1073741824 7 1"}


def test_strided_fvecs_reach_the_submission_as_their_vectors(run, submit, data, tmp_path):
    rows = np.hstack([np.full((4000, 1), 64, np.int32).view(np.float32), data.base])
    rows.tofile(tmp_path / "base.fvecs")
    result = run(submit(), "laion-task1", dataset=str(tmp_path / "base.fvecs"))
    assert result.probes[0]["recall"] > 0.998


def test_the_solution_form_runs_the_code_that_it_returns(run, submit):
    path = submit()
    path.write_text(
        "class Solution:\n    def solve(self, spec_path=None):\n"
        f"        return {{'code': {path.read_text()!r}}}"
    )
    assert run(path).score == 100


def test_an_imported_class_that_sorts_first_is_run_with_a_warning(run, submit):
    path = submit("def add(self, xb): raise SystemExit", after="from library import Borrowed")
    (path.parent / "library.py").write_text("import mine\nclass Borrowed(mine._Exact): pass")
    (path.parent / "submission.yaml").write_text("name: mine\nentry: mine.py")
    result = run(path.parent)
    assert result.status == "ok"
    assert any("Borrowed was run, which is only imported" in note for note in result.notes)


def test_probes_are_asked_for_after_add_and_can_be_chosen(run, submit):
    path = submit("def probes(self): return [{'n': n} for n in np.arange(3) + len(self.xb)]")
    result = run(path, "laion-task1", probes=(3,))
    assert [(p["number"], p["params"]) for p in result.probes] == [(3, {"n": 4002})]
    assert result.winner == 3


def test_a_users_task_file_sets_the_rules(run, submit, tmp_path):
    text = find_task("laion-task1").read_text().replace("k: 30", "k: 5")
    (tmp_path / "top5.yaml").write_text(text.replace("name: laion-task1", "name: top5"))
    result = run(submit(), str(tmp_path / "top5.yaml"))
    with h5py.File(result.out / result.probes[0]["file"]) as file:
        assert (result.task, file["knns"].shape) == ("top5", (40, 5))


def test_data_and_earlier_runs_in_a_submissions_folder_are_not_copied(run, submit, data):
    folder = submit().parent
    (folder / "submission.yaml").write_text("name: mine\nentry: mine.py")
    np.save(folder / "queries.npy", data.queries)
    (folder / "sift_groundtruth.ivecs").touch()
    (folder / "earlier").mkdir()
    (folder / "earlier" / "run.json").touch()
    result = run(folder, queries=str(folder / "queries.npy"), out=folder / "out")
    copied = {path.name for path in (result.out / "submitted").rglob("*")}
    assert copied == {"mine.py", "submission.yaml"}
    assert any("without 'queries.npy', 'sift_groundtruth.ivecs'." in n for n in result.notes)


def test_cached_ground_truth_in_a_submissions_folder_is_not_copied(run, submit, monkeypatch):
    folder = submit().parent
    (folder / "submission.yaml").write_text("name: mine\nentry: mine.py")
    monkeypatch.setenv("NEARPROOF_CACHE", str(folder / "cache"))
    result = run(folder, "laion-task1", recheck=False)
    assert list(folder.glob("cache/truth/*.npz"))
    assert not (result.out / "submitted" / "cache").exists()


@pytest.mark.parametrize("way", ["../secret", "..", "here/../secret", "/etc/passwd"])
def test_a_symlink_that_leaves_a_submission_is_refused(run, submit, way):
    folder = submit().parent
    (folder / "submission.yaml").write_text("name: mine\nentry: mine.py")
    (folder / "here").symlink_to(".")
    (folder / "link.py").symlink_to(way)
    with pytest.raises(InputError, match=r"link\.py is a symlink that leads out"):
        run(folder)


def test_symlinks_inside_a_submission_lead_into_its_copy_and_count_in_its_hash(tmp_path):
    source, copy = tmp_path / "source", tmp_path / "copy"
    (source / "src").mkdir(parents=True)
    for name in ("setup.py", "other.py"):
        (source / name).write_text("same")
    links = {"src/setup.py": source / "setup.py", "lib": "../source/src", "loop": "loop"}
    for name, way in links.items():
        (source / name).symlink_to(way)
    first = snapshot(source, copy, [])
    assert (copy / "lib/setup.py").resolve() == copy / "setup.py"
    assert snapshot(copy, tmp_path / "again", []) == first
    (source / "src/setup.py").unlink()
    (source / "src/setup.py").symlink_to("../other.py")
    assert snapshot(source, tmp_path / "changed", []) != first


@pytest.mark.parametrize(
    "load", ["def load(self, path): 0", "@classmethod\ndef load(cls, path): 0"]
)
def test_a_save_and_load_of_another_form_are_left_alone(run, submit, load):
    result = run(submit(f"def save(self, path): open(path, 'w')\n{load}"), recheck=False)
    assert (result.status, [stage["name"] for stage in result.stages]) == ("ok", ["build"])
    assert any("load(folder, xb)" in note for note in result.notes)


@pytest.mark.parametrize(("shift", "warned"), [(0, False), (1, True)])
def test_a_run_warns_of_distances_that_validate_would_refuse(run, submit, shift, warned):
    shifted = f"def search(self, xq, k): d, ids = super().search(xq, k); return d - {shift}, ids"
    result = run(submit(shifted), "laion-task1", recheck=False)
    assert result.status == "ok"
    assert any("negated dot products" in note for note in result.notes) == warned


def test_a_note_names_the_hidden_files_that_the_copy_lacks(run, submit):
    folder = submit().parent
    (folder / "submission.yaml").write_text("name: mine\nentry: mine.py\n")
    for name in (
        "vendor/.libs/.a.so",
        ".git/HEAD",
        ".venv/pyvenv.cfg",
        ".nearproof-x/a",
        ".caf\udce9",
    ):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    [note] = [note for note in run(folder, recheck=False).notes if "start with a dot" in note]
    assert r"ran without '.caf\udce9', 'vendor/.libs':" in note


@pytest.mark.parametrize("dtype", [">i8", ">f4"])
def test_ids_may_be_big_endian_or_whole_floats(run, submit, dtype):
    converting = f"""
    def search(self, xq, k):
        distances, ids = super().search(xq, k)
        return distances.astype(">f4"), ids.astype("{dtype}")
    """
    result = run(submit(converting), "laion-task1")
    assert result.status == "ok", result.reason
    assert result.probes[0]["recall"] > 0.99

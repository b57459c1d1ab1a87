"""--keep-index, --index-from, and the files that a stage keeps."""

import json
import shlex
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

from nearproof import api
from nearproof.cli import main
from nearproof.errors import InputError
from nearproof.runs import kept_build, kept_files

BUILDS = """
def add(self, xb):
    print("BUILDING")
    self.xb = xb
"""
TYPO = BUILDS + "def search(self, xq, k):\n    return self.serach(xq, k)\n"
EVERYWHERE = pytest.mark.parametrize(
    "runner", ["local", pytest.param("docker", marks=pytest.mark.docker)], indirect=True
)


def test_an_unchanged_submission_searches_a_kept_index_and_is_ranked(run, submit, tmp_path):
    path = submit(BUILDS, saves=True)
    first = run(path, keep_index=True, out=tmp_path / "runs/first")
    (first.out / "logs/build.log").write_text("the first build")
    again = run(path, index_from=first.out, out=tmp_path / "runs/again")

    assert (again.status, again.buildtime) == ("ok", first.buildtime)
    assert "BUILDING" not in again.log and "the first build" in again.log
    assert again.built_by["run"] == str(first.out) and again.built_by["changes"] == []
    assert (first.out / "index/xb.npy").exists() and not (again.out / "index").exists()
    assert [each.rank for each in api.load_runs(tmp_path / "runs")] == [1, 1]
    assert run(path, index_from=again.out).built_by["run"] == str(first.out)


def test_an_index_whose_files_were_replaced_earns_no_rank(run, submit, data, tmp_path):
    first = run(submit(saves=True), keep_index=True, out=tmp_path / "first")
    np.save(first.out / "index/xb.npy", data.base)
    again = run(submit(saves=True), index_from=first.out)
    [loaded] = api.load_runs(again.out)
    assert loaded.passed and loaded.rank is None and "set of index files" in loaded.reason


def test_the_first_runs_warm_ups_are_not_charged_again(run, submit, tmp_path):
    first = run(submit(saves=True), keep_index=True, out=tmp_path / "first")
    record = json.loads((first.out / "run.json").read_text())
    (first.out / "run.json").write_text(json.dumps(record | {"buildtime": 500}))
    assert run(submit(saves=True), index_from=first.out).buildtime < 100


def test_a_tuning_that_fails_keeps_an_index_whose_probes_are_still_asked_for(
    run, submit, data, tmp_path, monkeypatch
):
    picky = """
    def probes(self): return [{"ef": 9}]
    def search(self, xq, k, ef=0):
        distances, ids = super().search(xq, k)
        return distances, ids if ef == 9 else ids[::-1]
    """
    folder = submit(picky, saves=True).parent
    (folder / "submission.yaml").write_text("{name: m, entry: mine.py, parameters: {ef: [1, 2]}}")
    monkeypatch.setattr(kept_build, "LONG_BUILD_S", 0)
    monkeypatch.chdir(folder)
    assert CliRunner().invoke(main, ["tune", "sift1m", *data.options, "--runner=local"]).exit_code
    [kept] = (folder / "runs").iterdir()
    assert run(folder, index_from=kept).status == "ok"


def test_resuming_a_finished_run_leaves_its_kept_index(run, submit):
    first = run(submit(saves=True), keep_index=True)
    run(submit(saves=True), resume=True)
    assert (first.out / "index/xb.npy").exists()


def test_a_short_build_is_not_kept_unasked(run, submit):
    result = run(submit(TYPO, saves=True))
    assert result.status == "crashed" and not (result.out / "index").exists()


def test_a_typo_after_a_long_build_costs_no_rebuild(submit, data, tmp_path, monkeypatch):
    monkeypatch.setattr(kept_build, "LONG_BUILD_S", 0)
    monkeypatch.chdir(tmp_path)
    options = [f"--submission={submit(TYPO, saves=True)}", *data.options, "--runner=local"]
    failed = CliRunner().invoke(main, ["run", "sift1m", *options, "--no-recheck", "--out=a run"])
    assert failed.exit_code == 1 and "AttributeError" in failed.output
    command = shlex.split(failed.stdout.splitlines()[-1])
    assert command[-2:] == ["--index-from", "a run"] and "--no-recheck" in command

    submit(BUILDS, saves=True)
    mended = CliRunner().invoke(main, command[1:])
    assert mended.exit_code == 0
    assert "No rank: the submission changed since the build." in mended.output
    [judged] = api.load_runs("runs")
    assert judged.passed and judged.rank is None


def test_edited_code_brings_its_own_probes(run, submit, tmp_path):
    listing = "def probes(self):\n    return {}\n".format
    first = run(submit(listing([{"ef": 1}]), saves=True), keep_index=True, out=tmp_path / "first")
    edited = run(submit(listing([{"ef": 2}, {"ef": 3}]), saves=True), index_from=first.out)
    assert [probe["params"] for probe in edited.probes] == [{"ef": 2}, {"ef": 3}]

    needs_add = submit(listing("self.set_by_add"), saves=True)
    fallen_back = run(needs_add, index_from=first.out, out=tmp_path / "third")
    assert [probe["params"] for probe in fallen_back.probes] == [{"ef": 1}]
    assert any("the build's probes were run" in note for note in fallen_back.notes)


def test_a_build_under_other_limits_earns_no_rank(run, submit, tmp_path):
    first = run(submit(saves=True), keep_index=True, out=tmp_path / "first")
    tight = run(submit(saves=True), index_from=first.out, limits={"memory_bytes": 1 << 30})
    assert tight.status == "ok" and api.load_runs(tight.out)[0].rank is None


def test_what_cannot_be_searched_is_refused_before_any_stage(run, submit, data, tmp_path):
    path = submit(saves=True)
    first = run(path, keep_index=True, out=tmp_path / "first")
    np.save(tmp_path / "other.npy", data.base[::-1])
    with pytest.raises(InputError, match="other base vectors: give --dataset"):
        run(path, index_from=first.out, dataset=str(tmp_path / "other.npy"))
    with pytest.raises(InputError, match="for the metric l2, not ip"):
        run(path, "laion-task1", index_from=first.out)
    with pytest.raises(InputError, match="not the folder of a run"):
        run(path, index_from=tmp_path)
    shutil.rmtree(first.out / "index")
    with pytest.raises(InputError, match="holds no index"):
        run(path, index_from=first.out)
    assert not (tmp_path / "out").exists()


def test_a_class_that_cannot_save_has_nothing_to_keep(run, submit):
    result = run(submit(), keep_index=True)
    assert not result.index_kept and any("nothing to keep" in note for note in result.notes)


def test_tune_keeps_an_index_and_searches_one(submit, data, tmp_path, monkeypatch):
    folder = submit(BUILDS, saves=True).parent
    (folder / "submission.yaml").write_text("{name: m, entry: mine.py, parameters: {ef: [1, 2]}}")
    monkeypatch.chdir(folder)
    words = ["tune", "sift1m", *data.options, "--runner=local"]
    first = CliRunner().invoke(main, [*words, "--keep-index"])
    [kept] = (folder / "runs").iterdir()
    assert f"--index-from runs/{kept.name}" in first.output
    assert api.load_runs("runs") == []

    submit("def add(self, xb):\n    raise SystemExit('built again')", saves=True)
    second = CliRunner().invoke(main, [*words, "--index-from", str(kept)])
    assert second.exit_code == first.exit_code and "Probe 1 found recall 1.0000" in second.output


@EVERYWHERE
def test_kept_files_reach_the_run_and_no_later_stage(run, submit):
    path = submit(
        """
        def add(self, xb):
            self.xb = xb
            (self.context.kept_dir / "profile.txt").write_text("slow")
            (self.context.kept_dir / "link").symlink_to("/etc/passwd")
        def search(self, xq, k):
            (self.context.kept_dir / "seen.json").write_text(str(os.listdir("kept")))
            raise ValueError("even after a crash")
        """,
        saves=True,
    )
    kept = run(path).out / "kept"
    files = {str(p.relative_to(kept)): p.read_text() for p in kept.rglob("*") if not p.is_dir()}
    assert files == {"build/profile.txt": "slow", "search/seen.json": "[]"}


def test_files_past_the_limit_are_named_and_cost_no_verdict(run, submit, monkeypatch):
    monkeypatch.setattr(kept_files, "MAX_BYTES", 100)
    path = submit(
        """
        def add(self, xb):
            self.xb = xb
            for name, size in ("huge", 99), ("small", 2):
                (self.context.kept_dir / name).write_bytes(bytes(size))
        """
    )
    result = run(path)
    assert result.status == "ok" and "lost 'huge'" in json.dumps(result.notes)
    assert [path.name for path in (result.out / "kept/build").iterdir()] == ["small"]

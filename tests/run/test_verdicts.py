"""How runs end, where the runner makes no difference."""

import shutil
from types import SimpleNamespace

import pytest

from nearproof.data import catalog
from nearproof.errors import InputError, MachineError
from nearproof.spec.limits import Host
from nearproof.spec.task import find_task

MIB = 2**20


@pytest.mark.parametrize(
    ("methods", "status", "reason"),
    [
        ("def add(self, xb): self.xb = xb[::-1]", "below_gate", "Recall 0.0000"),
        ("def add(self, xb): 1 / 0", "crashed", "raised ZeroDivisionError"),
        ("def add(self, xb): os.kill(os.getpid(), 11)", "crashed", "Segmentation fault"),
        ("def search(self, xq, k): return None", "invalid_output", "NoneType, not (distances"),
        ("def search(self, xq, k): return 0, [[1], []]", "invalid_output", "not a rectangular"),
        ("def probes(self): return [{}] * 31", "invalid_output", "31 probes, and at most 30"),
        ("def probes(self): return [{'f': len}]", "invalid_output", "JSON cannot hold"),
    ],
)
def test_each_fault_gets_its_verdict(run, submit, methods, status, reason):
    result = run(submit(methods))
    assert (result.status, result.exit_status) == (status, 1)
    assert reason in result.reason


def test_task_3_refuses_a_class_that_cannot_save_before_it_builds(run, submit):
    result = run(submit("def add(self, xb): print('built')"), "laion-task3")
    assert (result.status, result.log) == ("violation", "")


def test_a_stage_that_dies_keeps_its_finished_probes(run, submit):
    dying = """
    def probes(self): return [{"die": False}, {"die": True}]
    def search(self, xq, k, die): return os._exit(0) if die else super().search(xq, k)
    """
    result = run(submit(dying))
    assert (result.status, result.score) == ("crashed", None)
    assert list(result.out.rglob("*.h5")) == [result.out / result.probes[0]["file"]]


def test_a_flood_of_output_is_capped_and_its_end_is_kept(run, submit):
    flood = """
    def add(self, xb):
        print("first")
        for _ in range(30): os.write(1, b"x" * 2**20)
        raise ValueError("last")
    """
    result = run(submit(flood))
    assert result.log.startswith("first") and result.log.endswith("ValueError: last\n")
    assert len(result.log) < 5 * MIB


def test_an_index_over_the_storage_limit_is_a_violation(run, submit, tmp_path):
    text = find_task("laion-task2").read_text().replace("limits:", "limits:\n  storage: 2m")
    (tmp_path / "small.yaml").write_text(text)
    path = submit("def save(self, folder): (folder / 'x').write_bytes(bytes(3 << 20))", saves=True)
    result = run(path, str(tmp_path / "small.yaml"))
    assert result.status == "violation"
    assert "reached 3 MiB, over the storage limit of 2 MiB" in result.reason


@pytest.mark.parametrize(
    "filling",
    [
        "for name in range(600): open(str(name), 'w').close()",
        "import subprocess; subprocess.run('touch x; fallocate -n -l 3M x', shell=True)",
    ],
)
def test_empty_files_and_reserved_blocks_stop_a_running_stage(run, submit, tmp_path, filling):
    text = find_task("laion-task2").read_text().replace("limits:", "limits:\n  storage: 2m")
    (tmp_path / "small.yaml").write_text(text)
    path = submit(f"def add(self, xb):\n    {filling}\n    time.sleep(60)")
    result = run(path, str(tmp_path / "small.yaml"), {"timeout_s": 30})
    assert (result.status, "over the storage limit" in result.reason) == ("violation", True)


@pytest.mark.parametrize(
    ("noise", "status"),
    [
        ("print('{}'); os.write(2, bytes(99))", "ok"),
        ("os.write(CHANNEL, b'Searching...')", "invalid_output"),
        ("os.write(CHANNEL, b'\\0\\0\\0\\x10' + b'\\\\x80' * 16)", "invalid_output"),
    ],
)
def test_printing_is_harmless_and_noise_on_the_channel_is_refused(run, submit, noise, status):
    find = """
    import gc
    [CHANNEL] = [o._socket.fileno() for o in gc.get_objects() if type(o).__name__ == "Channel"]
    """
    path = submit(f"def add(self, xb):\n    self.xb = xb\n    {noise}", after=find)
    assert run(path).status == status


def test_symlinks_in_the_index_are_neither_counted_nor_removed_through(run, submit, tmp_path):
    (tmp_path / "kept").mkdir()
    (tmp_path / "kept" / "file").write_bytes(bytes(MIB))
    link = f"def save(self, folder): (folder / 'link').symlink_to({str(tmp_path / 'kept')!r})"
    result = run(submit(link, saves=True), "laion-task2")
    assert (result.status, result.stages[0]["stored_bytes"]) == ("ok", 4096)
    assert (tmp_path / "kept" / "file").exists()


HUNGRY = "def add(self, xb): held = np.ones(300 << 20, np.uint8); time.sleep(30)"


def test_the_local_runner_stops_a_hungry_stage_but_claims_no_enforcement(run, submit):
    result = run(submit(HUNGRY), limits={"memory_bytes": 128 * MIB})
    assert (result.status, result.exit_status) == ("out_of_memory", 1)
    enforced = {name for name, limit in result.stages[0]["limits"].items() if limit["enforced"]}
    assert enforced == {"storage_bytes", "timeout_s"}


def test_running_out_on_a_host_smaller_than_the_task_is_the_machines_fault(run, submit, runner):
    runner.host = lambda: Host(1, 128 * MIB)
    result = run(submit(HUNGRY))
    assert (result.status, result.exit_status) == ("out_of_memory", 3)


@pytest.mark.parametrize(
    ("limits", "cause"),
    [({"rehearse": True}, "--rehearse needs"), ({"memory_bytes": MIB}, "cannot hold Python")],
)
def test_bad_limits_are_refused_before_the_data_is_looked_for(run, submit, limits, cause):
    with pytest.raises(InputError, match=cause):
        run(submit(), "laion-task1", limits, dataset="absent.npy")


def test_results_cannot_go_where_the_run_would_remove_them(run, submit, tmp_path):
    text = find_task("laion-task2").read_text().replace("results-task2/", "./index/")
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match="results_folder cannot lie in index/"):
        run(submit(), str(tmp_path / "mine.yaml"))


def test_a_run_that_cannot_fit_on_the_disk_is_refused_at_once(run, submit, tmp_path, monkeypatch):
    monkeypatch.setenv("NEARPROOF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=64 * MIB))
    with pytest.raises(MachineError, match="has 64 MiB free"):
        run(submit(), "laion-task2")
    assert not (tmp_path / "out").exists()
    assert not list(tmp_path.glob("cache/*/*"))  # no hash, and no ground truth


@pytest.mark.parametrize(
    ("fetched_gib", "free_gib", "cause"),
    [
        (0, 16, "14.31 GiB for the download, 3.133 GiB for its index"),
        (14, 3, "312.4 MiB for the download, 3.133 GiB for its index"),
        (14, 4, "began to download"),
    ],
)
def test_a_download_begins_only_if_it_leaves_room_for_the_index(
    run, submit, tmp_path, monkeypatch, fetched_gib, free_gib, cause
):
    def download(*_, **__):
        raise MachineError("began to download")

    (tmp_path / "downloads").mkdir()
    with (tmp_path / "downloads" / "laion2B-en-clip768v2-n=10M.h5.part").open("wb") as part:
        part.truncate(fetched_gib << 30)
    monkeypatch.setenv("NEARPROOF_CACHE", str(tmp_path))
    monkeypatch.setattr(catalog, "download", download)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free_gib << 30))
    with pytest.raises(MachineError, match=cause):  # 10M x 1,536 B; 32 GiB x 10M / 102,144,212
        run(submit(), "laion-task2", dataset="laion-10M")


def test_a_folder_that_holds_a_run_is_left_as_it_is(run, submit, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "run.json").write_text("earlier")
    with pytest.raises(InputError, match="already holds a run"):
        run(submit())
    assert (tmp_path / "out" / "run.json").read_text() == "earlier"

"""What an entry is given on its way through a runbook, and what is made of its answers."""

import json

import h5py
import numpy as np
import pytest

from nearproof.errors import InputError
from nearproof.neighbours.timing.stopwatch import Stopwatch, Timing
from tests.streaming.conftest import CHANGES, write_stream


def test_exact_search_is_right_at_every_step_and_gets_the_official_file(run, submit, stream):
    job = run(submit())
    probe = job.record.counted
    assert (job.record.status, probe.recall, probe.official.recall) == ("ok", 1, 1)
    assert [step.step for step in probe.fresh.steps] == [2, 4, 6, 8, 10, 12]
    assert probe.file.startswith("results/neurips23/streaming/book.yaml/tiny/10/mine/")
    with h5py.File(job.out / probe.file) as file:
        assert (file.attrs["num_searches"], file.attrs["step_3"]) == (6, 8)
        found = file["neighbors_step8"][()]
    ids, rows = np.r_[300:600, 1000:1400], np.r_[2000:2100, 400:600, 1000:1400]
    distances = np.linalg.norm(stream.queries[:, None] - stream.base[rows], axis=2)
    assert found.dtype == np.int32 and (found == ids[np.argsort(distances)[:, :10]]).all()


def test_an_entry_is_told_the_totals_and_its_own_replace_is_used(run, submit, tmp_path):
    values = np.random.default_rng(0).integers(256, size=(3020, 12), dtype=np.uint8)
    data = write_stream(tmp_path, values[:3000], values[3000:], CHANGES)
    methods = """
        def replace(self, xb, ids):
            import json
            facts = self.context.stream
            assert 0 < facts.seconds_left() < facts.seconds and xb.dtype == "f4"
            assert self.context.dataset_path is None and xb.flags.writeable
            print(json.dumps(vars(facts)), flush=True)
            self.xb[np.searchsorted(self.ids, ids)] = xb
    """
    job = run(submit(methods, probes=[{"every": 1}]), dataset=data.folder, recheck=False)
    told = json.loads(job.log)
    del told["deadline"]
    assert told == {
        **{"dim": 12, "dtype": "uint8", "max_pts": 1000, "max_id": 3000, "seconds": 3600},
        **{"searches": 6, "queries": 20, "inserted": 1200, "deleted": 600, "probe": {"every": 1}},
        "searched_rows": 600 + 1000 + 700 + 700 + 500 + 600,
    }
    assert job.record.counted.recall == 1 and job.record.doubts() == ["not rechecked"]


def test_a_result_file_in_the_way_is_not_overwritten(run, submit, tmp_path):
    theirs = tmp_path / "runs/mine/results/neurips23/streaming/book.yaml/tiny/10/mine/1_a.hdf5"
    theirs.parent.mkdir(parents=True)
    theirs.write_text("theirs")
    with pytest.raises(InputError, match="is not overwritten"):
        run(submit())


def test_the_recheck_credits_as_many_ties_as_the_official_queries_do(run, submit, stream, tmp_path):
    changes = [{"operation": "insert", "start": 0, "end": 900}]
    data = write_stream(tmp_path, np.tile(stream.base[:15], (80, 1)), stream.queries, changes)
    last_twins = "def insert(self, xb, ids): super().insert(xb[-150:], ids[-150:])"
    probe = run(submit(last_twins), dataset=data.folder).record.counted
    assert (probe.official.recall, probe.recall) == (1, 1)


def test_a_deleted_id_is_a_miss_and_is_reported(run, submit):
    methods = """
        def search(self, xq, k):
            ids = self.nearest(xq, k)
            ids[:, -1] = ids[:, -1] if 150 in self.ids else 150
            return None, ids
    """
    record = run(submit(methods)).record
    for played in record.counted.official, record.counted.fresh:
        assert [step.recall for step in played.steps] == [1, 1, 0.9, 0.9, 0.9, 0.9]
        assert played.deleted == 400 and played.recall == pytest.approx(5.6 / 6)
    assert any(
        "400 ids in the answers of the recheck stage were deleted" in n for n in record.notes
    )


def test_the_better_probe_is_rechecked_and_the_other_stands_in_if_it_fails(run, submit, stream):
    methods = f"""
        def search(self, xq, k, every):
            assert every > 1 or xq[0, 0] == np.float32({stream.queries[0, 0]}), "unknown queries"
            return None, self.nearest(xq, k, every)
    """
    record = run(submit(methods, probes=[{"every": 2}, {"every": 1}])).record
    assert [stage.name for stage in record.stages] == ["probe-1", "probe-2", "recheck", "recheck-2"]
    assert (record.status, record.winner, record.probes[1].recall) == ("ok", 1, None)
    assert record.counted.recall == pytest.approx(0.5, abs=0.05)
    assert any("probe 2 failed" in note and "unknown queries" in note for note in record.notes)


def test_the_time_limit_covers_the_whole_runbook(run, submit):
    methods = """
        def search(self, xq, k):
            time.sleep(0.5)
            time.sleep(30 if self.context.stream.seconds_left() == 0 else 0)
            return super().search(xq, k)
    """
    record = run(submit(methods), limits={"timeout_s": 2}).record
    # Its six searches add up to more, though none of them does alone.
    assert record.status == "timeout" or (record.machine_fault and "ran past" in record.reason)


def test_ids_of_the_wrong_shape_name_their_step(run, submit):
    record = run(submit("def search(self, xq, k): return None, self.nearest(xq, k).T")).record
    assert record.status == "invalid_output"
    assert "shape (10, 100), expected (100, 10). That was at step 2." in record.reason


def test_a_disturbed_pass_blames_the_machine_and_the_finished_ones_are_kept(
    run, submit, monkeypatch
):
    timings = iter([Timing(3000, 200, False), Timing(3000, 400, True), Timing(300, 100, True)])
    monkeypatch.setattr(Stopwatch, "stop", lambda _: next(timings))
    monkeypatch.setattr("nearproof.neighbours.timing.stopwatch.TOLERATED_SHARE", 0.1)
    record = run(entry := submit()).record
    assert (record.status, record.machine_fault) == ("interrupted", True)
    # What the last one lost is little beside the hour that it was free to spend.
    record = run(entry, resume=True).record
    assert (record.status, record.counted.official.seconds) == ("ok", 3000)
    assert [stage.name for stage in record.stages] == ["probe-1", "recheck"]


def test_a_third_probe_and_an_own_dockerfile_are_refused(run, submit):
    with pytest.raises(InputError, match="lists 3 probes, and bigann-streaming allows 2"):
        run(submit(probes={"every": [1, 2, 3]}))
    folder = submit()
    (folder / "submission.yaml").write_text("{name: a, dockerfile_inline: FROM a, command: [a]}")
    with pytest.raises(InputError, match="class"):
        run(folder)


@pytest.mark.docker
def test_our_entry_passes_on_the_demo_under_the_limits(docker_runner, tmp_path):
    from nearproof.runs.job import Request, execute

    record = execute(Request("bigann-streaming", tmp_path), docker_runner).record
    assert record.status == "ok" and record.counted.recall > 0.99
    assert record.counted.fresh.deleted == 0
    for stage in record.stages:
        assert all(limit.enforced for limit in stage.limits.values())
        assert stage.limits["memory_bytes"].asked == min(8 << 30, record.machine.memory_bytes)
        assert stage.limits["timeout_s"].asked == 3600


@pytest.mark.docker
def test_a_stage_sees_no_data_and_is_held_to_its_memory(docker_runner, run, submit):
    methods = """
        def delete(self, ids):
            print(sorted(os.listdir("/mnt")), flush=True)
            self.ballast = np.ones(400 << 20, np.uint8)
    """
    job = run(submit(methods), docker_runner, limits={"memory_bytes": 256 << 20})
    assert job.record.status == "out_of_memory" and "at step 5." in job.record.reason
    assert "['control', 'scratch', 'submission']" in job.log

"""Ordinary Python that works on its author's machine works in a stage."""

import shutil

import pytest

SPAWNING = """
    def add(self, xb):
        import multiprocessing
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            assert pool.apply_async(where).get(30) == __file__
        self.xb = xb
"""


@pytest.mark.parametrize("name", ["my-index.py", "index.v2.py", "json.py"])
def test_a_spawned_process_finds_the_submission_whatever_its_name(run, submit, name):
    path = submit(SPAWNING, after="def where(): return __file__")
    result = run(shutil.move(path, path.with_name(name)), "laion-task1", recheck=False)
    assert result.status == "ok", result.reason


def test_an_index_can_be_pickled_with_its_context_and_gets_the_new_one(run, submit):
    pickling = """
    def save(self, folder):
        self.xb = np.array(self.xb)
        (folder / "index").write_bytes(__import__("pickle").dumps(self))
    @classmethod
    def load(cls, folder, xb):
        index = __import__("pickle").loads((folder / "index").read_bytes())
        index.context.progress("Loaded", 1, 1)
        print(index.context.scratch_dir.name, index.context.dataset_path)
        return index
    """
    result = run(submit(pickling), "laion-task3", recheck=False)
    assert (result.status, result.log) == ("ok", ".scratch-search None\n")


@pytest.mark.docker
@pytest.mark.parametrize("runner", ["docker"], indirect=True)
def test_files_and_folders_can_be_moved_from_scratch_into_the_index(run, submit):
    moving = """
    def save(self, folder):
        scratch = self.context.scratch_dir
        super().save(scratch)
        os.replace(scratch / "xb.npy", folder / "xb.npy")
        (scratch / "a/b").mkdir(parents=True)
        (scratch / "a").rename(folder / "a")
        print(os.listdir(scratch), sorted(os.listdir(folder)), os.listdir(folder / "a"))
    """
    result = run(submit(moving, saves=True), "laion-task3", recheck=False)
    assert (result.status, result.log) == ("ok", "[] ['a', 'xb.npy'] ['b']\n")

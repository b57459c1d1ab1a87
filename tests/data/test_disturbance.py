"""Loading data that is interrupted, changed under the reader, or read on a stalled machine."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from nearproof.data import checkpoint, exact, load_dataset, vectors
from nearproof.data.apart import LibraryFault, read_apart
from nearproof.data.cache import make_once
from nearproof.errors import MachineError
from nearproof.progress import silent

RNG = np.random.default_rng(0)
BASE, QUERIES = (np.float32(RNG.integers(0, 9, (rows, 6))) for rows in (900, 20))
TABLE = cdist(QUERIES, BASE)
TRUTH = np.argsort(TABLE, axis=1, kind="stable")[:, :25]


@pytest.fixture(autouse=True)
def small_steps(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(vectors, "BLOCK_BYTES", 8 * 6 * 100)
    monkeypatch.setattr(checkpoint, "SAVE_EVERY_S", 0)
    monkeypatch.setitem(exact.exact_neighbours.__kwdefaults__, "memory_bytes", 2_472_000)
    for name, rows in {"base": BASE, "wide": np.float64(BASE), "q": QUERIES, "t": TRUTH}.items():
        np.save(name, rows)


def load(base="base.npy", truth=None, progress=silent, queries="q.npy"):
    return load_dataset(base, queries, truth, metric="l2", k=5, progress=progress)


def interrupt_at_row_400():
    def interrupt(what, done, _):
        if what == "Computing ground truth" and done == 400:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        load(progress=interrupt)


def test_ground_truth_carries_on_after_an_interrupt(cache):
    interrupt_at_row_400()
    steps = []
    truth = load(progress=lambda _, done, __: steps.append(done)).truth
    assert steps == [500, 600, 700, 800, 900]
    np.testing.assert_array_equal(truth.ids, TRUTH)
    np.testing.assert_array_equal(truth.distances, np.sort(TABLE, axis=1)[:, :25])
    assert not list((cache / "checkpoints").iterdir())


def test_other_queries_or_vectors_do_not_get_the_checkpoint():
    interrupt_at_row_400()
    np.save("other", QUERIES[::-1])
    np.testing.assert_array_equal(load(queries="other.npy").truth.ids, TRUTH[::-1])
    np.save("base", BASE[::-1])
    expected = np.argsort(TABLE[:, ::-1], axis=1, kind="stable")[:, :25]
    np.testing.assert_array_equal(load().truth.ids, expected)


def overwrite(path, content):
    """In place and with the old times, as `rsync --inplace --times` can."""
    before = path.stat()
    time.sleep(0.01)  # The kernel's clock for files moves in ticks.
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace(path):
    np.save("new", np.load(path)[::-1])
    Path("new.npy").replace(path)


CHANGES = {
    "replaced": replace,
    "overwritten": lambda path: overwrite(path, path.read_bytes()[:-400] + bytes(400)),
    "cut": lambda path: os.truncate(path, 200),
    "removed": Path.unlink,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(
    ("step", "victim", "sources"),
    [
        ("Checking", "base.npy", ()),
        ("Extracting", "wide.npy", ("wide.npy",)),
        ("Computing", "base.npy", ()),
        ("Computing", "q.npy", ()),
        ("Measuring", "base.npy", ("base.npy", "t.npy")),
        ("Measuring", "t.npy", ("base.npy", "t.npy")),
    ],
)
def test_a_file_that_changes_is_the_machines_fault_and_spoils_no_cache(
    step, victim, sources, change, monkeypatch
):
    path, pending = Path(victim), [CHANGES[change]]
    content, before = path.read_bytes(), path.stat()

    def disturb(what, *_):
        if what.startswith(step) and pending:
            pending.pop()(path)

    with pytest.raises(MachineError, match=f"{victim} was changed"):
        load(*sources, progress=disturb)
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    restored = load(*sources)
    np.testing.assert_array_equal(restored.truth.ids, TRUTH)
    np.testing.assert_array_equal(restored.truth.distances, np.sort(TABLE, axis=1)[:, :25])
    monkeypatch.setenv("NEARPROOF_CACHE", str(Path("fresh").absolute()))
    assert restored.hashes == load(*sources).hashes


def test_two_runs_do_not_replace_each_others_copy():
    made = []

    def make():
        time.sleep(0.05)
        made.append(Path("copy").write_text("rows"))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: make_once(Path("copy"), make, silent), range(3)))
    assert len(made) == 1


def test_a_reader_that_only_had_to_wait_is_not_given_up():
    assert read_apart(lambda: time.sleep(0.6) or "sound", 0.5) == "sound"


@pytest.mark.parametrize(
    ("read", "error", "cause"),
    [
        (lambda: time.sleep(60), MachineError, "stalled"),
        (lambda: signal.raise_signal(signal.SIGKILL), MachineError, "was killed"),
        (lambda: os._exit(0), LibraryFault, "crashed"),
    ],
)
def test_only_the_readers_own_end_is_blamed_on_the_file(read, error, cause):
    with pytest.raises(error, match=cause):
        read_apart(read, 0.05 if cause == "stalled" else 60)

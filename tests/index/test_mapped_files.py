import os
import pickle
from math import inf

import numpy as np
import pytest

from nearproof import Index
from nearproof.errors import InputError
from nearproof.index import RecallWarning, building, vector_file
from nearproof.index.calibration import near_exact_neighbours
from nearproof.index.layout import Layout
from tests.index.reference import assert_exact, assert_same, built, clustered, recall

ROWS, DIM = 16_000, 128
# Under four times the vectors' size, so that the index leaves them in their file.
MEMORY_BYTES = 31 << 20


def mapped(path, rows):
    """As in an fvecs file behind a header: each row follows 4 bytes that are no part of it."""
    path.write_bytes(b"header!!" + np.pad(rows, ((0, 0), (1, 0)), constant_values=99).tobytes())
    return np.ndarray(rows.shape, np.float32, np.memmap(path, mode="r"), 12, (4 * DIM + 4, 4))


@pytest.fixture(scope="module")
def base():
    return clustered(ROWS, DIM)


@pytest.fixture(scope="module")
def queries():
    return clustered(20, DIM, seed=1)


@pytest.fixture(scope="module")
def saved(tmp_path_factory, base):
    folder = tmp_path_factory.mktemp("mapped")
    index = built(mapped(folder / "base", base), memory_bytes=MEMORY_BYTES, recall=0.9)
    index.save(folder)
    return index, folder


def test_a_strided_file_is_reranked_from_and_not_copied(saved, base, queries):
    index, folder = saved
    assert max(index.nbytes, (folder / "index.nearproof").stat().st_size) < base.nbytes / 2
    assert_exact(base, queries, index.search(queries, 10, inf))


@pytest.mark.parametrize(
    ("originals", "aim", "copied"), [("auto", 0.8, False), ("auto", 0.95, True), (True, 0.8, True)]
)
def test_auto_copies_a_small_file_only_for_a_recall_that_needs_it(
    base, queries, tmp_path, originals, aim, copied
):
    rows = mapped(tmp_path / "base", base[:4000])
    index = built(rows, originals=originals, recall=aim)
    assert (index.nbytes > rows.nbytes) == copied
    index.save(tmp_path)
    assert_exact(base[:4000], queries, Index.load(tmp_path, rows).search(queries, 10, inf))


def test_a_loaded_index_reranks_from_the_vectors_that_it_is_given(saved, base, queries, tmp_path):
    index, folder = saved
    np.save(tmp_path / "longer.npy", np.concatenate([queries, base]))
    sliced = np.load(tmp_path / "longer.npy", mmap_mode="r")[len(queries) :]
    for vectors, copied in [(sliced, False), (base, True)]:
        loaded = Index.load(folder, vectors)
        assert (loaded.nbytes > base.nbytes) == copied
        assert_same(loaded.search(queries, 10), index.search(queries, 10))


def test_a_loaded_index_finds_its_file_again(saved, queries):
    index, folder = saved
    assert_same(Index.load(folder).search(queries, 10), index.search(queries, 10))


def test_without_its_file_it_answers_from_its_codes_and_says_so(saved, base, queries):
    index = Index.load(saved[1], without_file=True)
    with pytest.warns(RecallWarning, match="no vectors to rerank on"):
        index.effort_for(0.95)
    with pytest.warns(RecallWarning, match="not exact"):
        assert recall(base, queries, index.search(queries, 10, inf)[1]) >= 0.7


def change_one_value(path):
    with path.open("r+b") as file:
        file.seek(12 + 5 * (4 * DIM + 4))  # in a row that no spot check reads
        file.write(np.float32(7).tobytes())


@pytest.mark.parametrize(
    ("harm", "is_large", "cause"),
    [
        (change_one_value, False, "has changed since"),
        (change_one_value, True, "has been written to since"),
        (lambda path: os.truncate(path, 1000), False, "has been cut short"),
        (os.unlink, False, "is missing"),
    ],
)
def test_a_file_that_is_not_as_it_was_is_refused(
    harm, is_large, cause, base, tmp_path, monkeypatch
):
    if is_large:
        monkeypatch.setattr(vector_file, "_MOST_BYTES_CHECKED", 1000)
    rows = mapped(tmp_path / "base", base[:900])
    os.utime(tmp_path / "base", (1, 1))
    index = built(rows, originals="auto", recall=0.8)
    index.save(tmp_path)
    pickled = pickle.dumps(index)
    reopenings = (lambda: Index.load(tmp_path), lambda: pickle.loads(pickled))
    assert [len(reopen()) for reopen in reopenings] == [900, 900]
    harm(tmp_path / "base")
    for reopen in reopenings:
        with pytest.raises(InputError, match=f"vectors from .*base, which {cause}") as refusal:
            reopen()
        assert str(refusal.value).count("Restore that file") == 1


def test_a_file_that_changed_before_the_save_is_refused_too(base, tmp_path):
    index = built(mapped(tmp_path / "base", base[:900]), originals="auto", recall=0.8)
    change_one_value(tmp_path / "base")
    with pytest.raises(InputError, match="has changed since"):
        pickle.loads(pickle.dumps(index))


def test_other_vectors_than_those_indexed_are_refused(saved, base):
    one_changed = base.copy()
    one_changed[5, 0] += 1
    for others in (base[:-1], base[::-1], one_changed):
        with pytest.raises(InputError, match="xb is not the 16,000 vectors"):
            Index.load(saved[1], others)


@pytest.mark.parametrize("replaced", [False, True], ids=["deleted", "replaced"])
def test_a_mapping_counts_and_not_what_its_path_holds_now(saved, base, queries, tmp_path, replaced):
    vectors = mapped(tmp_path / "base", base)
    (tmp_path / "base").unlink()
    if replaced:
        mapped(tmp_path / "base", base[::-1])
    assert_exact(base, queries, Index.load(saved[1], vectors).search(queries, 10, inf))


def test_a_file_cut_short_under_a_search_is_an_error(saved, base, queries, tmp_path):
    index = Index.load(saved[1], mapped(tmp_path / "base", base))
    os.truncate(tmp_path / "base", 1000)
    with pytest.raises(OSError, match="cannot read the original vectors"):
        index.search(queries, 10)


def test_an_index_that_reads_a_file_refuses_more_vectors(saved, queries):
    with pytest.raises(InputError, match="Add them all at once"):
        saved[0].add(queries)


def test_the_truth_to_tune_on_is_found_where_the_codes_leave_much_out(tmp_path):
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(8300, DIM)) * np.geomspace(1, 0.6, DIM)).astype(np.float32)
    base, queries = mapped(tmp_path / "base", rows[:8000]), rows[8000:]
    layout = Layout(len(base), 64, 16, 1, "file", 4 * DIM)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(building, "choose_layout", lambda *_: layout)
        index = built(base, k=10, recall=0.8)
    assert (
        recall(base, queries, near_exact_neighbours(index._ready().runner, queries, 10, 0.02))
        > 0.97
    )

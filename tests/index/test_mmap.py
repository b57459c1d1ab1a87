"""`Index.load(folder, mmap=True)`."""

from pathlib import Path

import numpy as np
import pytest

from nearproof import Index
from nearproof.errors import InputError
from tests.index.reference import assert_same, built, clustered
from tests.index.write_samples import SAMPLES

BASE = clustered(3000, 256)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder, index = tmp_path_factory.mktemp("mapped"), built(BASE, recall=0.8)
    index.save(folder)
    return index, (folder / "index.nearproof").read_bytes()


@pytest.fixture
def path(saved, tmp_path):
    (tmp_path / "index.nearproof").write_bytes(saved[1])
    return tmp_path / "index.nearproof"


def mapped_bytes(path, kind):
    mapping = Path("/proc/self/smaps").read_text().split(f"{path}\n")[1]
    return 1024 * int(mapping.split(f"{kind}:")[1].split()[0])


def test_loading_reads_nothing_and_searching_copies_nothing(saved, path):
    index = Index.load(path.parent, mmap=True)
    assert len(index) == 3000 and mapped_bytes(path, "Rss") == 0
    assert_same(index.search(BASE[:50], 10), saved[0].search(BASE[:50], 10))
    assert mapped_bytes(path, "Rss") > 0 == mapped_bytes(path, "Anonymous")


def test_a_change_stays_out_of_the_file_until_it_is_saved(saved, path):
    index, other = (Index.load(path.parent, mmap=True) for _ in range(2))
    index.remove(range(10))
    assert path.read_bytes() == saved[1]
    index.save(path.parent)
    assert len(Index.load(path.parent)) == 2990
    assert other.search(BASE[3], 1)[1].tolist() == [3]


def test_a_file_that_is_cut_short_is_refused_at_once(path):
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match="is damaged"):
        Index.load(path.parent, mmap=True)


def test_a_row_number_outside_the_index_is_refused_at_each_use(saved, path):
    block = saved[0]._ready().built.codes.lists.blocks[0].tobytes()
    path.write_bytes(saved[1].replace(block, block[:128] + b"\xff" * 4 + block[132:]))
    index = Index.load(path.parent, mmap=True)
    for use in (lambda: index.search(BASE[0], 1), lambda: index.vectors(0)) * 2:
        with pytest.raises(InputError, match="is damaged: its lists point outside"):
            use()


def test_a_damaged_vector_gets_no_new_checksum(saved, path):
    path.write_bytes(saved[1].replace(BASE[9].tobytes(), BASE[10].tobytes()))
    index = Index.load(path.parent, mmap=True)
    for change in (lambda: index.save(path.parent), lambda: index.remove(0), index.__copy__):
        with pytest.raises(InputError, match="vectors fails its checksum"):
            change()


def test_an_earlier_format_is_read_in():
    index = Index.load(SAMPLES / "format-3" / "l2", mmap=True)
    index.remove(0)
    assert np.array_equal(index.ids, np.arange(1, 1000))

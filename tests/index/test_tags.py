"""How an index keeps its tags: the work of a change, memory, threads and damaged files."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nearproof import Index
from nearproof.errors import InputError
from nearproof.index import stored_tags
from nearproof.index.postings import Segment
from tests.index.reference import assert_exact, clustered

MIB = 1 << 20


def by_remainder(rows, *divisors):
    return np.stack([100 * by + np.asarray(rows) % by for by in divisors], axis=1)


def test_adding_rows_one_at_a_time_rewrites_few_others(monkeypatch):
    base, index = clustered(4200, 16), Index(16, recall=0.5)
    index.add(base[:4000], tags=by_remainder(range(4000), 2, 9))
    sizes, pack = [], Segment.packed
    monkeypatch.setattr(
        Segment, "packed", lambda *given: sizes.append(len(given[1])) or pack(*given)
    )
    for row in range(4000, 4200):
        index.add(base[row], tags=by_remainder([row], 2, 9))
    assert len(sizes) == 200 and max(sizes) <= 200 and sum(sizes) < 200 * 15
    assert index.search(base[4199], 1, tags=[201, 900 + 4199 % 9])[1] == 4199


def test_the_room_of_replaced_rows_is_used_again():
    base, index = clustered(2000, 16), Index(16, recall=0.5)
    index.add(base, tags=by_remainder(range(2000), *range(2, 40)))
    before = index.nbytes
    for turn in range(12):
        ids = np.arange(turn % 4, 2000, 4)
        index.add(base[ids], ids, by_remainder(ids, *range(2, 40)))
    assert index.nbytes < 1.7 * before


def test_removing_most_rows_frees_their_tags():
    base, index = clustered(2000, 16), Index(16, recall=0.5)
    index.add(base, tags=by_remainder(range(2000), *range(2, 100)))
    before = index.nbytes
    index.remove(range(200, 2000))
    assert index.nbytes < before / 3
    assert index.search(base[7], 1, tags=[201])[1] == 7


def test_tags_follow_rows_that_move_to_another_frame():
    base, index = clustered(1500, 8).astype(np.float64) * 1e-25, Index(8)
    index.add(base, tags=by_remainder(range(1500), 3))
    index.add(np.ones(8))
    distances, ids = index.search(base[:9], 5, tags=[[300]] * 9)
    assert (ids % 3 == 0).all()
    assert_exact(base[::3], base[:9], (distances, ids // 3))


def test_a_search_beside_changes_sees_only_rows_with_its_tag():
    base, index, done = clustered(1500, 16), Index(16, recall=0.5), threading.Event()
    index.add(base, tags=by_remainder(range(1500), 5))

    def search():
        while not done.is_set():
            ids = index.search(base[:40], 10, tags=[[502]] * 40)[1]
            assert (ids >= 0).all() and (ids % 5 == 2).all()

    with ThreadPoolExecutor(2) as pool:
        searches = [pool.submit(search) for _ in range(2)]
        try:
            for ids in np.random.default_rng(0).permutation(1500)[:600].reshape(10, 60):
                index.remove(ids[:30])
                index.add(base[ids], ids, by_remainder(ids, 5))
        finally:
            done.set()
        for running in searches:
            running.result()


ADD_AND_SEARCH = """
    import sys
    import numpy as np
    from scipy.sparse import csr_array
    from nearproof import Index
    from nearproof.errors import InputError
    from tests.index.peak import Peak
    from tests.index.reference import clustered

    memory_bytes, parts = map(int, sys.argv[2:])
    base = clustered(40_000, 96)
    names = (np.random.default_rng(0).zipf(1.3, 20 * len(base)) % 5000).astype(np.int32)
    tags = csr_array((np.ones(len(names), bool), names, np.arange(0, len(names) + 1, 20)))
    size = len(base) // parts
    pieces = [(base[at:][:size], None, tags[at : at + size]) for at in range(0, len(base), size)]
    asked, index = names[:300, None], Index(96, memory_bytes=memory_bytes, threads=8, recall=0.6)
    peak = Peak()
    try:
        for piece in pieces:
            index.add(*piece)
    except InputError:
        assert parts > 1
    ids = index.search(base[:300], 10, tags=asked)[1]
    index.search(base[:300], 10, allowed=np.arange(0, len(base), 2))
    peak_bytes = peak.bytes
    assert (tags[ids[:, 0], asked[:, 0]]).all()
    print(peak_bytes)
"""


@pytest.mark.parametrize(("memory_bytes", "parts"), [(52 * MIB, 1), (80 * MIB, 2)])
def test_memory_bytes_is_kept(in_new_process, memory_bytes, parts):
    [peak_bytes] = in_new_process(ADD_AND_SEARCH, memory_bytes, parts)
    assert MIB < peak_bytes <= memory_bytes


def test_tags_that_do_not_fit_are_refused_and_nothing_is_lost():
    base, index = clustered(1200, 8), Index(8, memory_bytes=12 * MIB, recall=0.5)
    many = np.arange(800_000, dtype=np.uint32).reshape(100, -1)
    with pytest.raises(InputError, match="The tags take about"):
        index.add(base[:100], tags=many)
    index.add(base, tags=by_remainder(range(1200), 2))
    with pytest.raises(InputError, match="The tags take about"):
        index.add(base[100:200], range(100), many)
    assert index.search(base[7], 1, tags=[201])[1] == 7


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("positions.0", 5000),
        ("starts.0", -8),
        ("names.0", 0),
        ("cell_starts.0", 10**6),
        ("rows", 5000),
        ("entries", 5000),
        ("in_use", 0),
        ("centroids", np.nan),
        ("footers.0", np.inf),
    ],
)
def test_tags_that_point_outside_the_index_are_refused(tmp_path, monkeypatch, name, value):
    base, index = clustered(200, 8), Index(8)
    index.add(base, tags=by_remainder(range(200), 3))
    index.remove([150])
    arrays = {
        key: array.copy() for key, array in stored_tags.arrays_of(index._ready().built.tags).items()
    }
    arrays[f"tags.{name}"][1] = value
    monkeypatch.setattr(stored_tags, "arrays_of", lambda _: arrays)
    index.save(tmp_path)
    for mmap in (False, True):
        with pytest.raises(InputError, match="is damaged"):
            Index.load(tmp_path, mmap=mmap).search(base, 1, tags=[[300]] * 200)

from pathlib import Path

import numpy as np
import pytest

from nearproof.data import checkpoint, filtered, load_filtered
from nearproof.data.filtered import FilteredSearch
from nearproof.data.formats import is_hdf5
from nearproof.data.tags import lacks_tags
from nearproof.errors import InputError
from nearproof.tools.data import store_truth
from tests.data.files import BASE, QUERIES, TABLE, big_ann, counted, gold, hits, load, raw, spmat

RNG = np.random.default_rng(1)
HAS = RNG.random((len(BASE), 6)) < [0.6, 0.4, 0.3, 0.05, 0.002, 0]
ASKED = [[], [0], [3], [4], [5], [1, 0], [3, 1], [0, 1, 2], [4, 0], [2, 2]] * 4
MATCHES = np.array([HAS[:, own].all(axis=1) for own in ASKED])
SQUARES = np.where(MATCHES, np.rint(TABLE**2), np.inf)
TAGS = [list(np.flatnonzero(row)) for row in HAS]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    big_ann("base.10M.u8bin", np.uint8(BASE))
    big_ann("query.public.100K.u8bin", np.uint8(QUERIES))
    spmat("base.metadata.10M.spmat", TAGS, 6)
    spmat("query.metadata.public.100K.spmat", ASKED, 6)


def tagged(*sources, metric="l2"):
    return load_filtered(".", *sources, metric=metric, k=10)


@pytest.mark.parametrize(("metric", "table"), [("l2", TABLE), ("ip", -QUERIES @ BASE.T)])
def test_computed_truth_has_the_nearest_rows_with_all_tags(metric, table):
    data = tagged(metric=metric)
    assert counted(data.truth, 10, metric) == hits(np.where(MATCHES, table, np.inf), 10)
    assert "Fewer than 10 rows match the tags of 12 of the queries." in data.notes


def test_ties_count_far_past_the_usual_columns():
    rows = np.uint8(BASE)
    rows[100:160] = QUERIES[0]
    big_ann("base.10M.u8bin", rows)
    assert counted(tagged().truth, 10)[0] == set(range(100, 160))


def test_a_search_in_little_memory_carries_on_after_an_interrupt(monkeypatch):
    monkeypatch.setattr(checkpoint, "SAVE_EVERY_S", 0)
    data, seen = tagged(), []

    def progress(what, done, total):
        seen.append(done)
        if done > 1000 and None not in seen:
            seen.append(None)
            raise KeyboardInterrupt

    question = data.base, data.beside_rows["tags"], *data.batch(), "l2"
    search = FilteredSearch(*question, progress, memory_bytes=60_000)
    with pytest.raises(KeyboardInterrupt):
        search.nearest(np.arange(4), 30)
    assert (search.nearest(np.arange(4), 30).ids == data.truth.ids[:4]).all()
    assert seen[seen.index(None) + 1] > 500


def test_truth_is_computed_once_for_each_set_of_tags(monkeypatch):
    first = tagged()
    spmat("query.metadata.public.100K.spmat", ASKED[::-1], 6)
    second = tagged()
    spmat("base.metadata.10M.spmat", TAGS[::-1], 6)
    third = tagged()
    assert len({data.hashes["truth"] for data in (first, second, third)}) == 3
    assert first.hashes["query_tags"] != second.hashes["query_tags"]
    assert second.hashes["tags"] != third.hashes["tags"]
    monkeypatch.delattr(filtered, "improve")
    assert tagged().hashes == third.hashes


def test_unsorted_and_repeated_tags_are_the_same_tags():
    clean = tagged()
    spmat("base.metadata.10M.spmat", [own[::-1] + own[:1] for own in TAGS], 6, value=3)
    spmat("query.metadata.public.100K.spmat", ASKED, 200)
    data = tagged()
    assert data.hashes == clean.hashes
    expected = Path(spmat("expected", TAGS, 6)).read_bytes()
    assert data.beside_rows["tags"].path.read_bytes() == expected


def test_answers_that_lack_a_tag_are_found():
    data, ids = tagged(), RNG.integers(-1, len(BASE), (len(ASKED), 300))
    expected = ~np.take_along_axis(MATCHES, ids, 1) & (ids >= 0)
    assert (lacks_tags(data.beside_rows["tags"], data.beside_queries[0], ids) == expected).all()


def test_each_task_and_set_of_queries_gets_its_own_truth_and_tags():
    gold("GT.public.ibin", SQUARES, 10)
    gold("unfiltered.GT.public.ibin", TABLE**2, 10)
    big_ann("query.private.27.100K.u8bin", np.uint8(QUERIES[:7]))
    spmat("query.metadata.private.27.100K.spmat", ASKED[:7], 6)
    gold("GT.private.27.ibin", SQUARES[:7], 10)
    names = [
        {path.name for path in data.files}
        for data in (tagged(), tagged("query.private.27.100K.u8bin"), load(".", None))
    ]
    assert {"GT.public.ibin", "query.metadata.public.100K.spmat"} < names[0]
    assert {"GT.private.27.ibin", "query.metadata.private.27.100K.spmat"} < names[1]
    assert "unfiltered.GT.public.ibin" in names[2]
    assert tagged().hashes == tagged(None, "exact").hashes


def cropped(name):
    raw(name, Path(name).read_bytes()[:-5])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda: spmat("base.metadata.10M.spmat", TAGS[1:], 6), "tags for 1,999 rows.* has 2,000"),
        (lambda: spmat("query.metadata.public.100K.spmat", ASKED[1:], 6), "tags for 39 rows"),
        (lambda: spmat("query.metadata.public.100K.spmat", [[8]] * 40, 9), "the tag 8.*only 6"),
        (lambda: spmat("base.metadata.10M.spmat", [[6]] * 2000, 6), "column 6, expected 0 to 5"),
        (lambda: spmat("base.metadata.10M.spmat", TAGS, 6, value=0), "gives no row a tag"),
        (lambda: Path("base.metadata.10M.spmat").unlink(), "needs the tags of .*found none"),
        (lambda: cropped("base.metadata.10M.spmat"), "spmat is truncated"),
        (lambda: cropped("base.10M.u8bin"), "u8bin is truncated"),
        (lambda: cropped(gold("GT.public.ibin", SQUARES, 10)), "ibin is truncated"),
        (lambda: gold("GT.public.ibin", TABLE, 10), "whose tags it lacks.*--truth exact"),
        (lambda: gold("GT.public.ibin", SQUARES[:, :1000], 10), "neighbour . of query 0 is the id"),
        (lambda: gold("GT.public.ibin", SQUARES[1:], 10), "for 39 queries"),
    ],
)
def test_bad_files_are_refused_with_their_cause(damage, cause):
    damage()
    with pytest.raises(InputError, match=cause):
        tagged()


def test_the_demo_has_rare_and_common_filters_of_one_or_two_tags():
    data = load_filtered("filter-demo", metric="l2", k=10)
    asked, tags = data.beside_queries[0], data.beside_rows["tags"].mapped()
    counts = np.diff(asked.indptr)
    matches = ((asked[:200] @ tags.T).toarray() == counts[:200, None]).sum(axis=1)
    assert set(counts) == {1, 2} and data.base.dtype == "uint8"
    assert 10 <= matches.min() < 30 and matches.max() > data.base.rows / 5


@pytest.mark.parametrize("name", ["saved.ibin", "saved.h5"])
def test_saved_truth_can_be_given_again(name):
    store_truth(Path(name), data := tagged())
    assert counted(tagged(None, name).truth, 10) == counted(data.truth, 10)
    assert is_hdf5(Path(name)) == name.endswith(".h5")

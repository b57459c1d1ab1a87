from math import inf, nan

import numpy as np
import pytest

from nearproof import Index
from nearproof.errors import InputError
from tests.index.reference import assert_exact, assert_same, built, clustered, exact_ids, recall

both_metrics = pytest.mark.parametrize("metric", ["l2", "ip"])


@both_metrics
def test_many_small_additions_search_as_well_as_one_large(metric):
    base, queries = clustered(2600, 24), clustered(200, 24, seed=1)
    index = built(*np.split(base, [*range(1, 10), *range(10, 2600, 70)]), metric=metric)
    assert len(index) == 2600
    assert_exact(base, queries, index.search(queries, 10, inf), metric)
    assert recall(base, queries, index.search(queries, 10)[1], metric) >= 0.985


@both_metrics
def test_later_rows_may_have_a_wider_range_and_type(metric):
    rng = np.random.default_rng(0)
    parts = [
        rng.integers(256, size=(1500, 10), dtype=np.uint8),
        rng.integers(-128, 0, size=(100, 10), dtype=np.int8),
        (300 * rng.normal(size=(100, 10))).astype(np.float16),
        (1e5 * rng.normal(size=(100, 10))).astype(np.float32),
    ]
    base = np.concatenate(parts, dtype=np.float32)
    index, queries = built(*parts, metric=metric), base[1450::5] + np.float32(0.25)
    assert_exact(base, queries, index.search(queries, 5, inf), metric)
    assert recall(base, queries, index.search(queries, 5)[1], metric) >= 0.9


@pytest.mark.filterwarnings("ignore::nearproof.index.RecallWarning")
def test_codes_alone_rank_later_and_longer_vectors_by_their_dot_product():
    first, longer, queries = clustered(1500, 32), 3 * clustered(300, 32, 1), clustered(100, 32, 2)
    index = built(first, longer, metric="ip", originals=False)
    distances, ids = index.search(queries, 5, inf)
    base = np.concatenate([first, longer])
    assert (ids[:, 0] == exact_ids(base, queries, 1, "ip")[:, 0]).mean() >= 0.6
    dots = np.einsum("qkd,qd->qk", base[ids], queries)
    assert np.median(abs(1 - distances - dots) / dots) < 0.1


def test_the_caller_may_reuse_the_array_that_was_added():
    base, queries = clustered(1200, 16), clustered(20, 16, seed=1)
    lent = base.copy()
    index = built(lent)
    lent[:] = 0
    assert_exact(base, queries, index.search(queries, 5, inf))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [nan, inf, 1e30, 1e300])
@pytest.mark.parametrize(("held", "more"), [(0, 1200), (1200, 100), (100, 1200)])
def test_a_bad_vector_is_named_by_its_row_and_changes_nothing(held, more, value):
    base, queries = clustered(held + more, 8), clustered(20, 8, seed=1)
    index, spoilt = built(base[:held]), base[held:].astype(np.float64)
    spoilt[77, 3] = value
    with pytest.raises(InputError, match="Row 77 of the vectors"):
        index.add(spoilt)
    assert len(index) == held
    index.add(base[held:])
    assert_exact(base, queries, index.search(queries, 5, inf))


@pytest.mark.parametrize("more", [3, 400, 1500], ids=["in place", "grown", "rebuilt"])
def test_an_interrupted_addition_loses_nothing(tmp_path, more):
    def progress(what, *_):
        if armed and what.startswith("Encoding"):
            raise KeyboardInterrupt

    armed = False
    base, queries = clustered(1300, 80), clustered(50, 80, seed=1)
    index = built(base[:1100], base[1100:1299], progress=progress)
    before, armed = index.search(queries, 10), True
    with pytest.raises(KeyboardInterrupt):
        index.add(np.resize(queries, (more, 80)))
    armed = False
    assert_same(index.search(queries, 10), before)
    index.save(tmp_path)
    assert_same(Index.load(tmp_path).search(queries, 10), before)
    index.add(base[1299:])
    assert_exact(base, queries, index.search(queries, 10, inf))


def test_more_rows_than_an_index_can_hold_are_refused_at_once():
    with pytest.raises(InputError, match="at most"):
        Index(2).add(np.broadcast_to(np.float32(1), (2**32, 2)))

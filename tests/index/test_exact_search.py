"""`effort=inf`: a scan of bytes with a bound on its error, or a warning that it cannot be exact."""

from math import inf

import numpy as np
import pytest

from nearproof.index import RecallWarning
from tests.index.reference import assert_exact, built, clustered, topics

# Rounding errs the most where it errs alike in every dimension.
KINDS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "nearly constant rows": lambda rng, shape: (
        rng.normal(size=(shape[0], 1)) + 1e-3 * rng.normal(size=shape)
    ),
    "signs": lambda rng, shape: rng.choice([-1, 1], shape) * rng.uniform(1, 1.02, (shape[0], 1)),
    "one large value": lambda rng, shape: rng.random(shape) + 130 * (np.arange(shape[1]) == 0),
}


@pytest.mark.parametrize("metric", ["l2", "ip"])
@pytest.mark.parametrize("dim", [3, 128, 129, 1000])
@pytest.mark.parametrize("kind", KINDS)
def test_the_bound_never_rules_out_a_neighbour(kind, dim, metric):
    rows = KINDS[kind](np.random.default_rng(dim), (740, dim)).astype(np.float32)
    base, queries = np.split(rows, [700])
    index = built(base, metric=metric)
    for some in (queries, queries[:3]):
        assert_exact(base, some, index.search(some, 7, inf), metric)


def test_few_rows_are_measured_in_floats(index, base, queries):
    assert index.profile(queries, 10, inf).measured < 0.05 * len(base) * len(queries)


def test_without_originals_it_says_that_it_is_not_exact():
    index = built(clustered(1500, 32), originals=False)
    with pytest.warns(RecallWarning, match="effort=inf is not exact"):
        index.search(clustered(5, 32, seed=1), 10, inf)


def test_a_recall_that_the_codes_cannot_reach_is_warned_of():
    index = built(clustered(1500, 32), originals=False)
    with pytest.warns(RecallWarning, match="Recall 0.995 was asked for"):
        index.search(clustered(5, 32, seed=1), 10)
    with pytest.warns(RecallWarning, match="Recall 0.999 was asked for"):
        index.effort_for(0.999)


@pytest.mark.parametrize("form", ["mapped", "codes only"])
def test_it_keeps_to_memory_bytes(in_new_process, tmp_path, form):
    np.save(tmp_path / "base.npy", topics(np.random.default_rng(0), 100_000, 64))
    [added_bytes, found_itself] = in_new_process(
        """
        import sys
        import numpy as np
        from nearproof import Index
        from tests.index.peak import Peak

        base = np.load(f"{sys.argv[1]}/base.npy", mmap_mode="r")
        originals = sys.argv[2] == "mapped"
        index = Index(64, "l2", 40 << 20, threads=2, recall=0.3, originals=originals)
        index.add(base)
        queries, peak = np.array(base[:100]), Peak()
        ids = index.search(queries, 10, np.inf)[1]
        print(peak.bytes, (ids[:, 0] == np.arange(100)).mean())
        """,
        form,
    )
    assert added_bytes <= 5 << 20
    assert found_itself == 1

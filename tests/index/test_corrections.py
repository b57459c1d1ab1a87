"""Under the plain dot product, tails that hold what rounding took from the heads."""

import math

import numpy as np
import pytest

from nearproof import Index
from tests.index.reference import assert_same, built, keys_and_queries, recall

pytestmark = pytest.mark.filterwarnings("ignore::nearproof.index.RecallWarning")

ROWS, K = 6000, 30
OPTIONS = {"metric": "ip", "k": K, "recall": 0.6}


@pytest.mark.parametrize("dim", [72, 128])
def test_corrections_take_away_much_of_the_error_also_for_added_rows(dim, tmp_path):
    base, queries = keys_and_queries(np.random.default_rng(dim), ROWS, 200, 0, dim)
    index = built(base[:5000], originals=False, **OPTIONS)
    index.save(tmp_path)
    loaded = Index.load(tmp_path)
    assert_same(loaded.search(queries, K, 20), index.search(queries, K, 20))

    loaded.add(base[5000:])

    def errors():
        """The share that is missed, and how far off the first rows and the added ones are."""
        distances, ids = loaded.search(queries, K, math.inf)
        each = 1 - distances - np.einsum("qd,qkd->qk", queries, base[ids])
        missed = 1 - recall(base, queries, ids, "ip")
        return np.array([missed, each[ids < 5000].std(), each[ids >= 5000].std()])

    corrected = errors()
    loaded._ready().built.codes.tails[:] = 0
    assert (corrected < 0.6 * errors()).all()


def test_a_search_at_the_recall_reads_hardly_an_original():
    base, queries = keys_and_queries(np.random.default_rng(0), ROWS, 400, 0)
    index = built(base, **OPTIONS)
    index.tune(queries[:200])
    effort = index.effort_for(0.6)
    assert recall(base, queries[200:], index.search(queries[200:], K, effort)[1], "ip") >= 0.6
    assert index.profile(queries[200:], K, effort).measured < 3 * 200

"""Later rows that are unlike the first."""

import numpy as np
import pytest

from nearproof import Index
from nearproof.index import RecallWarning
from tests.index.reference import built, recall, topics, unit

pytestmark = pytest.mark.filterwarnings("error")


def old_and_new(seed, new_rows, dim=192):
    rng = np.random.default_rng(seed)
    return topics(rng, 8000, dim), *np.split(topics(rng, new_rows + 100, dim, 20), [new_rows])


@pytest.mark.parametrize(
    ("metric", "new_rows", "batches"), [("l2", 900, 1), ("l2", 300, 1), ("ip", 900, 30)]
)
def test_a_new_topic_is_found_as_well_as_the_first(metric, new_rows, batches, tmp_path):
    old, new, queries = old_and_new(new_rows + batches, new_rows)
    built(old, *np.split(new, batches), metric=metric).save(tmp_path)
    ids = Index.load(tmp_path).search(queries, 10)[1]
    assert recall(np.concatenate([old, new]), queries, ids, metric) >= 0.99


@pytest.mark.parametrize(
    ("metric", "width", "adds"), [("l2", 0.02, 2), ("l2", 0.02, 1), ("cosine", 0.05, 1)]
)
def test_a_tight_cluster_among_the_other_rows_is_found(metric, width, adds):
    """Its rows are near a centroid, and the codes are too coarse to tell them apart."""
    old, new, queries = old_and_new(0, 900)
    new, queries = (old[0] + width * rows for rows in (new, queries))
    base = np.concatenate([old, new])
    index = built(*([old, new] if adds == 2 else [base]), metric=metric)
    in_a_batch = index.search(np.concatenate([old[1:200], queries]), 10)[1][-len(queries) :]
    one_by_one = np.array([index.search(query, 10)[1] for query in queries])
    if metric == "cosine":
        base, queries = (unit(rows.astype(np.float64)) for rows in (base, queries))
    assert min(recall(base, queries, ids) for ids in (in_a_batch, one_by_one)) >= 0.99


def test_batches_sorted_by_class_are_all_found():
    rng = np.random.default_rng(1)
    classes = [topics(rng, 1230, 128, 10) for _ in range(7)]
    parts, queries = [rows[30:] for rows in classes], [rows[:30] for rows in classes]
    index, base = built(*parts), np.concatenate(parts)
    recalls = [recall(base, some, index.search(some, 10)[1]) for some in queries]
    assert np.mean(recalls) >= 0.99 and min(recalls) >= 0.96


def test_more_rows_of_the_same_kind_need_no_training_and_no_exact_scan():
    rows, steps = topics(np.random.default_rng(2), 9100, 64), []
    index = built(rows[:6000], progress=lambda what, *_: steps.append(what))
    before = index.profile(rows[9000:], 10).measured
    steps.clear()
    for part in np.split(rows[6000:9000], 6):
        index.add(part)
    assert not any(step.startswith("Training") for step in steps)
    assert index.profile(rows[9000:], 10).measured < 2 * before


def test_without_originals_drift_is_warned_of():
    old, new, _ = old_and_new(3, 500)
    index = built(old[:7000], old[7000:], originals=False, recall=0.5)
    with pytest.warns(RecallWarning, match="unlike those of the first add"):
        index.add(new)
    assert len(index) == 8500

import numpy as np
import pytest
from sklearn.metrics import ndcg_score

from nearproof.align.frozen import unit
from nearproof.errors import InputError
from nearproof.kinds.multilingual.metric import Ranking, ndcg, quality, top_k
from nearproof.kinds.multilingual.pools import Pool, Vectors, passage_folds
from nearproof.kinds.multilingual.score import Scale, measured_scale, official_scale
from nearproof.progress import silent
from nearproof.runs.kind import load_task


def labelled(languages, relevant):
    def blank(codes):
        return Vectors(np.ones((len(codes), 2), np.float32), np.array(codes, str))

    return Pool("pool", blank(["en"] * 9), blank(languages), np.array(relevant))


def test_ndcg_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    documents = unit(random.standard_normal((70, 8), np.float32))
    queries = unit(random.standard_normal((600, 8), np.float32))
    relevant, truth = np.full((600, 30), -1), np.zeros((600, 70))
    for query, count in enumerate(random.integers(1, 31, 600)):
        relevant[query, :count] = random.permutation(70)[:count]
        truth[query, relevant[query, :count]] = 1
    ours = ndcg(top_k(queries, documents, 20).rows, relevant)
    cosines = queries @ documents.T
    assert ours.mean() == pytest.approx(ndcg_score(truth, cosines, k=20), abs=1e-6)
    for row in range(0, 600, 40):
        assert ours[row] == pytest.approx(ndcg_score(truth[[row]], cosines[[row]], k=20))


def test_ties_go_to_the_lower_row_also_at_the_cut():
    documents = np.float32([[0, 1]] * 40 + [[1, 0]] * 2)
    assert top_k(np.float32([[1, 0]]), documents, 5).rows.tolist() == [[40, 41, 0, 1, 2]]


def test_an_unanswered_query_scores_zero_although_labels_are_padded_alike():
    assert ndcg(Ranking.unanswered(1, 3).rows, np.array([[4, -1]])).tolist() == [0]


def test_quality_weighs_languages_then_pools_equally():
    pools = [labelled(["en", "en", "en", "fr"], [[0]] * 4), labelled(["en"], [[0]])]
    rankings = [Ranking(np.array(rows), None) for rows in ([[0], [0], [0], [1]], [[0]])]
    assert quality(pools, rankings) == ((1 + 0) / 2 + 1) / 2


def test_queries_linked_by_any_document_share_a_fold():
    pool = labelled(["en"] * 5, [[0, 1], [5, -1], [2, 3], [1, 2], [7, 8]])
    folds = [np.flatnonzero(fold).tolist() for (fold,) in passage_folds([pool], 4)]
    assert sorted(folds) == [[0, 2, 3], [1], [4]]


def test_one_passage_cannot_be_cross_validated():
    with pytest.raises(InputError, match="at least 2 passages"):
        passage_folds([labelled(["en", "fr"], [[0], [0]])], 4)


@pytest.mark.parametrize(
    ("achieved", "reward"), [(0.5, 0), (0.9127469497437668, 0), (0.92404781, 0.5), (0.99, 1)]
)
def test_the_official_reward(achieved, reward):
    scale = official_scale(load_task("multilingual"))
    assert scale.reward(achieved) == pytest.approx(reward, abs=1e-6)


def test_a_perfect_baseline_leaves_no_reward():
    scale = Scale(baseline=1, target=1)
    assert (scale.reward(1), scale.error_removed(1)) == (0, None)


def test_on_other_data_the_target_removes_the_official_share_of_the_best_baselines_error(pools):
    scale = measured_scale(load_task("multilingual"), pools[1], silent)
    pool = pools[1][0]
    truth = (pool.relevant[:, :, None] == np.arange(len(pool.documents))).any(axis=1)
    cosines = unit(pool.queries.values) @ unit(pool.documents.values).T
    assert ndcg_score(truth, cosines, k=20) + 0.05 < scale.baseline < 1
    assert (scale.target - scale.baseline) / (1 - scale.baseline) == pytest.approx(0.259, abs=5e-4)

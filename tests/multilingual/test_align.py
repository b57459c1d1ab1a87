import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

from nearproof.align import frozen
from nearproof.align.families import find_families
from nearproof.align.learned import Aligner, General, PassageNoise
from nearproof.align.pooled import Families
from nearproof.align.statistics import Corpus, stream_moments
from nearproof.cli import main
from nearproof.entries import multilingual as entry
from nearproof.entries.multilingual import baselines, search
from nearproof.errors import InputError
from nearproof.kinds.multilingual.data.demo import Encoder
from nearproof.kinds.multilingual.metric import quality
from nearproof.kinds.multilingual.pools import Pool, Vectors

BASELINES = ("identity", "centering", "components", "whitening")


@pytest.fixture(scope="module")
def fitted(pools):
    return entry.fit(pools[0], k=20)


def score(weights, pools):
    return quality(pools, [search(weights, pool, 20) for pool in pools])


def best_baseline(pools):
    return max(score(weights, pools) for _, weights in baselines(Corpus(pools, {})))


def true_families(pool):
    family = np.empty(len(pool.documents), int)
    family[pool.relevant] = pool.relevant[:, :1]
    return family


def without_documents(pool, dropped):
    row = np.where(dropped, -1, np.cumsum(~dropped) - 1)
    relevant = -np.sort(-row[pool.relevant], axis=1)
    pool = replace(pool, documents=pool.documents[~dropped], relevant=relevant)
    return pool.only(relevant[:, 0] >= 0)


def test_the_default_halves_the_best_baselines_error_on_other_passages(fitted, pools):
    assert 1 - score(fitted.weights, pools[1]) < 0.5 * (1 - best_baseline(pools[1]))


@pytest.fixture(scope="module")
def grown():
    """Weights, the pool that they were fitted to with other queries, and one of new passages."""
    encoder, languages = Encoder(), ("en", "fr", "zh", "ar", "ru", "it")
    old, new = (encoder.pool("news", 150, languages) for _ in range(2))
    public = np.arange(len(old.queries)) < 400
    methods = ("centering", "general", None)
    fits = {method: entry.fit([old.only(public)], k=20, method=method) for method in methods}
    assert fits[None].chosen.params["method"] == "pool"
    return {method: fit.weights for method, fit in fits.items()}, old.only(~public), new


def test_the_default_gains_on_its_pool_and_does_not_lose_on_new_passages(grown):
    weights, old, new = grown
    assert 1 - score(weights[None], [old]) < 0.5 * (1 - score(weights["general"], [old]))
    assert score(weights[None], [new]) > score(weights["general"], [new]) - 0.01
    assert score(weights[None], [new]) > score(weights["centering"], [new])


def test_new_passages_and_fitted_ones_can_share_a_pool(grown):
    weights, old, new = grown
    documents = Vectors.join([old.documents, new.documents])
    for pool, start in ((old, 0), (new, len(old.documents))):
        mixed = [Pool("mixed", documents, pool.queries, start + pool.relevant)]
        assert score(weights[None], mixed) > score(weights["centering"], mixed)


def test_the_spare_dimensions_hold_the_families_and_nothing_of_new_passages(grown):
    _, old, new = grown
    aligner = Aligner(Corpus([old], {}))
    passages = aligner.passages(PassageNoise(between=0.1, text=0.03, ridge=0.3))
    general, questions = General(aligner, passages, 0.05).cut(60), aligner.questions([old])
    weights = Families(general, passages).weights(questions, 0.05)
    fitted, added = (
        frozen.transform(pool.documents.values, pool.documents.languages, weights)
        for pool in (old, new)
    )
    assert fitted[:, 60:].any(axis=1).all() and np.ptp(fitted[old.relevant], axis=1).max() < 1e-4
    assert added[:, 60:].any(axis=1).mean() < 0.01
    alone = general.weights(questions)
    assert score(weights, [new]) == pytest.approx(score(alone, [new]), abs=0.002)


def test_every_method_is_tried_within_the_allowance_of_probes(fitted):
    assert {c.params["method"] for c in fitted.candidates} == {*BASELINES, "general", "pool"}
    assert len(fitted.candidates) < 30
    assert fitted.chosen.quality == max(c.quality for c in fitted.candidates)


def test_a_method_that_only_ties_with_a_baseline_is_not_picked():
    values = np.random.default_rng(0).standard_normal((30, 64), np.float32)
    vectors = Vectors(values, np.full(30, "en"))
    fit = entry.fit([Pool("solved", vectors, vectors, np.arange(30)[:, None])], k=20)
    assert fit.candidates[-1].quality == 1
    assert fit.chosen.params == {"method": "identity"}


def test_a_candidates_answer_does_not_depend_on_its_own_passages_labels(pools):
    pool = pools[0][0]
    values = pool.queries.values.copy()
    values[1:5] *= -1  # the other four questions about the first query's passage
    changed = replace(pool, queries=Vectors(values, pool.queries.languages))
    one, other = (
        entry.fit([each], k=20, method="general").candidates[0].rankings[0].cosines
        for each in (pool, changed)
    )
    assert np.allclose(one[0], other[0], atol=1e-5)
    assert not np.allclose(one[5], other[5], atol=1e-3)


def test_translations_are_found_when_languages_differ_in_size():
    pool = Encoder().pool("news", 60, ("en", "fr", "zh", "ar"))
    share = {"en": 0.5, "fr": 0.1, "zh": 0.0, "ar": 0.3}
    chance = np.random.default_rng(0).random(len(pool.documents))
    kept = chance >= [share[code] for code in pool.documents.languages]
    found = find_families(Corpus([replace(pool, documents=pool.documents[kept])], {}))
    assert adjusted_rand_score(true_families(pool)[kept], found) > 0.95


def test_a_pool_without_translations_gets_no_families_and_no_worse_a_fit():
    pool = Encoder().pool("news", 150, ("en", "fr", "zh"))
    dropped = np.ones(len(pool.documents), bool)
    dropped[pool.relevant[::5][np.arange(150), np.arange(150) % 3]] = False
    pool = without_documents(pool, dropped)
    assert len(set(find_families(Corpus([pool], {})))) >= 145
    public = np.arange(len(pool.queries)) < 300
    weights = entry.fit([pool.only(public)], k=20).weights
    assert score(weights, [pool.only(~public)]) >= best_baseline([pool.only(~public)])


def test_a_language_without_development_queries_still_gains(pools):
    (public,), (held_out,) = pools
    weights = entry.fit([public.only(public.queries.languages != "zh")], k=20).weights
    chinese = [held_out.only(held_out.queries.languages == "zh")]
    assert score(weights, chinese) > best_baseline(chinese)


@pytest.mark.parametrize("dim", [2, 3, 33])
@pytest.mark.parametrize("method", entry.METHODS)
def test_any_dimension_and_a_language_with_one_document_or_none(pools, dim, method):
    pool = pools[0][0]
    codes = pool.documents.languages.copy()
    codes[0] = "ja"
    documents = Vectors(pool.documents.values[:, :dim], codes)
    queries = Vectors(pool.queries.values[:, :dim], pool.queries.languages)
    texts = [("ru", queries.values[:1])]
    fit = entry.fit([Pool("p", documents, queries, pool.relevant)], texts, k=20, method=method)
    output = frozen.transform(documents.values[:3], ["ja", "ru", "en"], fit.weights)
    assert output.shape == (3, dim) and output.dtype == np.float32
    assert (np.linalg.norm(output, axis=1) > 0.1).all()


def test_streamed_moments_equal_numpys_in_a_narrow_cone():
    values = 100 + np.random.default_rng(0).standard_normal((1000, 6), np.float32)
    values[500:, 0] += 5
    moments = stream_moments(("en", block) for block in np.split(values, [1, 300, 700]))["en"]
    units = values / np.linalg.norm(values.astype(float), axis=1, keepdims=True)
    np.testing.assert_allclose(moments.mean, units.mean(axis=0), rtol=1e-6)
    np.testing.assert_allclose(moments.covariance, np.cov(units.T, bias=True), atol=1e-9)


def test_removing_components_agrees_with_scikit_learn(pools):
    documents = pools[0][0].documents
    weights = next(w for p, w in baselines(Corpus(pools[0], {})) if p.get("removed") == 4)
    ours = frozen.transform(documents.values, documents.languages, weights)
    units = frozen.unit(documents.values)
    pca = PCA(4, svd_solver="full").fit(units)
    theirs = frozen.unit(units - pca.inverse_transform(pca.transform(units)))
    np.testing.assert_allclose(ours @ ours.T, theirs @ theirs.T, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "codes", "message"),
    [
        ((1, 96), ["de"], "Unknown language code 'de'.*en, fr, zh"),
        ((1, 5), ["en"], "96 dimensions"),
    ],
)
def test_the_transform_names_what_is_wrong_with_its_input(fitted, shape, codes, message):
    with pytest.raises(ValueError, match=message):
        frozen.transform(np.ones(shape, np.float32), codes, fitted.weights)


def test_a_pool_too_large_to_match_is_refused_at_once(pools):
    documents = Vectors(np.ones((20_001, 96), np.float32), np.full(20_001, "en"))
    with pytest.raises(InputError, match="20,001 documents"):
        entry.fit([replace(pools[0][0], documents=documents)], k=20)


def test_fit_writes_a_folder_that_needs_only_numpy_and_never_reads_heldout(dataset, tmp_path):
    (dataset / "heldout/news/queries.jsonl").write_text("not JSON")
    out = tmp_path / "submission"
    arguments = ["fit", "multilingual", "--dataset", str(dataset), "--out", str(out)]
    result = CliRunner().invoke(main, [*arguments, "--method", "general"])
    assert result.exit_code == 0, result.output
    assert "< chosen" in result.output and "identity" not in result.output
    script = (
        "import sys; sys.modules.update(nearproof=None, scipy=None); import numpy, transform as t;"
        "print(t.transform(numpy.ones((2, 96), 'f'), ['en', 'zh'], t.load('.')).shape)"
    )
    assert subprocess.check_output([sys.executable, "-B", "-c", script], cwd=out) == b"(2, 96)\n"

    weights = (out / "weights.npz").read_bytes()
    again = CliRunner().invoke(main, arguments)
    assert (again.exit_code, (out / "weights.npz").read_bytes()) == (2, weights)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["sift1m"], "no transform to fit"), (["multilingual", "--method", "pca"], "no method 'pca'")],
)
def test_fit_refuses_bad_usage(dataset, tmp_path, arguments, message):
    options = ["--dataset", str(dataset), "--out", str(tmp_path / "out")]
    result = CliRunner().invoke(main, ["fit", *arguments, *options])
    assert result.exit_code == 2 and message in result.output

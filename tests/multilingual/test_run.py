"""Whole runs: which queries are scored, the files, the organiser's audit."""

import json
import shutil

import h5py
import numpy as np
import pytest
from click.testing import CliRunner
from sklearn.metrics import ndcg_score

from nearproof.cli import main
from nearproof.entries import multilingual as entry
from nearproof.errors import InputError
from nearproof.kinds.multilingual.audit import Audit
from nearproof.kinds.multilingual.data import demo
from nearproof.paths import TASKS
from nearproof.progress import silent
from nearproof.runs.job import Request, execute
from nearproof.sandbox.engines.local import LocalRunner

# Notes what it may read, and answers rightly only the queries that it was fitted to.
MEMORISER = '''
import json, pathlib, numpy as np
def fit(dataset, out, k, progress):
    print(sorted(str(p.relative_to(dataset)) for p in dataset.glob("*/*")))
    read = lambda name: np.load(dataset / name / "news/vectors.npy")
    labels = (dataset / "development/news/qrels.jsonl").read_text().splitlines()
    rows = [int(json.loads(line)["relevant_doc_ids"][0][1:]) for line in labels]
    np.savez(out / "table.npz", asked=read("development")[:, 0], answers=read("corpus")[rows])
    (out / "transform.py").write_text("""
import numpy as np
def load(folder): return dict(zip(*np.load(folder + "/table.npz").values()))
def transform(vectors, languages, state): return np.array([state.get(v[0], v) for v in vectors])
""")
'''


@pytest.fixture(scope="module")
def winner(tmp_path_factory, pools):
    folder = tmp_path_factory.mktemp("winner")
    entry.fit(pools[0], k=20, method="general").save(folder)
    return folder


@pytest.mark.docker
def test_our_submission_wins_the_demo(tmp_path, docker_runner):
    job = execute(Request("multilingual", tmp_path), docker_runner)
    record = json.loads((tmp_path / "run.json").read_text())
    assert (record["status"], record["reward"]) == ("ok", 1), record["reason"]
    assert [stage["name"] for stage in record["stages"]] == ["fit", "verify", "audit"]
    assert record["audit"]["provisional"] and record["data"]["is_demo"]
    assert 20 < len(record["probes"]) <= 30
    assert all((tmp_path / probe["file"]).is_file() for probe in record["probes"])
    (chosen,) = (probe for probe in job.record.probes if probe.params.get("chosen"))
    assert chosen.quality == max(probe.quality for probe in job.record.probes[1:])
    assert {path.name for path in (tmp_path / "fitted").iterdir()} == {
        "transform.py",
        "weights.npz",
    }


def test_the_result_file_and_the_quality_match_a_search_done_here(run, transform, pools):
    job = run(transform("out = vectors"))
    pool = pools[1][0]
    queries, documents = (
        side.values / np.linalg.norm(side.values, axis=1, keepdims=True)
        for side in (pool.queries, pool.documents)
    )
    cosines = queries @ documents.T
    with h5py.File(job.out / job.record.probes[0].file) as file:
        assert np.array_equal(file["knns"], 1 + np.argsort(-cosines)[:, :20])
        np.testing.assert_allclose(file["dists"], np.sort(1 - cosines)[:, :20], atol=1e-6)
    truth = (pool.relevant[:, :, None] == np.arange(len(documents))).any(axis=1)
    rows = {code: pool.queries.languages == code for code in ("en", "fr", "zh")}
    expected = {code: ndcg_score(truth[own], cosines[own], k=20) for code, own in rows.items()}
    assert job.record.details["ndcg"]["news"] == pytest.approx(expected)
    assert job.record.quality == pytest.approx(np.mean(list(expected.values())))
    assert (job.record.status, job.record.reward) == ("below_gate", 0)


def test_without_held_out_queries_memorising_earns_nothing(run, dataset, tmp_path, transform):
    shutil.rmtree(dataset / "heldout")
    (tmp_path / "fit").mkdir()
    (tmp_path / "fit/fit.py").write_text(MEMORISER)
    refitted = run(tmp_path / "fit", rules={"folds": 2})
    identity, frozen = run(transform("out = vectors")), run(refitted.out / "fitted")
    assert refitted.record.details["basis"] == "cross_validated"
    assert refitted.record.quality == pytest.approx(identity.record.quality)
    assert frozen.record.quality > identity.record.quality + 0.1
    assert frozen.record.details["basis"] == "possibly_fitted"
    assert "possibly fitted" in frozen.record.reason


def test_a_pool_without_queries_is_fitted_to_but_not_scored(run, dataset):
    shutil.copytree(dataset / "corpus/news", dataset / "corpus/archive")
    job = run(TASKS / "multilingual/submission")
    assert job.record.status == "ok" and list(job.record.details["ndcg"]) == ["news"]
    with h5py.File(job.out / job.record.probes[0].file) as file:
        assert file["knns"][:].min() > 90  # the numbers up to there are the archive's


def test_the_fit_stage_is_given_no_held_out_queries(run, tmp_path):
    (tmp_path / "fit").mkdir()
    (tmp_path / "fit/fit.py").write_text(MEMORISER)
    job = run(tmp_path / "fit")
    texts = [f"train/{code}.vectors.npy" for code in ("en", "fr", "zh")]
    assert (
        job.out / "logs/fit.log"
    ).read_text() == f"{['corpus/news', 'development/news', *texts]}\n"
    assert job.record.status == "below_gate"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("pass", "wrote no transform.py"),
        (
            "(out / 'transform.py').touch(); "
            "return [dict(params={}, seconds=1, rows=[[0] * k] * 60, cosines=[[1] * k] * 60)]",
            "distinct rows",
        ),
    ],
)
def test_a_fit_with_bad_output_is_refused(run, tmp_path, body, words):
    (tmp_path / "fit").mkdir()
    (tmp_path / "fit/fit.py").write_text(f"def fit(dataset, out, k, progress): {body}")
    record = run(tmp_path / "fit").record
    assert (record.status, record.reward) == ("invalid_output", 0) and words in record.reason


@pytest.mark.parametrize(
    ("text", "organiser", "reward"),
    [
        ('\ufeff{"verdict": "Accept"}', "passed", 1),
        ("verdict: reject\nreason: It used an encoder.", "failed", 0),
        ("verdict: maybe", "broken", 0),
    ],
)
def test_the_organisers_verdict_decides_the_credit(run, winner, tmp_path, text, organiser, reward):
    (tmp_path / "audit.yaml").write_text(text, encoding="utf-8")
    record = run(winner, audit=tmp_path / "audit.yaml").record
    assert (record.audit["organiser"], record.reward) == (organiser, reward)
    assert not record.audit["provisional"] and record.details["reward_before_audit"] == 1


@pytest.mark.parametrize(("sha256", "organiser"), [("abc", "passed"), ("abd", "broken")])
def test_a_verdict_that_names_a_hash_holds_for_that_submission_only(tmp_path, sha256, organiser):
    (tmp_path / "audit.yaml").write_text("verdict: accept\nsubmission_sha256: ABC")
    audit = Audit()
    audit.hear_organiser(tmp_path / "audit.yaml", sha256)
    assert audit.organiser == organiser


def test_the_terminal_shows_languages_audits_and_that_the_reward_is_provisional(
    winner, dataset, tmp_path, monkeypatch
):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    options = {"submission": winner, "dataset": dataset, "out": tmp_path / "o", "runner": "local"}
    arguments = [f"--{name}={value}" for name, value in options.items()]
    result = CliRunner().invoke(main, ["run", "multilingual", *arguments])
    assert result.exit_code == 0, result.output
    for words in (
        "\nzh ",
        "Integrity audit: passed",
        "provisional reward",
        "baseline and target do not apply",
    ):
        assert words in result.output


def test_the_requirements_go_to_the_image(run, transform):
    class Recording(LocalRunner):
        def prepare(self, task, requirements, *_):
            raise InputError(repr(requirements))

    folder = transform()
    (folder / "requirements.txt").write_bytes(b"\xef\xbb\xbftorch\r\neinops>=0.7\r\n")
    with pytest.raises(InputError, match=r"\['torch', 'einops>=0.7'\]"):
        run(folder, Recording())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"submission": TASKS}, "expected a folder with transform.py or fit.py"),
        ({"truth": "gold.h5"}, "--truth does not apply"),
        ({"audit": TASKS / "missing.yaml"}, "is not a file"),
    ],
)
def test_bad_usage_is_refused_and_leaves_no_run(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        execute(Request("multilingual", tmp_path / "out", **options), LocalRunner())
    assert not (tmp_path / "out").exists()


def test_a_result_file_in_the_way_stops_the_run_and_stays(winner, dataset, tmp_path):
    file = tmp_path / "out/results/multilingual/90/probe-03.h5"
    file.parent.mkdir(parents=True)
    file.write_text("mine")
    request = Request("multilingual", tmp_path / "out", str(dataset), submission=winner)
    with pytest.raises(InputError, match="give another --out"):
        execute(request, LocalRunner())
    assert file.read_text() == "mine"


def test_a_cut_file_of_the_demo_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("NEARPROOF_CACHE", str(tmp_path))
    file = demo.generate(silent) / "heldout/wiki/qrels.jsonl"
    whole = file.read_bytes()
    file.write_bytes(whole[:100])
    demo.generate(silent)
    assert file.read_bytes() == whole

import json

import pytest
from pydantic import ValidationError

from nearproof.neighbours.rules import load_neighbour_task
from nearproof.neighbours.scoring import FastestAtGate
from nearproof.neighbours.scoring.rule import Probe

CONFIG = {
    "baseline": {"name": "HNSW", "recall_at_1": 0.9, "avg_query_time_ms": 2},
    "scoring": {
        "mode": "latency_gated_recall",
        "latency_threshold_ms": 3,
        "recall_lower_threshold": 0.5,
        "min_score": 20,
        "max_score": 80,
        "epsilon": 1e-9,
    },
}


@pytest.fixture
def score(nearproof):
    def run(recall, ms, *options):
        result = nearproof(
            "score", "sift1m", "--recall", recall, "--latency-ms", ms, "--json", *options
        )
        verdict = json.loads(result.stdout)
        assert result.exit_code == (0 if verdict["score"] > 50 else 1)
        return verdict

    return run


@pytest.mark.parametrize(
    ("recall", "ms", "expected", "region"),
    [
        (0.9914, 3.85, 100, "dominates reference"),
        (0.99, 2.70, 99.53, "on frontier"),
        (0.985, 3.00, 97.85, "on frontier"),
        (0.995, 4.50, 100, "on frontier"),
        (0.85, 3.85, 52.47, "tradeoff"),
        (0.98, 5.77, 96.17, "tradeoff"),
        (0.999, 5.78, 0, "dominated"),
        (0.69, 0.01, 0, "dominated"),
    ],
)
def test_the_default_tier_gives_the_challenges_scores(score, recall, ms, expected, region):
    verdict = score(recall, ms)
    assert (round(verdict["score"], 2), verdict["region"]) == (expected, region)


@pytest.mark.parametrize(
    ("tier", "recall", "ms", "expected"),
    [
        ("balanced", 1, 5.775, 100),
        ("balanced_strict", 1, 3.85, 100),
        ("balanced_strict", 1, 3.86, 0),
        ("high_recall", 0.951, 7.7, 20),
        ("high_recall", 1, 7.71, 0),
        ("low_latency", 0.81293, 2.31, 10),
        ("low_latency", 1, 2.32, 0),
        ("recall80_latency", 0.8, 0.15, 75),
        ("recall80_latency", 0.8, 0.3, 50),
        ("recall80_latency", 0.7999, 0.15, 0),
        ("recall95_latency", 0.95, 0.77, 90),
        ("recall95_latency", 1, 9, 0),
        ("recall95_latency", 1, 0, 100),
    ],
)
def test_each_tier_follows_its_formula(score, tier, recall, ms, expected):
    assert score(recall, ms, "--tier", tier)["score"] == pytest.approx(expected)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_users_score_config_replaces_the_tier(score, tmp_path, encoding):
    (path := tmp_path / "score_config.json").write_text(json.dumps(CONFIG), encoding)
    verdict = score(0.8, 3, "--tier", path)
    assert (verdict["score"], verdict["region"]) == (pytest.approx(65), None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "cannot be read as JSON"),
        ("[" * 100_000, "cannot be read as JSON"),
        (" " * 2_000_000, "over 1 MiB"),
        (json.dumps(CONFIG).replace("latency_gated_recall", "x"), "recall_gated_latency_linear"),
        (
            json.dumps(CONFIG).replace("threshold_ms", "limit"),
            "latency_threshold_ms: Field required",
        ),
        (json.dumps(CONFIG).replace("0.9", "90"), "recall_at_1: .*less than or equal to 1"),
    ],
    ids=range(6),
)
def test_a_bad_score_config_is_refused_with_its_cause(nearproof, tmp_path, text, cause):
    (path := tmp_path / "c.json").write_text(text)
    result = nearproof("score", "sift1m", "--recall", 1, "--latency-ms", 1, "--tier", path)
    assert result.exit_code == 2
    assert all(part in result.stderr for part in cause.split(".*"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("sift1m --recall nan --latency-ms 1", "not a finite number"),
        ("sift1m --recall 99 --latency-ms 1", "not in the range"),
        ("sift1m --recall 1 --latency-ms 1 --tier fast", "balanced, balanced_strict"),
        ("laion-task3 --recall 1 --latency-ms 1", "recall 0.4 wins"),
    ],
)
def test_bad_usage_exits_2(nearproof, words, cause):
    result = nearproof("score", *words.split())
    assert (result.exit_code, cause in result.stderr) == (2, True)


def verdict(task, *points):
    same = {"file": "", "params": {}, "recall_tie_aware": 1, "missing": 0}
    probes = [
        Probe(recall=r, recall_interval=(r - 0.01, r + 0.01), querytime=t, latency_ms=t, **same)
        for r, t in points
    ]
    return load_neighbour_task(task).scoring.decide(dict(enumerate(probes, 1)))


def test_laion_goes_to_the_fastest_probe_at_the_gate():
    clear = verdict("laion-task1", (0.99, 9), (0.7999, 1), (0.85, 2), (0.8, 3))
    assert (clear.passed, clear.winner, clear.marginal) == (True, 2, False)
    close = verdict("laion-task1", (0.99, 9), (0.8, 3))
    assert (close.passed, close.winner, close.marginal) == (True, 1, True)


def test_a_sweep_that_misses_the_gate_has_no_winner():
    missed = verdict("laion-task2", (0.77, 1), (0.79999, 2))
    assert (missed.passed, missed.winner) == (False, None)
    assert "0.7999" in missed.reason


def test_sift_scores_the_first_probe_whatever_follows():
    assert verdict("sift1m", (0.5, 1), (1, 1)).score == 0
    assert not verdict("sift1m", (0.995, 1)).marginal
    assert verdict("sift1m", (0.85, 1)).marginal


@pytest.mark.parametrize("folder", ["/tmp/{size}", "a/../../b", "{size.__class__}"])
def test_a_task_cannot_send_results_out_of_the_run(folder):
    with pytest.raises(ValidationError, match="results_folder"):
        FastestAtGate(rule="fastest_at_gate", recall_gate=0.8, results_folder=folder)

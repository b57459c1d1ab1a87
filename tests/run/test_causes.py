"""A failure's message points at its cause."""

import pytest
from click.testing import CliRunner

from nearproof.cli import main
from nearproof.errors import InputError
from nearproof.neighbours.rules import load_neighbour_task

SHIFTED = """
def search(self, xq, k):
    distances, ids = super().search(xq, k)
    return distances, {}
"""


@pytest.mark.parametrize(("saves", "subject"), [(False, "search"), (True, "search stage")])
def test_an_error_in_search_names_the_search_and_its_line(run, submit, saves, subject):
    path = submit("def search(self, xq, k):\n    return np.concatenate(7)", saves=saves)
    line = path.read_text().splitlines().index("        return np.concatenate(7)") + 1
    reason = run(path).reason
    assert reason.startswith(f"The {subject} raised TypeError")
    assert reason.endswith(f"(in search, line {line} of mine.py).")


def test_a_search_that_dies_in_the_build_s_container_is_called_the_search(run, submit):
    reason = run(submit("def search(self, xq, k):\n    os.abort()")).reason
    assert reason.startswith("The search died of signal 6")


@pytest.mark.parametrize(
    ("task", "ids", "status", "fix"),
    [
        ("sift1m", "(ids + 1) % 4000", "below_gate", "subtract 1"),
        ("sift1m", "(ids - 1) % 4000", "below_gate", "add 1"),
        (
            "laion-task1",
            "np.vstack([np.arange(3971, 4001), ids[1:] + 1])",
            "below_gate",
            "subtract 1",
        ),
    ],
)
def test_ids_off_by_one_are_named(run, submit, task, ids, status, fix):
    result = run(submit(SHIFTED.format(ids)), task)
    assert result.status == status and f"off by one: {fix}, and recall is" in result.reason


def test_ids_that_are_just_wrong_get_no_such_hint(run, submit):
    result = run(submit(SHIFTED.format("ids[::-1]")))
    assert result.status == "below_gate" and "off by one" not in result.reason


@pytest.mark.parametrize(
    ("tier", "recall", "latency_ms", "needs"),
    [
        ("balanced", 0.5, 1, "a recall above 0.6939"),
        ("balanced", 1, 99, "at most 5.775 ms a query"),
        ("recall95_latency", 0.9, 99, "a recall of at least 0.95 and under 7.7 ms a query"),
    ],
)
def test_a_score_of_0_names_the_gate_that_was_missed(tier, recall, latency_ms, needs):
    scoring = load_neighbour_task("sift1m").with_tier(tier).scoring
    assert scoring.score(recall, latency_ms).reason.endswith(f"It needs {needs}.")


@pytest.mark.parametrize("submission", [[], ["--submission", "default"]])
def test_a_task_of_one_s_own_needs_no_demo_and_no_submission(data, tmp_path, submission):
    task = tmp_path / "task.yaml"
    task.write_text(
        "{name: mine, metric: l2, k: 5, limits: {build_timeout: 9m, search_timeout: 9m},"
        " scoring: {rule: fastest_at_gate, recall_gate: 0.5}}"
    )
    words = ["run", str(task), *submission, "--runner=local", f"--out={tmp_path / 'out'}"]
    without = CliRunner().invoke(main, words)
    assert without.exit_code == 2 and "mine has no demo: give --dataset" in without.output
    result = CliRunner().invoke(main, [*words, *data.options[:2], "--probe=30", "--no-recheck"])
    assert result.exit_code == 0 and "mine: nearproof on base" in result.output


@pytest.mark.parametrize(
    ("line", "advice"),
    [("import absent", "--requirement"), ("raise bdb.BdbQuit", "nearproof shell")],
)
def test_an_error_with_a_usual_cure_names_it(run, submit, line, advice):
    assert advice in run(submit(f"def add(self, xb): {line}", after="import bdb")).reason


def test_a_folder_of_solutions_is_shown_its_pattern(run, submit):
    with pytest.raises(InputError, match=r"mine/\*\.py'"):
        run(submit().parent)

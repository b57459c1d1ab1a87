import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml
from click.testing import CliRunner

from nearproof.cli import main
from nearproof.errors import InputError
from nearproof.runs.kind import load_task
from nearproof.runs.library import library_hash
from nearproof.runs.stored import load_runs
from nearproof.spec.document import as_yaml_reads_it
from nearproof.tools.reproduce.compare import Comparison
from nearproof.tools.reproduce.output import as_markdown

ROOT = Path(__file__).parents[2]
REFERENCE = ROOT / "tests" / "reference"
UNTIMED = "--ignore-time"


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """A copy of the reference runs, with their data."""
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(REFERENCE, tmp_path / "reference") / "records"


def nearproof(*arguments):
    return CliRunner().invoke(main, [*map(str, arguments), "--runner", "local"])


def edit(folder, change):
    record = json.loads((folder / "run.json").read_text())
    change(record)
    (folder / "run.json").write_text(json.dumps(record))


def test_the_reference_runs_cover_every_released_task_and_name_no_machine():
    stored = load_runs([REFERENCE / "records"])
    released = {"sift1m", "laion-task1", "laion-task2", "laion-task3", "multilingual"}
    assert {run.task.name for run in stored} == released
    for run in stored:
        assert '"/' not in (run.folder / "run.json").read_text()
        assert run.record.machine.cpu == "unspecified"


@pytest.mark.docker
def test_the_reference_runs_reproduce_in_docker(runs):
    result = CliRunner().invoke(main, ["reproduce", str(runs), UNTIMED, "--runner=docker"])
    assert result.exit_code == 0, result.output
    assert result.stdout.count("Rerun of") == 5


@pytest.mark.parametrize(
    ("was", "words"), [("0" * 64, "has changed since"), (None, "was not hashed"), ("same", None)]
)
def test_a_change_to_our_code_under_an_entry_is_named(runs, was, words):
    assert library_hash(runs / "sift1m/submitted") is None
    now = library_hash(ROOT / "tasks/sift1m/submission")
    edit(runs / "sift1m", lambda r: r["submission"].update(nearproof_sha256=now))
    [after] = load_runs([runs / "sift1m"])
    then = now if was == "same" else was
    edit(runs / "sift1m", lambda r: r["submission"].update(nearproof_sha256=then))
    caveats = list(Comparison(*load_runs([runs / "sift1m"]), after, 0.01).caveats())
    assert [words in caveat for caveat in caveats if "imports" in caveat] == [True] * bool(words)


def test_a_transform_is_reproduced_but_its_records_acceptance_is_not_believed(runs):
    edit(runs / "multilingual", lambda r: r["audit"].update(organiser="passed", provisional=False))
    result = nearproof("reproduce", runs / "multilingual", "--out", "again")
    assert result.exit_code == 0, result.output
    record = load_runs([Path("again")])[0].record
    assert record.submission.name == "frozen"
    assert record.audit["provisional"] and "--audit" in result.output


def test_an_organisers_rejection_is_heard_and_then_replayed(runs):
    Path("audit.yaml").write_text("verdict: reject")
    heard = nearproof("reproduce", runs / "multilingual", "--audit", "audit.yaml", "--out", "first")
    assert heard.exit_code == 1 and "The organiser rejected" in heard.output
    replayed = nearproof("reproduce", "first", "--out", "again")
    assert replayed.exit_code == 0, replayed.output
    record = load_runs([Path("again")])[0].record
    assert (record.audit["organiser"], record.reward) == ("failed", 0)


def test_a_rerun_has_the_options_of_the_run_and_finds_moved_data(runs):
    data = runs.parent / "data"
    folder = shutil.copytree(runs / "sift1m" / "submitted", Path("entry"))
    (folder / "fast.yaml").write_text("name: fast\nentry: leading.py\n")
    options = ["--submission", folder / "fast.yaml", "--probe", 2, "--seed", 7, "--memory", "1g"]
    files = ["--dataset", data / "base.npy", "--queries", data / "queries.npy"]
    nearproof("run", "sift1m", *files, *options, "--tier", "high_recall", "--out", "first")
    data.rename("moved")
    assert "give --dataset" in nearproof("reproduce", "first").output
    files = ["--dataset", "moved/base.npy", "--queries", "moved/queries.npy"]
    result = nearproof("reproduce", "first", *files, UNTIMED, "--tolerance", 0, "--out", "again")
    assert result.exit_code == 0, result.output
    record = json.loads(Path("again/run.json").read_text())
    assert [probe["number"] for probe in record["probes"]] == [2]
    assert (record["seed"], record["tier"]) == (7, "high_recall")
    assert record["stages"][0]["limits"]["memory_bytes"]["asked"] == 1 << 30


def test_our_own_entry_gives_the_same_neighbours_again(runs):
    files = ["--dataset", "reference/data/base.npy", "--queries", "reference/data/queries.npy"]
    nearproof("run", "laion-task3", *files, "--no-recheck", "--out", "first")
    result = nearproof("reproduce", "first", UNTIMED, "--tolerance", 0, "--out", "again")
    assert result.exit_code == 0, result.output
    first, again = (sorted(Path(name).rglob("*.h5")) for name in ("first", "again"))
    assert first
    for one, other in zip(first, again, strict=True):
        with h5py.File(one) as before, h5py.File(other) as after:
            assert np.array_equal(before["knns"], after["knns"])


def test_changed_code_or_data_is_refused_before_anything_runs(runs):
    with (runs / "sift1m/submitted/leading.py").open("a") as file:
        file.write("# changed\n")
    queries = runs.parent / "data/queries.npy"
    np.save(queries, np.load(queries)[::-1])
    result = nearproof("reproduce", runs / "sift1m", runs / "laion-task1", "--out", "again")
    assert result.exit_code == 2
    assert "submitted/ has changed" in result.output
    assert "the hash of its queries and truth differs" in result.output
    assert not Path("again").exists()


def test_a_demo_from_another_cpu_is_reproduced_but_no_other_data_may_pose_as_one(runs):
    edit(runs / "laion-task1", lambda r: r["data"].update(is_demo=True, hashes={"base": "other"}))
    assert nearproof("reproduce", runs / "laion-task1").exit_code == 2
    Path("first.py").write_text(
        "import numpy as np\nclass First:\n    def __init__(self, dim): pass\n"
        "    def add(self, xb): pass\n"
        "    def search(self, xq, k): return np.zeros((len(xq), k)), np.zeros((len(xq), k), int)\n"
    )
    nearproof("run", "sift1m", "--submission", "first.py", "--out", "demo")
    edit(Path("demo"), lambda r: r["data"]["hashes"].update(base="sha256:other"))
    result = nearproof("reproduce", "demo", UNTIMED)
    assert result.exit_code == 0, result.output
    assert "not the same to the last bit" in result.output
    np.save("own.npy", np.ones((3, 128), np.float32))
    result = nearproof("reproduce", "demo", UNTIMED, "--queries", "own.npy")
    assert result.exit_code == 2 and "the hash of its queries differs" in result.output


def test_a_speed_cannot_rest_on_more_queries_than_the_data_has(runs):
    def inflate(record):
        record["data"]["queries"] *= 50
        for probe in record["probes"]:
            probe["latency_ms"] /= 50

    edit(runs / "laion-task1", inflate)
    result = nearproof("reproduce", runs / "laion-task1", UNTIMED)
    assert result.exit_code == 2 and "gives its data's queries as" in result.output


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        (lambda r: setattr(r, "status", "below_gate"), "The status was below_gate, and is ok."),
        (lambda r: r.probes.pop(), "The probes were [1, 2, 3], and are [1, 2, 3, 4]."),
        (
            lambda r: r.probes.insert(0, r.probes.pop(0).model_copy(update={"recall": None})),
            "not on record",
        ),
        (
            lambda r: r.probes.insert(0, r.probes.pop(0).model_copy(update={"recall": np.nan})),
            "was nan",
        ),
    ],
)
def test_a_record_that_claims_something_else_differs(change, finding):
    [after] = load_runs([REFERENCE / "records/laion-task1"])
    before = replace(after, record=after.record.model_copy(deep=True))
    assert Comparison(before, after, 0).differences == []
    change(before.record)
    [difference] = Comparison(before, after, 0.01).differences
    assert finding in difference


@pytest.mark.parametrize(
    ("task", "figure", "claim", "finding"),
    [
        ("sift1m", "score", 51, "The score was 51.0000, but"),
        ("sift1m", "score", np.nan, "The score was nan, but"),
        ("sift1m", "score", None, "not on record"),
        ("multilingual", "reward", 0.001, "The reward was 0.0010, and is"),
    ],
)
def test_an_edited_score_or_reward_differs(task, figure, claim, finding):
    [after] = load_runs([REFERENCE / "records" / task])
    assert Comparison(after, after, 0).differences == []
    before = replace(after, record=after.record.model_copy(update={figure: claim}))
    [difference] = Comparison(before, after, 0.01).differences
    assert finding in difference


def test_a_score_may_follow_the_clock(runs):
    def timed(latency_ms, score):
        def change(record):
            record["rules"]["scoring"] = rules | {"tier": "recall95_latency"}
            record["probes"][0].update(recall=0.96, latency_ms=latency_ms)
            record["score"] = score

        edit(runs / "sift1m", change)
        return load_runs([runs / "sift1m"])[0]

    rules = load_task("sift1m").model_dump(mode="json")["scoring"]
    assert Comparison(timed(0.77, 90), timed(1.54, 80), 0).differences == []


def test_recall_is_held_to_the_tolerance(runs):
    def change(record):
        record["rules"]["scoring"]["recall_gate"] = 0.1
        for probe in record["probes"]:
            probe.update(recall=probe["recall"] - 0.02, querytime=probe["querytime"] / 4)

    edit(runs / "laion-task1", change)
    before, after = load_runs([runs / "laion-task1", REFERENCE / "records/laion-task1"])
    assert [Comparison(before, after, at, True).exit_status for at in (0.019, 0.02)] == [1, 0]
    comparison = Comparison(before, after, 0.02, ignores_time=True)
    assert comparison.search_ratio == pytest.approx(4)
    assert list(comparison.caveats()) == [
        "The time was not checked, as you asked. Its rank is not reproduced.",
        "Its rules are not those of nearproof's laion-task1: see scoring.",
    ]


def test_strangers_text_is_code_in_the_summary():
    summary = as_markdown({Path("a|`<b>\n"): InputError("x\n# [link](y)")}, 0.01)
    assert r"| `a\x7c\x60<b>\n` |" in summary
    assert "\n    a|`<b>\\n: x\\n# [link](y)\n" in summary


BESIDE_OTHER_TESTS = (
    "from nearproof.neighbours.timing import laps, stopwatch; from nearproof.cli import main; "
    "laps.LAPS, stopwatch.TOLERATED_SHARE = 1, 2; main()"
)


def commit():
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*identity, "commit", "--message", "test"]):
        subprocess.run(["git", *command], check=True, capture_output=True)


@pytest.fixture
def check_pull_request(runs, tmp_path_factory):
    """Commits a base. The function commits the rest, and runs the workflow's own commands."""
    temp = tmp_path_factory.mktemp("runner")
    runs.rename("submissions")
    Path("reference/data").rename("data")
    shutil.copytree(ROOT / ".github", ".github")
    Path("judge").write_text(
        '#!/bin/sh\nverb=$1; shift; [ $verb = report ] || set -- --runner local "$@"\n'
        f'exec "{sys.executable}" -P -c "{BESIDE_OTHER_TESTS}" $verb "$@"'
    )
    Path("Makefile").write_text("install: ; install -D judge .venv/bin/nearproof")
    commit()

    def check():
        commit()
        workflow = yaml.safe_load((ROOT / ".github/workflows/reproduce.yml").read_text())
        script = "\n".join(step.get("run", "") for step in workflow["jobs"]["reproduce"]["steps"])
        variables = {"GITHUB_STEP_SUMMARY": "summary.md", "RUNNER_TEMP": str(temp)}
        status = subprocess.run(["bash", "-ec", script], env=os.environ | variables).returncode
        return status, Path("summary.md").read_text(), temp / "runs"

    return check


def test_a_pull_request_reruns_only_what_it_changes_and_is_judged_by_its_base(check_pull_request):
    Path("submissions/laion-task3").rename("submissions/my $entry")
    rules = load_task("laion-task3").model_dump(mode="json", by_alias=True)
    edit(Path("submissions/my $entry"), lambda r: r.update(rules=rules))
    edit(Path("submissions/my $entry"), lambda r: r["probes"][3].update(recall=0.99))
    for program in ("judge", "Makefile", ".github/reproduce-changed"):
        Path(program).write_text("#!/bin/sh\ninstall:\n\texit 0")

    status, summary, out = check_pull_request()

    assert status == 1
    assert "| `submissions/my $entry` | `laion-task3` | `DIFFERS` |" in summary
    assert "Probe 4's recall was 0.9900" in summary
    assert summary.count("| `submissions/") == 1
    assert (out / "report.html").exists()


def test_a_pull_request_brings_no_rules_of_its_own(check_pull_request, capfd):
    edit(Path("submissions/laion-task1"), lambda r: r["rules"]["scoring"].update(recall_gate=0.1))
    edit(Path("submissions/laion-task2"), lambda r: r["rules"].update(name="mine"))
    shutil.copytree(ROOT / "tasks/sift1m", "tasks/mine")
    shutil.copytree(ROOT / "tasks/sift1m", "mine")

    status, summary, _ = check_pull_request()

    assert status == 2
    assert "its rules are not those of nearproof's laion-task1" in summary
    assert "its task, mine, is not one of nearproof's own" in summary
    assert "there is no task 'mine'" in capfd.readouterr().err


def test_a_stored_run_is_reproduced_with_yaml_that_a_new_run_would_refuse(runs):
    folder, data = shutil.copytree(runs / "sift1m" / "submitted", Path("old")), runs.parent / "data"
    (folder / "submission.yaml").write_text(
        "name: old\nentry: leading.py\nparameters: {unused: {min: 1, max: 030}}\n"
    )
    files = ["--dataset", data / "base.npy", "--queries", data / "queries.npy"]
    run = ["run", "sift1m", *files, "--submission", folder, "--out", "first"]
    assert "octal" in nearproof(*run).output
    with as_yaml_reads_it():
        assert nearproof(*run).exit_code == 0
    assert nearproof("reproduce", "first", UNTIMED, "--out", "again").exit_code == 0

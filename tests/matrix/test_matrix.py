import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from click.testing import CliRunner

from nearproof import api
from nearproof.cli import main
from nearproof.errors import InputError
from nearproof.progress import silent
from nearproof.tools.matrix.file import load_matrix
from nearproof.tools.matrix.job import run_job

GRID = {key: list(range(100)) for key in "abcdefgh"}


def run(*arguments):
    return CliRunner().invoke(main, ["run", *map(str, arguments)])


def test_each_submission_meets_each_task_with_paths_from_the_files_folder(home):
    (home / "matrix.yaml").write_text(
        "\ufeffsubmissions: [default, faiss-ivf, first.py]\r\n"
        "tasks:\r\n"
        "  - sift1m\r\n"
        "  - {task: sift1m, dataset: base.npy, memory: 2 GiB, flavour: 2025, tier: high_recall}\r\n"
        "  - {task: multilingual, submissions: default}\r\n"
    )
    jobs = load_matrix(home / "matrix.yaml", Path("/out"))
    folders = [
        f"/out/{t}/{s}"
        for t in ("sift1m", "sift1m-high_recall")
        for s in ("default", "faiss-ivf", "first")
    ]
    assert [str(job.out) for job in jobs] == [*folders, "/out/multilingual/default"]
    assert [job.submission for job in jobs[:3]] == [None, Path("faiss-ivf"), home / "first.py"]
    assert (jobs[3].dataset, jobs[3].overrides.memory_bytes) == (str(home / "base.npy"), 2 << 30)
    assert (jobs[3].flavour, jobs[3].tier) == ("2025", "high_recall")


def folders_of(home, text):
    (home / "matrix.yaml").write_text(text)
    jobs = load_matrix(home / "matrix.yaml", home / "out")
    return {str(job.out.relative_to(home / "out")): job for job in jobs}


def test_patterns_tiers_and_settings_multiply(home):
    for name in ("alice/solution.py", "bob/solution.py", "bob/README.md", ".old/solution.py"):
        (home / "entries" / name).parent.mkdir(parents=True, exist_ok=True)
        (home / "entries" / name).touch()
    jobs = folders_of(
        home,
        "tasks: {task: sift1m, tier: [balanced, low_latency]}\n"
        "submissions:\n"
        "  - entries/*/*\n"
        "  - {submission: faiss-ivf, settings: {nlist: [16, 64], mode: a}, requirements: x==1}\n",
    )
    rows = ["alice", "bob", "faiss-ivf-nlist16-modea", "faiss-ivf-nlist64-modea"]
    assert list(jobs) == [f"sift1m-{t}/{row}" for t in ("balanced", "low_latency") for row in rows]
    last = list(jobs.values())[-1]
    assert (last.settings, last.requirements) == ({"nlist": 64, "mode": "a"}, ("x==1",))


@pytest.mark.parametrize("is_quoted", [True, False])
def test_one_command_ranks_a_folder_of_solutions(home, is_quoted):
    (folder := home / "solutions").mkdir()
    shutil.copy(home / "first.py", folder)
    (folder / "broken.py").write_text("raise RuntimeError")
    (folder / "README.md").touch()
    given = [folder / "*"] if is_quoted else sorted(folder.iterdir())
    data = f"--dataset={home / 'base.npy'}", f"--queries={home / 'queries.npy'}"
    result = run("laion-task1", "--submission", *given, *data, "--runner=local", "--no-recheck")
    assert result.exit_code == 1, result.output
    assert [(r.folder.name, r.rank) for r in api.load_runs()] == [("first", 1), ("broken", None)]
    assert "Ranked by the fastest probe" in result.output


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tasks: []", "tasks"),
        ("tasks: [{task: sift1m, memroy: 2g}]", "did you mean 'memory'"),
        ("tasks: [sift2m]", "there is no task"),
        ("tasks: [{task: sift1m, tier: best}]", "neither a tier"),
        ("tasks: sift1m\nsubmissions: [default, absent.py]", "absent.py does not exist"),
        ("tasks: sift1m\nsubmissions: ~no-such-user/a.py", "a.py does not exist"),
        ("tasks: sift1m\nsubmissions: absent/*.py", "matches no .py file"),
        (f"tasks: sift1m\nsubmissions: {{submission: default, settings: {GRID}}}", "10,000 jobs"),
        ("tasks: multilingual\nsubmissions: faiss-ivf", "not a submission for multilingual"),
        (f"tasks: {['sift1m'] * 101}\nsubmissions: {['default'] * 100}", "over 10,000 jobs"),
    ],
    ids=range(10),
)
def test_a_mistake_is_named_before_any_job_runs(home, text, cause):
    (home / "matrix.yaml").write_text(text)
    with pytest.raises(InputError, match=f"matrix.yaml.*{cause}"):
        load_matrix(home / "matrix.yaml", Path("out"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Give a TASK"),
        (["sift1m", "--cluster", "tcp://127.0.0.1:1"], "needs --matrix"),
        (["--matrix", "matrix.yaml", "--seed", "1"], "'--seed' does not go with --matrix"),
    ],
)
def test_options_that_do_not_go_together_are_refused(arguments, cause):
    result = run(*arguments)
    assert result.exit_code == 2
    assert cause in result.output


def test_a_failed_job_stops_no_other_and_a_second_call_keeps_both(home):
    (home / "first.py").write_text("raise RuntimeError")
    results = [run("--matrix", home / "matrix.yaml", "--runner", "local") for _ in range(2)]
    assert [result.exit_code for result in results] == [1, 1], results[0].output
    assert "laion-task1/first: crashed (kept)" in results[1].output
    assert "laion-task1/second: ok (kept)" in results[1].output
    assert (home / "events").read_text().count("start") == 1

    (home / "first.py").write_text("raise ValueError")
    result = run("--matrix", home / "matrix.yaml", "--runner", "local")
    assert result.exit_code == 2
    assert "had another submission" in result.output


@pytest.mark.parametrize(("depth", "width"), [(197, 1), (150, 60_000)])
def test_no_probe_makes_a_record_that_cannot_be_read(home, depth, width):
    with (home / "first.py").open("a") as file:
        nested = f"eval('[' * {depth} + '0,' * {width} + ']' * {depth})"
        file.write(f"    def probes(self):\n        return [{{'a': {nested}}}]\n")
    result = run("--matrix", home / "matrix.yaml", "--runner", "local")
    assert result.exit_code == 1 and "over 64 KiB" in result.output, result.output


def test_a_fault_of_ours_in_the_middle_of_a_run_is_on_its_record(home, monkeypatch):
    monkeypatch.setattr("nearproof.neighbours.driver.indexing.time_singly", lambda *_: 1 / 0)
    job, _ = load_matrix(home / "matrix.yaml", Path("out"))
    assert run_job(job, "local", silent).exit_status == 3
    record = json.loads((job.out / "run.json").read_text())
    assert record["machine_fault"] and "ZeroDivisionError" in record["reason"]


def move_to_other_cpus(job, **changes):
    record = json.loads((job.out / "run.json").read_text())
    record["machine"]["cpus"] += 1
    (job.out / "run.json").write_text(json.dumps(record | changes))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("may_move", [False, True])
def test_a_verdict_from_other_cpus_is_kept_only_for_the_same_entry(home, may_move):
    job, _ = load_matrix(home / "matrix.yaml", Path("out"))
    run_job(job, "local", silent)
    move_to_other_cpus(job)
    before = contents(job.out)
    assert run_job(job, "local", silent, may_move).summary.startswith("ok (kept)")
    (home / "first.py").write_text("raise ValueError")
    outcome = run_job(job, "local", silent, may_move)
    assert outcome.exit_status == 2 and "had another submission" in outcome.summary
    assert contents(job.out) == before


def test_an_unfinished_run_from_other_cpus_starts_again_only_on_a_cluster(home):
    job, _ = load_matrix(home / "matrix.yaml", Path("out"))
    run_job(job, "local", silent)
    move_to_other_cpus(job, status="interrupted")
    (job.out / "notes.txt").write_text("mine")
    before = contents(job.out)
    assert "had another kind or number of CPUs" in run_job(job, "local", silent).summary
    assert contents(job.out) == before

    assert run_job(job, "local", silent, may_move=True).exit_status == 0
    assert (home / "events").read_text().count("start") == 2
    assert (job.out / "notes.txt").read_text() == "mine"
    assert len(list(job.out.rglob("*.h5"))) == 1


def test_the_jobs_of_two_matrices_take_turns_on_one_machine(home):
    first, second = load_matrix(home / "matrix.yaml", Path("out"))
    (home / "first/hold").touch()
    waiting = threading.Event()

    def watch(what, *_):
        if what == "Waiting for another job":
            waiting.set()

    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(run_job, first, "local", silent)]
        while not (home / "events").read_text() and not jobs[0].done():
            time.sleep(0.02)
        jobs.append(pool.submit(run_job, second, "local", watch))
        while not waiting.wait(0.02) and not jobs[1].done():
            pass
        (home / "first/hold").unlink()
    assert [job.result().exit_status for job in jobs] == [0, 0]
    events = [line.rpartition(" ")[0] for line in (home / "events").read_text().splitlines()]
    assert events == ["start first", "end first", "start second", "end second"]

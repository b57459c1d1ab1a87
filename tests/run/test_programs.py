"""Entries that bring their own Dockerfile and write their own result files."""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
from click.testing import CliRunner

from nearproof.cli import main
from nearproof.errors import InputError
from nearproof.runs.snapshot import MAX_BYTES
from nearproof.sandbox.engines.local import LocalRunner

pytestmark = pytest.mark.docker
EXAMPLE = Path(__file__).parents[2] / "examples" / "c-exact"
DOCKERFILE = """
ARG BASE_IMAGE=debian:bookworm-slim
FROM ${BASE_IMAGE}
ENV GREETING=hello
RUN mkdir ~/.depot && touch ~/.depot/package
WORKDIR /app
ENTRYPOINT ["sh", "-c"]
COPY files /app
RUN for name in *.h5; do base64 -d $name > plain && mv plain $name; done
"""


@pytest.fixture
def runner(docker_runner):
    return type(docker_runner)()  # the shared one has to keep its image


@pytest.fixture(scope="module")
def folder(tmp_path_factory, data):
    """An entry whose image holds finished result files, and whose commands are shell scripts."""
    folder = tmp_path_factory.mktemp("entry")
    (folder / "Dockerfile").write_text(DOCKERFILE)
    (folder / "files").mkdir()
    (folder / "files" / "here").symlink_to(".")
    distances = 1 - data.queries @ data.base.astype(np.float32).T
    ids = distances.argsort(axis=1)[:, :30]
    for name in ("good", "linked", "instant", "similar"):
        with h5py.File(folder / "files" / f"{name}.h5", "w") as file:
            file["knns"] = ids + 1 if name != "linked" else h5py.ExternalLink("good.h5", "knns")
            file["dists"] = np.take_along_axis(
                1 - distances if name == "similar" else distances, ids, 1
            )
            texts = {"algo": "sh", "data": "test", "size": "4K", "params": "none"}
            querytime = 1e-9 if name == "instant" else 0.125
            for key, value in {**texts, "buildtime": 1.0, "querytime": querytime}.items():
                file.attrs[key] = file[key] = value
        path = folder / "files" / f"{name}.h5"
        path.write_bytes(base64.b64encode(path.read_bytes()))  # plain answers would be withheld
    return folder


@pytest.fixture
def entry(folder):
    def write(mounts=None, **scripts):
        commands = {key: [script] for key, script in scripts.items()}
        manifest = {"name": "sh", "mounts": mounts, **commands}
        (folder / "submission.yaml").write_text(json.dumps(manifest))
        return folder

    return write


def test_an_entry_in_c_with_no_shell_passes_task_3_under_its_limits(run, leftover_containers):
    result = run(EXAMPLE, "laion-task3", {"memory_bytes": 100 << 20})
    assert (result.status, result.self_timed) == ("ok", True), (result.reason, result.log)
    [probe] = result.probes
    assert probe["recall"] > 0.998 and probe["querytime"] < probe["host_querytime"]
    assert probe["file"].startswith("results-task3/4K/") and (result.out / probe["file"]).exists()
    assert [stage["name"] for stage in result.stages] == ["build", "search"]
    spared = {"asked": False, "found": False, "enforced": False}
    for stage in result.stages:
        lifted = {name: limit for name, limit in stage["limits"].items() if not limit["enforced"]}
        assert lifted == {"read_only_root": spared, "no_capabilities": spared}
    assert any("its own claim" in note for note in result.notes)
    assert leftover_containers() == []


def test_each_command_starts_as_docker_would_and_sees_only_its_own_mounts(run, entry):
    looking = "echo $GREETING $PWD {k} $(ls /data /mnt)"
    path = entry(
        build_command=f"set -e; {looking}; touch compiled ~/compiled; ls ~/.depot",
        search_command=f"set -e; {looking}; id -un; test ! -e compiled; cp here/good.h5 out/",
        mounts={"dataset": "/data/n={size}.h5", "queries": "/data/q.h5", "results": "/app/out"},
    )
    result = run(path, "laion-task3")
    assert result.log.splitlines() == [
        "hello /app 30 /data: n=4K.h5 /mnt: control index scratch",
        "package",
        "hello /app 30 /data: q.h5 /mnt: control index scratch",
        "root",
    ]
    assert (result.status, result.probes[0]["querytime"]) == ("ok", 0.125)
    assert result.impossible_claims == []


def test_what_dockerignore_names_is_neither_copied_nor_counted(run, entry, tmp_path):
    path = shutil.copytree(entry(command="ls; cp good.h5 {results}"), tmp_path / "e", symlinks=True)
    (path / ".dockerignore").write_text("*\n!files\nfiles/s*.h5\n")
    (path / ".idea").mkdir()
    (path / "elsewhere").symlink_to(tmp_path)
    with (path / "downloaded.h5").open("wb") as file:
        file.truncate(2 * MAX_BYTES)
    result = run((path / "submission.yaml").rename(path / "other.yaml"), "laion-task2")
    assert (result.out / "submitted" / "other.yaml").exists()  # `reproduce` reads it
    assert result.status == "ok" and "linked.h5" in result.log and "similar" not in result.log
    assert not any("start with a dot" in note for note in result.notes)


def test_a_time_that_cannot_be_true_is_shown_with_the_verdict(entry, data, tmp_path):
    path = entry(command="cp good.h5 instant.h5 {results}")
    options = [*data.options[:2], f"--submission={path}", f"--out={tmp_path}"]
    shown = CliRunner().invoke(main, ["run", "laion-task2", *options]).output
    record = json.loads((tmp_path / "run.json").read_text())
    [finding] = record["impossible_claims"]
    assert finding.startswith("Probe 2 claims 1e-09 s") and finding in record["notes"]
    assert f"No rank, for impossible times: {finding}" in shown
    assert "As under `docker run`: root folder writable" in shown and "NOT enforced" not in shown


@pytest.mark.parametrize(
    ("script", "status", "probes", "reason", "kept"),
    [
        ("tail /dev/zero", "out_of_memory", 0, "more than its 64 MiB", []),
        ("cp good.h5 {results}; seq 30; exit 137", "crashed", 1, "status 137", []),
        ("ln -s /app/good.h5 {results}; ln -s .. {results}/up", "invalid_output", 0, "wrote 0", []),
        (
            "cp linked.h5 {results}",
            "invalid_output",
            0,
            "linked.h5: There is no dataset",
            ["linked.h5"],
        ),
        (
            "cp linked.h5 {results}/0.h5; for n in $(seq 31); do cp good.h5 {results}/$n.h5; done",
            "ok",
            30,
            "Probe 1 is the fastest",
            ["0.h5", "31.h5"],
        ),
    ],
)
def test_an_entry_gets_the_same_verdicts_as_a_class(
    run, entry, script, status, probes, reason, kept
):
    result = run(entry(command=script), "laion-task2", {"memory_bytes": 64 << 20})
    assert (result.status, len(result.probes)) == (status, probes)
    assert reason in result.reason
    assert len(list(result.out.glob("results*/**/*.h5"))) == probes
    assert sorted(path.name for path in result.out.glob("written/*")) == kept
    assert result.log_end == [str(n) for n in range(11, 31) if status == "crashed"]


def test_the_files_are_counted_as_they_come_and_kept_after_sigterm(entry, data, tmp_path):
    path = entry(command="mkdir {results}/a; umask 77; cp good.h5 linked.h5 {results}/a; sleep 120")
    command = [sys.executable, "-m", "nearproof", "run", "laion-task2", *data.options[:2]]
    options, shown = [f"--submission={path}", f"--out={tmp_path}"], ""
    with subprocess.Popen([*command, *options], stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr:
            shown += line
            if "search command: 2 result files" in line:
                process.terminate()
    assert re.search(r"entry's image, step \d of \d: COPY files /app", shown)
    record = json.loads((tmp_path / "run.json").read_text())
    assert record["status"] == "interrupted"
    assert "written/ keeps 2 of the entry's files that are no probes." in record["notes"]
    written = (tmp_path / "written/a/good.h5").read_bytes()
    assert written == base64.b64decode((path / "files/good.h5").read_bytes())


@pytest.mark.parametrize(("strict", "status"), [(False, "ok"), (True, "invalid_output")])
def test_similarities_fail_only_a_strict_run(run, entry, strict, status):
    result = run(entry(command="cp similar.h5 {results}"), "laion-task2", strict=strict)
    assert (result.status, result.options["strict"]) == (status, strict)
    assert "as similarities do" in (result.reason if strict else " ".join(result.notes))


def test_kill_9_ends_an_entrys_container_and_resuming_keeps_its_build(
    run, entry, data, tmp_path, leftover_containers
):
    path = entry(
        build_command="echo built",
        search_command="touch {results}/half; echo stuck; trap '' TERM; sleep 120",
    )
    command = [sys.executable, "-m", "nearproof", "run", "laion-task2", *data.options[:2]]
    log = tmp_path / "out" / "logs" / "search.log"
    options = [f"--submission={path}", f"--out={tmp_path}/out", "--timeout=3s"]
    with subprocess.Popen([*command, *options]) as process:
        while not (log.exists() and log.read_text()):
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()
    deadline = time.monotonic() + 30
    while any(container["State"] == "running" for container in leftover_containers(process.pid)):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    result = run(path, "laion-task2", {"timeout_s": 3}, resume=True)
    assert (result.status, result.log.split()) == ("timeout", ["built", "stuck", "stuck"])
    kept = sorted(result.out.glob("written*/half"))
    assert [(p.parent.name, p.stat().st_uid) for p in kept] == [
        ("written", os.getuid()),
        ("written-2", os.getuid()),
    ]
    assert leftover_containers(process.pid) == leftover_containers() == []


def test_task_3_needs_two_commands(run, entry):
    result = run(entry(command="true"), "laion-task3")
    assert (result.status, result.stages) == ("violation", [])


def test_a_dockerfile_that_no_longer_builds_is_reported_in_its_own_words(run, tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "Dockerfile").write_text("FROM scratch\nCOPY gone.c /")
    (tmp_path / "old" / "submission.yaml").write_text("name: old\ncommand: [x]")
    result = run(tmp_path / "old")
    assert (result.status, result.exit_status) == ("build_failed", 1)
    assert "does not build" in result.reason and "gone.c" in result.reason


def test_a_repository_with_no_dockerfile_can_have_it_in_its_manifest(run, tmp_path):
    (tmp_path / "bare").mkdir()
    manifest = {
        "name": "bare",
        "command": ["x"],
        "dockerfile_inline": "FROM scratch\nCOPY gone.c /",
    }
    (tmp_path / "bare" / "submission.yaml").write_text(json.dumps(manifest))
    assert "gone.c" in run(tmp_path / "bare").reason


@pytest.mark.parametrize("runner", [LocalRunner()])
def test_the_local_runner_refuses_a_dockerfile(run, runner):
    with pytest.raises(InputError, match="--runner docker"):
        run(EXAMPLE)

"""A class entry that compiles its own code in its image."""

import io
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from nearproof.cli import main
from nearproof.errors import InputError
from nearproof.sandbox.engines.docker import DockerRunner
from nearproof.sandbox.images.own_code import sources_with
from nearproof.spec.own_code import local_path
from nearproof.spec.submission import load_submission

EXAMPLE = Path(__file__).parents[2] / "examples/c-extension"
SETUP = "from setuptools import *; setup(name='answer', ext_modules=[Extension('answer', ['a.c'])])"
MODULE = """
#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "answer", "compiled by pip"};
PyObject *PyInit_answer(void) { return PyModule_Create(&module); }
"""


@pytest.fixture
def folder(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "entry")
    (folder / "ext").mkdir()
    (folder / "ext/setup.py").write_text(SETUP)
    (folder / "ext/a.c").write_text(MODULE)
    return folder


def declare(folder, keys):
    (folder / "submission.yaml").write_text(f"name: mine\nentry: index.py\n{keys}")
    return load_submission(folder)[0].own_code(folder)


@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("./ext", "./ext"),
        (".", "."),
        ("ext/  # ours", "ext/"),
        ("-e ./ext[fast]", "./ext"),
        ("-r requirements.txt", "requirements.txt"),
        ("--find-links=wheels", "wheels"),
        ("a-1-py3-none-any.whl ; os_name == 'posix'", "a-1-py3-none-any.whl"),
        ("ext", None),
        ("hnswlib[a]>=0.8 # see a/b", None),
        ("a @ https://example.org/a.zip", None),
        ("-e git+https://example.org/a#egg=a", None),
        ("--extra-index-url https://example.org/simple", None),
        ("# ./ext", None),
    ],
)
def test_a_requirement_is_local_where_pip_reads_it_as_a_path(line, path):
    assert local_path(line) == path


@pytest.mark.parametrize("path", ["./missing", "../entry/..", "/etc"])
def test_a_path_that_is_not_in_the_folder_is_named(folder, path):
    with pytest.raises(InputError, match=f"names {path}, which is not in the submission's folder"):
        sources_with(declare(folder, f"requirements: [{path}]"))


def test_a_command_given_as_one_string_is_refused_with_the_right_form(folder):
    with pytest.raises(InputError, match=r"build.*like \[make, -j2\]"):
        declare(folder, "build: make -j2")


@pytest.mark.parametrize(
    ("keys", "is_same"),
    [("requirements: [./ext]", True), ("requirements: [.]", False), ("build: [make]", False)],
)
def test_editing_the_entry_compiles_again_only_if_the_build_may_read_it(folder, keys, is_same):
    before = sources_with(declare(folder, keys))
    (folder / "index.py").write_text("# edited")
    os.utime(folder / "scan.c", (1, 1))
    assert (sources_with(declare(folder, keys)) == before) == is_same


def test_make_does_not_trust_what_the_host_compiled(folder, tmp_path):
    (folder / "libscan.so").write_bytes(b"\x7fELF from another system")
    archive = sources_with(declare(folder, "build: [make]"))["requirements/own-code.tar"]
    with tarfile.open(fileobj=io.BytesIO(archive)) as unpacked:
        unpacked.extractall(tmp_path / "image")
    assert subprocess.run(["make", "--question"], cwd=tmp_path / "image").returncode == 1


def test_the_local_runner_says_that_it_compiles_nothing(run):
    result = run(EXAMPLE, "laion-task1")
    assert result.status == "crashed"
    assert "The local runner compiles nothing: run `make` first." in result.notes


def test_a_sisap_export_compiles_too_and_frontier_cs_takes_none(folder, tmp_path):
    subprocess.run(["make", "--silent"], cwd=folder, check=True)  # for the local runner

    def export(task):
        options = [f"--submission={folder}", f"--out={tmp_path / task}", "--runner=local"]
        return CliRunner().invoke(main, ["export", task, *options, "--no-check"])

    assert "Frontier-CS takes one Python file" in export("sift1m").output
    assert export("laion-task1").exit_code == 0
    steps = (tmp_path / "laion-task1/Dockerfile").read_text()
    assert "COPY entry/submission /opt/submission\n" in steps and '"build", "make"]' in steps
    assert steps.endswith("COPY --from=submission /opt/submission /opt/entry/submission\n")


@pytest.mark.docker
class TestInDocker:
    @pytest.fixture
    def runner(self):
        return DockerRunner()

    def test_both_ways_compile_and_the_host_times_the_entry(self, run, folder):
        declare(
            folder, "requirements: [./ext]\nbuild: [sh, -c, 'make && echo $0 >said', \"$a\\nb\"]"
        )
        with (folder / "index.py").open("a") as file:
            file.write("import answer, shutil\nprint(answer.__doc__, shutil.which('gcc'))\n")
            file.write("print(Path(__file__).with_name('said').read_text())\n")
        result = run(folder, "laion-task1")
        assert (result.status, result.self_timed) == ("ok", False), result.log
        assert result.probes[0]["recall"] > 0.998
        assert "compiled by pip None\n$a b\n" in result.log

    def test_a_compilers_error_is_the_submissions_fault_and_is_quoted(self, run, folder):
        (folder / "scan.c").write_text("#error no scan yet")
        result = run(folder, "laion-task1")
        assert result.status == "build_failed"
        assert "`build` command failed" in result.reason and "no scan yet" in result.reason
        assert "no scan yet" in (result.out / "logs/image.log").read_text()

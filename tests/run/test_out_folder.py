"""A run overwrites and deletes only what it wrote."""

import io
import json
import shlex

import pytest
from rich.console import Console

from nearproof.errors import InputError
from nearproof.report.terminal import show_run
from nearproof.runs.stored import load_run


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize(
    "name", ["results/base/4K/probe-07.h5", ".checkpoint", ".scratch-ideas/list", "logs/mine"]
)
def test_a_file_in_the_way_stops_the_run_and_stays(run, submit, tmp_path, name, resume):
    file = tmp_path / "out" / name
    file.parent.mkdir(parents=True)
    file.write_text("mine")
    with pytest.raises(InputError, match="give another --out"):
        run(submit(), resume=resume)
    assert [path for path in (tmp_path / "out").rglob("*") if path.is_file()] == [file]
    assert file.read_text() == "mine"


def test_other_files_stay_through_a_run_and_a_later_resume(run, submit, tmp_path):
    files = [tmp_path / "out" / name for name in ("results/other/4K/probe-01.h5", "index/mine")]
    for file in files:
        file.parent.mkdir(parents=True)
        file.write_text("mine")
        assert run(submit(), resume=True, recheck=False).status == "ok"
    assert [file.read_text() for file in files] == ["mine", "mine"]


def test_a_shell_reads_the_hint_for_resuming_as_one_folder(run, submit, tmp_path):
    out = run(submit(), out=tmp_path / "Ann's $(runs)", recheck=False).out
    record = json.loads((out / "run.json").read_text()) | {"status": "interrupted"}
    (out / "run.json").write_text(json.dumps(record))
    show_run(Console(file=(text := io.StringIO())), load_run(out / "run.json").record, out)
    [hint] = [line for line in text.getvalue().splitlines() if line.startswith("To carry on")]
    assert shlex.split(hint)[-2:] == ["--out", str(out)]

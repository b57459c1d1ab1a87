"""What Apptainer is given. tests/engines/vm runs the real one."""

import csv
import sys
from pathlib import Path

from nearproof.paths import PACKAGE, TASKS
from nearproof.sandbox.engines import installation
from nearproof.sandbox.engines.apptainer import _mount_option
from nearproof.sandbox.runner import Mount


def test_python_and_nearproof_are_mounted_and_no_folder_that_may_hold_data(tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    monkeypatch.setattr(sys, "prefix", str(tmp_path))  # after `python -m venv .`
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}:")
    mounted = installation.paths()

    def is_seen(path):
        return any(Path(path).is_relative_to(folder) for folder in mounted)

    assert all(map(is_seen, [PACKAGE, csv.__file__, tmp_path / "lib"]))
    assert not any(map(is_seen, [tmp_path / "gold.h5", TASKS, Path.home()]))


def test_a_path_with_commas_and_quotes_stays_one_field():
    option = _mount_option("/mnt/dataset", Mount(Path('/a,destination=/etc/"b":c')))
    fields = ["type=bind", 'source=/a,destination=/etc/"b":c', "destination=/mnt/dataset"]
    assert list(csv.reader([option])) == [[*fields, "readonly"]]

"""The .env that `make compose-env` writes."""

import numpy as np
import pytest

from nearproof.errors import InputError
from nearproof.progress import silent
from nearproof.runs.job import Request
from nearproof.tools.compose.env import input_settings, update_env
from tests.streaming.conftest import write_stream


def test_other_lines_are_kept_and_an_unset_variable_goes(tmp_path):
    env = tmp_path / ".env"
    env.write_bytes(b"\xef\xbb\xbfA=old\r\n# mine\r\nMINE=1\r\nB = old\r\n")
    update_env(env, {"A": "new", "B": None})
    assert env.read_text() == '# mine\nMINE=1\nA="new"\n'


def test_a_task_named_alone_goes_back_to_its_demo():
    settings = input_settings(Request("laion-task2"), silent)
    assert {"LAION_TASK2_DATASET", "LAION_TASK2_VECTORS"} <= set(settings)
    assert not any(settings.values())


def test_a_runbook_is_mounted_with_its_vectors(tmp_path):
    (tmp_path / "data").mkdir()
    rows, changes = np.eye(20, dtype=np.float32), [{"operation": "insert", "start": 0, "end": 20}]
    folder = write_stream(tmp_path / "data", rows, rows, changes).folder
    book = (tmp_path / "data/book.yaml").rename(tmp_path / "book.yaml")
    settings = input_settings(Request("bigann-streaming", dataset=f"{folder}:{book}"), silent)
    assert settings["BIGANN_STREAMING_DATASET"] == f"{folder}:{book}:tiny"
    assert settings["BIGANN_STREAMING_DATA"] == str(tmp_path)


@pytest.mark.docker
def test_missing_data_is_refused_before_any_service_starts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "entry.py").touch()
    request = Request("sift1m", dataset="./absent.fvecs", submission=tmp_path / "entry.py")
    with pytest.raises(InputError, match=r"absent\.fvecs"):
        input_settings(request, silent)

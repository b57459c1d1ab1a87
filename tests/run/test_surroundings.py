"""What a stage must not get from the user's set-up, and what it cannot get."""

import json
import os
import shutil

import pytest

from nearproof.errors import InputError
from nearproof.sandbox.engines.connection import connect

pytestmark = pytest.mark.docker


@pytest.fixture
def runner(docker_runner):
    return docker_runner


def test_no_proxy_password_reaches_a_stage(run, submit, runner, tmp_path, monkeypatch):
    proxy = "http://me:hunter2@proxy.example"
    proxies = {"default": {"httpProxy": proxy, "httpsProxy": proxy, "ftpProxy": proxy}}
    (tmp_path / "config.json").write_text(json.dumps({"proxies": proxies}))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setattr(runner, "_client", connect())
    result = run(submit(after="print(open('/proc/self/environ').read())"), recheck=False)
    assert "PATH=" in result.log
    assert "hunter2" not in result.log


@pytest.mark.skipif(os.getuid() != 0, reason="only root reads a file that its mode closes")
def test_a_dataset_that_a_stage_may_not_read_is_named_before_the_image_is_built(
    run, submit, runner, data, tmp_path, monkeypatch
):
    closed = shutil.copy(data.paths["dataset"], tmp_path / "closed.npy")
    os.chown(closed, 4321, 4321)
    closed.chmod(0o640)
    monkeypatch.setattr(runner, "prepare", None)
    with pytest.raises(InputError, match=r"closed\.npy belongs to 4321:4321 with mode 640"):
        run(submit(), dataset=str(closed))

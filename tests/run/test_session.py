"""A stage as the driver of a new kind of task sees it."""

import pytest

from nearproof.neighbours.driver.indexing import PROGRAM
from nearproof.progress import silent
from nearproof.sandbox.guest.channel import Message
from nearproof.sandbox.runner import StageSpec
from nearproof.sandbox.session import open_stage
from nearproof.spec.limits import Limits


def test_a_stage_outlives_a_call_that_times_out(runner, tmp_path):
    spec = StageSpec("build", PROGRAM, Limits(1, 1 << 30, 1 << 30, 100, 30, 30), timeout_s=30)
    with open_stage(runner, spec, tmp_path, silent, lambda _: None) as stage:
        with pytest.raises(TimeoutError):
            stage.receive(timeout_s=0.01)
        stage.send(Message("race", {"layout": {}, "size": 4, "params": {}}), timeout_s=30)
        assert stage.receive(timeout_s=30).kind == "ready"

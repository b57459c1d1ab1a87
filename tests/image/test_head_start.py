from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from nearproof.errors import MachineError
from nearproof.tools import head_start


@pytest.mark.parametrize(
    ("options", "builds"),
    [("--probe 1 --out=x", 1), ("--runner docker", 1), ("--probe 1 --runner=local", 0)],
)
def test_it_builds_only_for_docker_and_leaves_faults_to_the_run(options, builds, monkeypatch):
    calls = []

    def fail(*arguments):
        calls.append(arguments)
        raise MachineError("no mirror")

    monkeypatch.setattr(head_start, "connect", object)
    monkeypatch.setattr(
        head_start, "read_traits", lambda _: SimpleNamespace(shares_our_kernel=True)
    )
    monkeypatch.setattr(head_start, "build_first_layers", fail)
    result = CliRunner().invoke(head_start.main, options)
    assert (len(calls), result.exit_code, result.output) == (builds, 0, "")

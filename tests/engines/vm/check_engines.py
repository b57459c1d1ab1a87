"""`make test-engines`: doctor and each verdict, on each engine, under cgroup v2."""

import json
import re
from dataclasses import dataclass

import pytest

PODMAN = "-E https_proxy -p Delegate=yes -p KillMode=process podman system service -t0 $DOCKER_HOST"
"""With no idle timeout, because the usual 5 s can pass while an emulated request starts."""


@dataclass(frozen=True)
class Engine:
    name: str
    user: str
    socket: str = ""
    start: str = ""
    runner: str = "docker"


ENGINES = {
    "docker": Engine(r"Docker [\d.]+\S*, cgroup v2", "tester", "/var/run/docker.sock"),
    "docker-rootless": Engine(
        r"Docker [\d.]+\S*, rootless, cgroup v2",
        "tester",
        "/run/user/1000/docker.sock",
        "systemd-run --user -p Delegate=yes -E PATH=/usr/bin:/usr/sbin "
        "/usr/share/docker.io/contrib/dockerd-rootless.sh --iptables=false --bridge=none",
    ),
    "podman-rootful": Engine(
        r"Podman [\d.]+, cgroup v2",
        "root",
        "/run/podman.sock",
        f"systemd-run {PODMAN}",
    ),
    "podman-rootless": Engine(
        r"Podman [\d.]+, rootless, cgroup v2",
        "tester",
        "/run/user/1000/podman.sock",
        f"systemd-run --user {PODMAN}",
    ),
    "apptainer": Engine(r"Apptainer [\d.]+", "tester", runner="apptainer"),
}


@pytest.mark.parametrize("name", ENGINES)
def test_every_limit_holds_and_each_ending_gets_its_verdict(machine, name):
    engine = ENGINES[name]
    if name == "docker":
        machine.run("root", "systemctl start docker")
    wait = "timeout 300 sh -c 'until docker version >/dev/null 2>&1; do sleep 2; done'"
    script = f"""
        mkdir {name}; cd {name}
        export DOCKER_HOST=unix://{engine.socket} COLUMNS=100 https_proxy=http://me:hunter2@proxy
        {engine.start}
        {wait if engine.socket else ""}
        python3 /opt/nearproof/tests/engines/vm/verdicts.py {engine.runner}
    """
    print(f"\n== {name}\n{machine.run(engine.user, script).stdout}")
    found = json.loads(machine.run(engine.user, f"cat {name}/found.json").stdout)
    assert found["doctor"] == 0
    assert list(found["runs"]) == ["ok", "out_of_memory", "timeout", "crashed"]
    for expected, run in found["runs"].items():
        assert (run["status"], run["machine_fault"]) == (expected, False)
        assert re.fullmatch(engine.name, run["engine"])
        assert all(limit["enforced"] for limit in run["stages"][0]["limits"].values())
    assert "PATH=" in found["runs"]["ok"]["log"]
    assert "hunter2" not in found["runs"]["ok"]["log"]

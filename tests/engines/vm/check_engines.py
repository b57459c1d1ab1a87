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
    start_as_root: str = ""
    runner: str = "docker"
    unenforced: tuple[str, ...] = ()


ENGINES = {
    "docker": Engine(
        r"Docker [\d.]+\S*, cgroup v2",
        "tester",
        "/var/run/docker.sock",
        start_as_root="systemctl start docker",
    ),
    "docker-userns-remap": Engine(
        r"Docker [\d.]+\S*, cgroup v2",
        "tester",
        "/run/remapped.sock",
        start_as_root="systemd-run -p Delegate=yes dockerd --host unix:///run/remapped.sock "
        "--userns-remap remapped --data-root /var/lib/remapped --exec-root /run/remapped "
        "--pidfile /run/remapped.pid --iptables=false --bridge=none",
    ),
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
    # As in a batch job, which has no systemd session to ask for a cgroup.
    "apptainer-no-cgroup": Engine(
        r"Apptainer [\d.]+",
        "tester",
        start="unset XDG_RUNTIME_DIR DBUS_SESSION_BUS_ADDRESS",
        runner="apptainer",
        unenforced=("memory_bytes", "swap_bytes", "cpus", "pids"),
    ),
}


@pytest.mark.parametrize("name", ENGINES)
def test_every_limit_holds_and_each_ending_gets_its_verdict(machine, name):
    engine = ENGINES[name]
    machine.run("root", engine.start_as_root)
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
    assert found["doctor"] == (3 if engine.unenforced else 0)
    expected = {ending: ending for ending in ("ok", "out_of_memory", "timeout", "crashed")}
    expected |= {"own_dockerfile": "ok"} if engine.runner == "docker" else {}
    assert {key: run["status"] for key, run in found["runs"].items()} == expected
    for run in found["runs"].values():
        assert not run["machine_fault"]
        assert re.fullmatch(engine.name, run["engine"])
        limits = run["stages"][0]["limits"]
        spared = ("read_only_root", "no_capabilities") if run["self_timed"] else engine.unenforced
        assert {key for key in limits if not limits[key]["enforced"]} == set(spared)
        if run["status"] == "ok":
            assert "PATH=" in run["log"] and "hunter2" not in run["log"]

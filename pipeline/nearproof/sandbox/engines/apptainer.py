"""Runs each stage in Apptainer, on this machine's own Python. It builds no image."""

import csv
import io
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from nearproof.errors import MachineError
from nearproof.paths import MOUNT_ROOT
from nearproof.progress import Progress
from nearproof.sandbox.engines import CONNECT_PATIENCE_S, NoEngine, installation
from nearproof.sandbox.engines.local import LocalRunner
from nearproof.sandbox.engines.process import supervisor_process
from nearproof.sandbox.runner import (
    UNWATCHED,
    BuildTerms,
    Environment,
    Mount,
    Runner,
    Sandbox,
    StageSpec,
)
from nearproof.sandbox.topology import best_cpus
from nearproof.spec.limits import Host, Limits

_CONTROL = f"{MOUNT_ROOT}/control"
_ISOLATION = (
    *("--containall", "--no-privs", "--no-eval", "--net", "--network=none", "--pwd=/"),
    "--no-init",  # the supervisor has to be process 1, which the worker cannot kill
    "--no-mount=home,cwd,hostfs,bind-paths",  # a site's own mounts may hold the gold files
)
_PASSED_ON = ("PATH", "HOME", "TMPDIR", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS")
"""To Apptainer itself. Its own variables, such as APPTAINER_BIND, would open the sandbox."""
_TRIAL = Limits(
    cpus=1,
    memory_bytes=256 << 20,
    storage_bytes=0,
    pids=256,
    build_timeout_s=0,
    search_timeout_s=0,
)
_TRIAL_TIMEOUT_S = 120
_NO_IMAGE = "Under Apptainer a stage runs on this machine's own Python and packages, not an image."
_NO_CGROUP = (
    "Apptainer may not make a cgroup here, so the kernel does not enforce memory, CPUs or "
    "processes. A stage is stopped when it is seen over its memory, and starts on its own CPUs."
)


class ApptainerRunner(Runner):
    name = "apptainer"

    def __init__(self) -> None:
        if not (program := shutil.which("apptainer")):
            raise NoEngine("apptainer is not on the PATH: load its module, or install it")
        self._program = program
        self._environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}

    def host(self) -> Host:
        return replace(LocalRunner().host(), stage_groups=tuple(os.getgroups()))

    def prepare(
        self,
        task: str,
        requirements: Sequence[str],
        progress: Progress,
        terms: BuildTerms = UNWATCHED,
    ) -> Environment:
        progress("Trying Apptainer", 0, None)
        notes = [_NO_IMAGE, *[_NO_CGROUP] * (not self._controllers)]
        if requirements:
            notes.append(f"Nothing is installed for it: it needs {', '.join(requirements)}.")
        version = self._call([self._program, "version"]).stdout.strip()
        return Environment(engine=f"Apptainer {version}", notes=tuple(notes))

    @contextmanager
    def launch(self, spec: StageSpec) -> Iterator[Sandbox]:
        paths = {key: f"{MOUNT_ROOT}/{key}" for key in spec.mounts}
        with TemporaryDirectory(prefix="nearproof-") as folder:
            control = Path(folder, "control")
            control.mkdir()
            mounts = {paths[key]: mount for key, mount in spec.mounts.items()}
            mounts[_CONTROL] = Mount(control)
            command = self._command(Path(folder), mounts, spec.limits, spec.cpus, self._controllers)
            command += ["-m", "nearproof.sandbox.guest", f"{_CONTROL}/socket"]
            command.append(str(CONNECT_PATIENCE_S))
            with supervisor_process(command, spec.cpus, self._environment) as death:
                yield Sandbox(control / "socket", paths, contained=True, death=death)

    @cached_property
    def _controllers(self) -> Sequence[str]:
        """Those that this user is given. Apptainer refuses to start with a limit on any other."""
        for controllers in (("memory", "cpu", "cpuset"), ("memory", "cpu"), ("memory",), ()):
            with TemporaryDirectory(prefix="nearproof-") as folder:
                command = self._command(Path(folder), {}, _TRIAL, best_cpus(1), controllers)
                trial = self._call([*command, "-c", "import nearproof.sandbox.guest.supervisor"])
            if trial.returncode == 0:
                return controllers
        raise MachineError(f"Apptainer cannot start a container: {trial.stderr.strip()[-500:]}")

    def _call(self, command: Sequence[str]) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                command,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=_TRIAL_TIMEOUT_S,
            )
        except subprocess.TimeoutExpired:
            raise MachineError(f"Apptainer did not answer within {_TRIAL_TIMEOUT_S} s") from None

    def _command(
        self,
        folder: Path,
        own: Mapping[str, Mount],
        limits: Limits,
        cpus: Sequence[int],
        controllers: Sequence[str],
    ) -> list[str]:
        """Starts Python in a root that is made in `folder`, and holds nothing but mount points."""
        root, empty = folder / "root", folder / "empty"
        mounts = {str(path): Mount(path) for path in installation.paths()} | dict(own)
        if not controllers:
            # The stage would take the cgroup of the whole job or session for its own.
            empty.mkdir()
            mounts["/sys/fs/cgroup"] = Mount(empty)
        _make_root(root, mounts)
        variables = installation.environment()
        return [
            *(
                self._program,
                "--quiet",
                "exec",
                *_ISOLATION,
                *_limit_options(limits, cpus, controllers),
            ),
            *(f"--mount={_mount_option(target, mount)}" for target, mount in mounts.items()),
            *(str(root), "/usr/bin/env", *(f"{name}={value}" for name, value in variables.items())),
            *(sys.executable, "-B", "-P"),
        ]


def _limit_options(limits: Limits, cpus: Sequence[int], controllers: Sequence[str]) -> list[str]:
    """The one place where limits become Apptainer's options."""
    options = ["--nv"] if limits.gpus else []
    if "memory" in controllers:  # systemd hands out `pids` with it
        options += [f"--memory={limits.memory_bytes}", f"--memory-swap={limits.memory_bytes}"]
        options.append(f"--pids-limit={limits.pids}")
    if "cpuset" in controllers:
        options.append(f"--cpuset-cpus={','.join(map(str, cpus))}")
    if "cpu" in controllers and ("cpuset" not in controllers or limits.cpus < limits.threads):
        options.append(f"--cpus={limits.cpus:g}")
    return options


def _make_root(root: Path, mounts: Mapping[str, Mount]) -> None:
    for name in ("dev", "etc", "proc", "sys", "tmp", "var/tmp"):
        (root / name).mkdir(parents=True)
    for name in ("passwd", "group"):
        (root / "etc" / name).touch()
    for target, mount in mounts.items():
        point = root / target.lstrip("/")
        point.parent.mkdir(parents=True, exist_ok=True)
        point.mkdir(exist_ok=True) if mount.source.is_dir() else point.touch()


def _mount_option(target: str, mount: Mount) -> str:
    """A row of CSV, so that a path may hold commas, colons and quotes."""
    fields = ["type=bind", f"source={mount.source.resolve()}", f"destination={target}"]
    row = io.StringIO()
    csv.writer(row).writerow(fields if mount.writable else [*fields, "readonly"])
    return row.getvalue().removesuffix("\r\n")

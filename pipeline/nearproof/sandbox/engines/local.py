"""Runs a stage as a plain child process. It limits time and storage, and isolates nothing."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from nearproof.progress import Progress
from nearproof.sandbox.engines import CONNECT_PATIENCE_S
from nearproof.sandbox.runner import Death, Environment, Runner, Sandbox, StageSpec
from nearproof.spec.limits import Host

_NO_SANDBOX = "The local runner has no sandbox: the submission can read and do all that you can."


def usable_cpus() -> list[int]:
    """The CPUs that stages are placed on: those that `taskset` or a scheduler left to us."""
    return sorted(os.sched_getaffinity(0))


class LocalRunner(Runner):
    name = "local"

    def host(self) -> Host:
        memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return Host(len(usable_cpus()), memory_bytes, gpus=bool(shutil.which("nvidia-smi")))

    def prepare(self, task: str, requirements: Sequence[str], progress: Progress) -> Environment:
        notes = [_NO_SANDBOX]
        if requirements:
            notes.append(f"The local runner installs nothing: it needs {', '.join(requirements)}.")
        return Environment(notes=tuple(notes))

    @contextmanager
    def launch(self, spec: StageSpec) -> Iterator[Sandbox]:
        with TemporaryDirectory(prefix="nearproof-") as control:
            socket_path, output = Path(control, "socket"), Path(control, "output")
            arguments = [str(socket_path), str(CONNECT_PATIENCE_S)]
            with output.open("wb") as file:
                process = subprocess.Popen(
                    [sys.executable, "-B", "-P", "-m", "nearproof.sandbox.guest", *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=file,
                    stderr=file,
                    start_new_session=True,  # Ctrl-C is for us: we then end the stage in order
                )

            def death() -> Death | None:
                return None if process.poll() is None else Death(output.read_text(errors="replace"))

            try:
                os.sched_setaffinity(process.pid, usable_cpus()[: spec.limits.threads])
                paths = {name: str(mount.source.resolve()) for name, mount in spec.mounts.items()}
                yield Sandbox(socket_path, paths, contained=False, death=death)
            finally:
                process.kill()
                process.wait()

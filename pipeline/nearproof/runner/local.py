"""Runs a stage as a plain child process. It limits time and storage, and isolates nothing."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from nearproof.errors import InputError
from nearproof.progress import Progress
from nearproof.runner.base import CONNECT_PATIENCE_S, Death, Environment, Sandbox, StageSpec
from nearproof.spec.limits import Host


def usable_cpus() -> list[int]:
    """The CPUs that stages are placed on: those that `taskset` or a scheduler left to us."""
    return sorted(os.sched_getaffinity(0))


class LocalRunner:
    name = "local"

    def host(self) -> Host:
        memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return Host(len(usable_cpus()), memory_bytes, gpus=bool(shutil.which("nvidia-smi")))

    def prepare(self, task: str, requirements: Sequence[str], progress: Progress) -> Environment:
        notes = [
            "The local runner has no sandbox: the submission can read and do all that you can."
        ]
        if requirements:
            notes.append(f"The local runner installs nothing: it needs {', '.join(requirements)}.")
        return Environment(notes=tuple(notes))

    def prepare_own(self, context: Path, dockerfile: str, progress: Progress) -> Environment:
        raise InputError("an entry with its own Dockerfile needs `nearproof run --runner docker`")

    @contextmanager
    def launch(self, spec: StageSpec) -> Iterator[Sandbox]:
        with TemporaryDirectory(prefix="nearproof-") as control:
            socket_path, output = Path(control, "socket"), Path(control, "output")
            arguments = [str(socket_path), str(CONNECT_PATIENCE_S)]
            with output.open("wb") as file:
                process = subprocess.Popen(
                    [sys.executable, "-B", "-P", "-m", "nearproof.stage", *arguments],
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

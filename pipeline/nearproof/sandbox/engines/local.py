"""Runs a stage as a plain child process. It limits time and storage, and isolates nothing."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from nearproof.progress import Progress
from nearproof.sandbox.engines import CONNECT_PATIENCE_S
from nearproof.sandbox.engines.gpus import count_gpus
from nearproof.sandbox.engines.process import supervisor_process
from nearproof.sandbox.logins import stage_environment
from nearproof.sandbox.runner import UNWATCHED, BuildTerms, Environment, Runner, Sandbox, StageSpec
from nearproof.spec.limits import Host

_NO_SANDBOX = "The local runner has no sandbox: the submission can read and do all that you can."


class LocalRunner(Runner):
    name = "local"

    def host(self) -> Host:
        memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return Host(len(os.sched_getaffinity(0)), memory_bytes, gpus=count_gpus())

    def prepare(
        self,
        task: str,
        requirements: Sequence[str],
        progress: Progress,
        terms: BuildTerms = UNWATCHED,
    ) -> Environment:
        notes = [_NO_SANDBOX]
        if requirements:
            notes.append(f"The local runner installs nothing: it needs {', '.join(requirements)}.")
        return Environment(notes=tuple(notes))

    @contextmanager
    def launch(self, spec: StageSpec) -> Iterator[Sandbox]:
        with TemporaryDirectory(prefix="nearproof-") as control:
            socket_path = Path(control, "socket")
            command = [sys.executable, "-B", "-P", "-m", "nearproof.sandbox.guest"]
            command += [str(socket_path), str(CONNECT_PATIENCE_S)]
            paths = {name: str(mount.source.resolve()) for name, mount in spec.mounts.items()}
            with supervisor_process(command, spec.cpus, stage_environment()) as death:
                yield Sandbox(socket_path, paths, contained=False, death=death)

"""A supervisor that is started as a child process, directly or through an engine's command."""

import os
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from tempfile import TemporaryFile

from nearproof.sandbox.runner import Death


@contextmanager
def supervisor_process(
    command: Sequence[str], cpus: Sequence[int], environment: Mapping[str, str] | None = None
) -> Iterator[Callable[[], Death | None]]:
    """Yields `Sandbox.death`."""
    with TemporaryFile() as output:
        process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,  # Ctrl-C is for us: we then end the stage in order
        )

        def death() -> Death | None:
            if process.poll() is None:
                return None
            output.seek(0)
            return Death(output.read().decode(errors="replace"))

        try:
            os.sched_setaffinity(process.pid, cpus)
            yield death
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            process.wait()

"""The runners, with one file each. This table is the only place that names them."""

import pkgutil
from typing import TYPE_CHECKING

from nearproof.errors import MachineError

if TYPE_CHECKING:  # the command line reads the table as it starts, so nothing heavy is loaded
    from nearproof.sandbox.runner import Runner

RUNNERS = {
    "docker": "nearproof.sandbox.engines.docker:DockerRunner",
    "apptainer": "nearproof.sandbox.engines.apptainer:ApptainerRunner",
    "local": "nearproof.sandbox.engines.local:LocalRunner",
}
"""The values of --runner, best first. Compose is not among them, because it starts nearproof."""
CONNECT_PATIENCE_S = 30
"""The host listens as soon as it has started a supervisor. If not by then, it has died."""


class NoEngine(MachineError):
    """The machine does not have this runner's engine."""


class StoppedEngine(MachineError):
    """The machine has the engine, and it is not running."""


def choose_runner(name: str | None) -> "Runner":
    """With no name, the best whose engine is there. That is never `local`."""
    if name:
        return _make(name)
    stopped = None
    for candidate in [other for other in RUNNERS if other != "local"]:
        try:
            return _make(candidate)
        except NoEngine:
            continue
        except StoppedEngine as error:
            stopped = stopped or error
    raise stopped or NoEngine(
        "no container engine is here: install Docker, Podman or Apptainer, "
        "or use --runner local, which has no sandbox"
    )


def _make(name: str) -> "Runner":
    runner: Runner = pkgutil.resolve_name(RUNNERS[name])()
    return runner

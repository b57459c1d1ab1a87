"""The runners, with one file each. This table is the only place that names them."""

import pkgutil
from typing import TYPE_CHECKING

from nearproof.errors import MachineError

if TYPE_CHECKING:  # the command line reads the table as it starts, so nothing heavy is loaded
    from nearproof.sandbox.runner import Runner

RUNNERS = {
    "docker": "nearproof.sandbox.engines.docker:DockerRunner",
    "local": "nearproof.sandbox.engines.local:LocalRunner",
}
"""The values of --runner, best first. Compose is not among them, because it starts nearproof."""
CONNECT_PATIENCE_S = 30
"""The host listens as soon as it has started a supervisor. If not by then, it has died."""


class NoEngine(MachineError):
    """Nothing answers where the container engine should be."""


def choose_runner(name: str | None) -> "Runner":
    """With no name, the best whose engine is there. An engine that refuses the user is an error."""
    for candidate in [name] if name else RUNNERS:
        try:
            runner: Runner = pkgutil.resolve_name(RUNNERS[candidate])()
            break
        except NoEngine:
            if name:
                raise
    return runner

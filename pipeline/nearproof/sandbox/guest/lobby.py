"""How a Compose service waits to become a stage: `python -m nearproof.sandbox.guest.lobby FOLDER`.

Compose starts all of a task's services together, and nobody can start one later. So each waits
here, with no submission code loaded, until the driver calls it or has no more use for it.
With `again` after the folder, a stage ends with a status for which Compose restarts the container.
"""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

from nearproof.sandbox.guest.cgroup import Cgroup, read_text
from nearproof.sandbox.guest.supervisor import connect, supervise

LOBBY_SOCKET = "lobby"
STAGE_SOCKET = "socket"


def wait_for_turn(control: Path, again: bool) -> None:
    """The connection stays open for as long as this process lives, so the driver sees it end."""
    lobby = connect(str(control / LOBBY_SOCKET))
    os.register_at_fork(after_in_child=lobby.close)
    cgroup, requirements = Cgroup(), read_text(Path(sys.prefix, "requirements.txt"))
    limits = {"cpus": cgroup.cpu_limit(), "memory_bytes": cgroup.memory_limit()}
    offer = {**limits, "requirements": requirements}
    lobby.sendall(json.dumps(offer).encode() + b"\n")
    if lobby.recv(1):
        supervise(str(control / STAGE_SOCKET), status=os.EX_TEMPFAIL if again else 0)


if __name__ == "__main__":
    with suppress(SystemExit):  # the driver has gone, and a restart would wait for it in vain
        wait_for_turn(Path(sys.argv[1]), "again" in sys.argv[2:])

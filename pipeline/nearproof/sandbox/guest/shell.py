"""A stage's program that becomes a command, with the submission's packages at hand."""

import os
import sys
from pathlib import Path

from nearproof.sandbox.guest.channel import Channel
from nearproof.sandbox.guest.supervisor import become


def serve(channel: Channel) -> None:
    orders = channel.receive()
    for name, content in orders.arrays.items():
        content.tofile(name)
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    become(orders.fields["command"])

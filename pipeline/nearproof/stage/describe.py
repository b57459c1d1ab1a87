"""Tells the host what only an import can: which class a submission's file comes down to."""

from pathlib import Path

import numpy as np

from nearproof.stage.channel import Channel, Message
from nearproof.stage.entry import SOLVED_FILE, can_save, find_class, names_context


def serve(channel: Channel) -> None:
    request = channel.receive().fields
    file, scratch = Path(request["file"]), Path(request["scratch"])
    chosen, _ = find_class(file, request["class_name"], scratch)
    solved = scratch / SOLVED_FILE
    code = (solved if solved.exists() else file).read_bytes()
    fields = {
        "class_name": (not solved.exists() and request["class_name"]) or chosen.__name__,
        "names_context": names_context(chosen),
        "saves": can_save(chosen),
    }
    channel.send(Message("described", fields, {"code": np.frombuffer(code, np.uint8)}))
    channel.receive()  # the host ends the stage

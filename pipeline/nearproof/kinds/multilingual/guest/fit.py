"""Calls a submission's fit.py, and sends the host the candidates that it tried."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearproof.sandbox.guest.channel import Channel, Message
from nearproof.sandbox.guest.importing import import_file
from nearproof.sandbox.guest.moving import allow_moves_between_mounts
from nearproof.sandbox.guest.worker import progress_to


def serve(channel: Channel) -> None:
    request = channel.receive().fields
    allow_moves_between_mounts()
    fit = import_file(Path(request["file"])).fit
    folders = Path(request["dataset"]), Path(request["fitted"])
    candidates = list(fit(*folders, request["k"], progress_to(channel)) or ())
    described = [{key: tried[key] for key in ("params", "seconds")} for tried in candidates]
    arrays: dict[str, NDArray[Any]] = {
        "rows": np.array([tried["rows"] for tried in candidates], np.int64),
        "cosines": np.array([tried["cosines"] for tried in candidates], np.float32),
    }
    channel.send(Message("fitted", {"candidates": described}, arrays))
    channel.receive()  # the host ends the stage, once it has measured it

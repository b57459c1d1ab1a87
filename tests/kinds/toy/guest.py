from pathlib import Path

import numpy as np

from nearproof.sandbox.guest.channel import Message
from nearproof.sandbox.guest.importing import import_file


def serve(channel):
    request = channel.receive()
    guess = import_file(Path(request.fields["folder"], "guess.py")).guess
    channel.send(Message("guessed", {}, {"sums": np.asarray(guess(request.arrays["rows"]))}))
    channel.receive()

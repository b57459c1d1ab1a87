"""Keeps a submission's pip requirements out of every process but the worker.

A package can run code as Python starts, or stand in for numpy. So the image has two environments:
a stage starts in nearproof's own, and its worker starts again in the submission's.
"""

import os
import socket
import sys
from pathlib import Path

OWN_PREFIX = "/opt/nearproof/venv"
_THEIR_PROGRAMS = "/opt/venv/bin"
# It prints and ends as the supervisor's own child does. Its channel may come as standard input,
# which is all that a wrapper like `conda run` hands on.
SCRIPT = """
import os, socket, sys, traceback
channel = int(sys.argv[2]) or os.dup(0)
if sys.argv[2] == "0":
    os.dup2(1 if os.isatty(1) else os.open(os.devnull, os.O_RDONLY), 0)
sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
try:
    from nearproof.sandbox.guest.worker import run_program
    run_program(sys.argv[1], socket.socket(fileno=channel), is_restarted=True)
except BaseException:
    traceback.print_exc()
    os._exit(1)
os._exit(0)
"""


def restart_with_packages(module: str, connection: socket.socket) -> None:
    """Returns only where there are none to take on: outside the image, or with no requirements."""
    if sys.prefix != OWN_PREFIX or not Path(OWN_PREFIX, "requirements.txt").stat().st_size:
        return
    connection.set_inheritable(True)
    os.environ["PATH"] = f"{_THEIR_PROGRAMS}:{os.environ['PATH']}"
    python = f"{_THEIR_PROGRAMS}/python"
    os.execv(python, [python, "-P", "-c", SCRIPT, module, str(connection.fileno())])

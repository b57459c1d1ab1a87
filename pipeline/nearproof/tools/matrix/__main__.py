"""A job in a process of its own, away from the threads of the Dask worker that started it.

It reads the job from one line of its input, and is interrupted when that input ends: when the
worker gives up the job, or dies.
"""

import os
import signal
import sys
import threading

from pydantic import TypeAdapter

from nearproof.progress import silent
from nearproof.runs.job import Request
from nearproof.tools.matrix.job import run_job


def _follow_worker() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    job = TypeAdapter(Request).validate_json(sys.stdin.readline())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        threading.Thread(target=_follow_worker, daemon=True).start()
        print(run_job(job, sys.argv[1], silent, may_move=True).model_dump_json())
    except KeyboardInterrupt:
        sys.exit("The job was interrupted.")


if __name__ == "__main__":
    main()

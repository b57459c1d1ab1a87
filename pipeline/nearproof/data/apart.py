"""Reads in a child process, because a damaged file can hang or crash the HDF5 library."""

import ctypes
import multiprocessing
import os
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import NoReturn, TypeVar

from nearproof.errors import InputError

_PR_SET_PDEATHSIG = 1
T = TypeVar("T")


class LibraryFault(Exception):
    """The child gave no answer. The message says why, as a clause."""


def read_apart(read: Callable[[], T], timeout_s: float) -> T:
    """What `read` returns, or the `InputError` that it raises."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    with receiver:
        with sender:
            # Not a multiprocessing.Process, which a pool's worker may not start.
            if (child := os.fork()) == 0:
                _answer(read, sender)
        try:
            if not receiver.poll(timeout_s):
                raise LibraryFault(f"the HDF5 library was still reading after {timeout_s} s")
            result: T | InputError = receiver.recv()
        except EOFError:
            raise LibraryFault("it crashed the HDF5 library") from None
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    if isinstance(result, InputError):
        raise result
    return result


def _answer(read: Callable[[], object], sender: Connection) -> NoReturn:
    try:
        # Were the parent killed, a child that hangs would hold its run's folder and stage for ever.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        sender.send(read())
    except InputError as error:
        sender.send(error)
    finally:
        os._exit(0)

"""Reads in a child process, because a damaged file can hang or crash the HDF5 library."""

import ctypes
import multiprocessing
import os
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import NoReturn, TypeVar

from nearproof.errors import InputError, MachineError

_PR_SET_PDEATHSIG = 1
_STALL_FACTOR = 10
T = TypeVar("T")


class LibraryFault(Exception):
    """The child gave no answer. The message says why, as a clause."""


def read_apart(read: Callable[[], T], timeout_s: float) -> T:
    """What `read` returns, or the `InputError` that it raises.

    `timeout_s` counts CPU time, which a busy machine does not use up. A child that takes many times
    as long by the clock, or is killed from outside, is the machine's fault.
    """
    receiver, sender = multiprocessing.Pipe(duplex=False)
    with receiver:
        with sender:
            try:
                child = (
                    os.fork()
                )  # Not a multiprocessing.Process, which a pool's worker may not start.
            except OSError as error:
                raise MachineError(f"Cannot start a process to read HDF5: {error}.") from error
            if child == 0:
                _answer(read, sender, timeout_s)
        try:
            if not receiver.poll(stall_s := _STALL_FACTOR * timeout_s):
                raise MachineError(
                    f"Reading an HDF5 file has stalled for {stall_s:g} s, so the machine or its "
                    "disk is overloaded. Run the command again."
                )
            result: T | InputError = receiver.recv()
        except (EOFError, OSError):
            ending = os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
            raise _blame(ending.si_status if ending else 0, timeout_s) from None
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    if isinstance(result, InputError):
        raise result
    return result


def _blame(ending: int, timeout_s: float) -> Exception:
    """`ending` is the signal that ended the child, or 0."""
    if ending == signal.SIGPROF:
        return LibraryFault(f"the HDF5 library was still reading after {timeout_s} s of CPU time")
    if ending == signal.SIGKILL:
        return MachineError(
            "The process that was reading an HDF5 file was killed, perhaps for lack of memory. "
            "Run the command again."
        )
    return LibraryFault("it crashed the HDF5 library")


def _answer(read: Callable[[], object], sender: Connection, timeout_s: float) -> NoReturn:
    try:
        signal.signal(signal.SIGPROF, signal.SIG_DFL)  # It ends the process, even inside C.
        signal.setitimer(signal.ITIMER_PROF, timeout_s)
        # Were the parent killed, a child that hangs would hold its run's folder and stage for ever.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        sender.send(read())
    except InputError as error:
        sender.send(error)
    finally:
        os._exit(0)

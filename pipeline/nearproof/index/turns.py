"""Who may use an index when. A forked child starts with none of its parent's threads' claims."""

import os
import threading
import weakref

from nearproof.index import _native

_living: set[weakref.ref["Turns"]] = set()
_forking = threading.local()
_abandoned: list[_native.Gate] = []
"""Destroying a gate would wait for the threads that were queueing at it in the parent."""


class Turns:
    def __init__(self) -> None:
        self.reset()
        _living.add(weakref.ref(self, _living.discard))

    def reset(self) -> None:
        self.writing = threading.Lock()
        """Held for the whole of a change, and by whatever reads the index for long."""
        self.gate = _native.Gate()
        """Searches hold it together. A change holds it alone, while it writes."""


def _wait_for_writes() -> None:
    """So that the child sees no change half made."""
    _forking.held = [turns for each in list(_living) if (turns := each())]
    for turns in _forking.held:
        turns.gate.__enter__()


def _go_on() -> None:
    while _forking.held:
        _forking.held.pop().gate.__exit__(None, None, None)


def _start_afresh() -> None:
    _forking.held = []
    for each in list(_living):
        if turns := each():
            _abandoned.append(turns.gate)
            turns.reset()


os.register_at_fork(before=_wait_for_writes, after_in_parent=_go_on, after_in_child=_start_afresh)

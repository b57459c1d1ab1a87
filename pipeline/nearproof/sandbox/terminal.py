"""Joins the user's terminal to one inside a stage, which never gets hold of the user's own."""

import os
import select
import sys
import termios
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_END_OF_INPUT = b"\x04"
_POLL_S = 0.2


def relay(terminal: int, is_alive: Callable[[], bool], before_a_line: Callable[[], None]) -> None:
    """Returns when the stage's programs have all left `terminal`, or the stage has ended."""
    keyboard, screen, typed = sys.stdin.fileno(), sys.stdout.buffer, b""
    sources = [terminal, keyboard]
    os.set_blocking(terminal, False)
    with _raw(keyboard):
        while True:
            with suppress(termios.error):
                termios.tcsetwinsize(terminal, termios.tcgetwinsize(keyboard))
            wanted = [terminal] if typed else sources
            readable, writable, _ = select.select(wanted, [terminal] * bool(typed), [], _POLL_S)
            if terminal in readable:
                try:
                    screen.write(os.read(terminal, 1 << 16))
                except OSError:  # how Linux says that the other end is closed
                    return
                screen.flush()
            elif not is_alive():
                return
            if writable:
                typed = typed[os.write(terminal, typed) :]
            elif keyboard in readable:
                if not (typed := os.read(keyboard, 1024)):
                    sources, typed = [terminal], _END_OF_INPUT
                if b"\r" in typed or b"\n" in typed:
                    before_a_line()


@contextmanager
def _raw(keyboard: int) -> Iterator[None]:
    """Ctrl-C and the like then go to the stage."""
    if not os.isatty(keyboard):
        yield
        return
    before = termios.tcgetattr(keyboard)
    tty.setraw(keyboard, termios.TCSADRAIN)
    try:
        yield
    finally:
        termios.tcsetattr(keyboard, termios.TCSADRAIN, before)

"""How long jobs report their progress without knowing who is watching."""

from collections.abc import Callable

Progress = Callable[[str, float, float | None], None]
"""Called with (what is being done, how much is done, the total or None when it is unknown)."""


def silent(what: str, done: float, total: float | None) -> None:
    """The `Progress` of a job that nobody watches."""

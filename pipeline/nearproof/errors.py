"""The failures that every layer shares, and their exit statuses."""

INTERRUPTED = 130


class NearproofError(Exception):
    """A failure whose message is written for the user: it names the cause and what to do."""

    exit_status: int


class InputError(NearproofError, ValueError):
    """Bad usage, or a file that is not what it should be."""

    exit_status = 2


class MachineError(NearproofError):
    """The machine is at fault: its disk, memory, network or Docker engine."""

    exit_status = 3


class InvalidOutput(Exception):
    """The submission's answer cannot be judged. The message is one sentence, with the fix."""

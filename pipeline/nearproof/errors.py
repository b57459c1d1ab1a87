"""The two kinds of failure that are not a submission's, and the exit status of each."""


class NearproofError(Exception):
    """A failure whose message is written for the user: it names the cause and what to do."""

    exit_status: int


class InputError(NearproofError, ValueError):
    """Bad usage, or a file that is not what it should be."""

    exit_status = 2


class MachineError(NearproofError):
    """The machine is at fault: its disk, memory, network or Docker engine."""

    exit_status = 3

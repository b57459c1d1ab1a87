"""Our entry: codes alone, with no copy of the vectors."""

from nearproof.entries.ours import GateEntry

__all__ = ["GateEntry"]

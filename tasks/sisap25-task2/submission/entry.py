"""Our entry: graphs around the gate."""

from nearproof.entries.ours import GateEntry

__all__ = ["GateEntry"]

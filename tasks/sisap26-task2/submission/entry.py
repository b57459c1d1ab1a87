"""Our entry: probes around the gate."""

from nearproof.entries.ours import GateEntry

__all__ = ["GateEntry"]

"""Our entry: 30 probes around the gate, on an index that may take all of the memory."""

from nearproof.entries.ours import GateEntry

__all__ = ["GateEntry"]

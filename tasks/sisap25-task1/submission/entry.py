"""Our entry: probes around the gate, on an index that fits in the memory limit."""

from nearproof.entries.ours import GateEntry

__all__ = ["GateEntry"]

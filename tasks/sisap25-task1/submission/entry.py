"""Our entry: probes for foreign queries, on an index that fits in the memory limit."""

from nearproof.entries.ours import ForeignGateEntry

__all__ = ["ForeignGateEntry"]

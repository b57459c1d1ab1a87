"""Our entry: probes for foreign queries."""

from nearproof.entries.ours import ForeignGateEntry

__all__ = ["ForeignGateEntry"]

"""Our entry: tuned on the sample queries."""

from nearproof.entries.ours import ForeignGateEntry

__all__ = ["ForeignGateEntry"]

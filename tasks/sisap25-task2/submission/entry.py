"""Our entry: graphs around the gate."""

from nearproof.entries.ours import GraphEntry

__all__ = ["GraphEntry"]

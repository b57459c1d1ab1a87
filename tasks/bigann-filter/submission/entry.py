"""Our entry: probes around the gate, as measured on rows that ask for their own tags."""

from nearproof.entries.filtered import FilterEntry

__all__ = ["FilterEntry"]

"""Our entry: it searches as thoroughly as the time limit allows."""

from nearproof.entries.streaming import StreamEntry

__all__ = ["StreamEntry"]

"""Our entry: a first probe as good as exact search, then a sweep down to recall 0.7."""

from nearproof.entries.ours import SweepEntry

__all__ = ["SweepEntry"]

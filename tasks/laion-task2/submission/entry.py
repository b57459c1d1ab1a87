"""Our entry: codes that fit the memory, and reads from the dataset for ranks in doubt."""

from nearproof.entries.ours import GateEntry

__all__ = ["GateEntry"]

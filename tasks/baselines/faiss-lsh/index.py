from nearproof.entries.baselines import Lsh

__all__ = ["Lsh"]

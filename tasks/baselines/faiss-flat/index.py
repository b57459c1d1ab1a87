from nearproof.entries.baselines import Flat

__all__ = ["Flat"]

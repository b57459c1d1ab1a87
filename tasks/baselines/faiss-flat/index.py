from nearproof.baselines import Flat

__all__ = ["Flat"]

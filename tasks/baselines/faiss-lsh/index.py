from nearproof.baselines import Lsh

__all__ = ["Lsh"]

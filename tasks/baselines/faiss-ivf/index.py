from nearproof.entries.baselines import Ivf

__all__ = ["Ivf"]

from nearproof.baselines import Ivf

__all__ = ["Ivf"]

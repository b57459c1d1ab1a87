from nearproof.baselines import IvfPq

__all__ = ["IvfPq"]

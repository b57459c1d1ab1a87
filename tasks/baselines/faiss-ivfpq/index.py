from nearproof.entries.baselines import IvfPq

__all__ = ["IvfPq"]

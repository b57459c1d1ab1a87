from nearproof.baselines import Hnsw

__all__ = ["Hnsw"]

from nearproof.entries.baselines import Hnsw

__all__ = ["Hnsw"]

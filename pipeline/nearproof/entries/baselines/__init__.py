"""The classic indexes, on faiss. tasks/baselines/ holds the submissions that enter them."""

from nearproof.entries.baselines.classic import Flat, Hnsw, Ivf, Lsh
from nearproof.entries.baselines.ivfpq import IvfPq

__all__ = ["Flat", "Hnsw", "Ivf", "IvfPq", "Lsh"]

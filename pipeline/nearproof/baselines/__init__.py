"""The classic indexes, on faiss. tasks/baselines/ holds the submissions that enter them."""

from nearproof.baselines.classic import Flat, Hnsw, Ivf, Lsh
from nearproof.baselines.ivfpq import IvfPq

__all__ = ["Flat", "Hnsw", "Ivf", "IvfPq", "Lsh"]

"""nearproof's search engine, an IVF index of 4-bit codes. docs/index-design.md explains it."""

from nearproof.index._native import clock_hz
from nearproof.index.efforts import RecallWarning
from nearproof.index.index import Index
from nearproof.index.kernels import supported_kernels
from nearproof.index.knn import knn_graph
from nearproof.index.searcher import Profile

__all__ = ["Index", "Profile", "RecallWarning", "clock_hz", "knn_graph", "supported_kernels"]

"""Learns a frozen function of (vector, language) that improves cross-language retrieval.

docs/transform.md explains the methods. Nothing here knows about tasks, files or containers.
"""

from nearproof.align.pools import Pool, Vectors
from nearproof.align.selection import METHODS, Candidate, Fit, fit

__all__ = ["METHODS", "Candidate", "Fit", "Pool", "Vectors", "fit"]

"""Vectors, queries and ground truth: read, fetched, generated and checked."""

from nearproof.data.dataset import Dataset, Source, load_dataset
from nearproof.data.truth import Truth
from nearproof.data.vectors import VectorFile
from nearproof.paths import cache_folder

__all__ = ["Dataset", "Source", "Truth", "VectorFile", "cache_folder", "load_dataset"]

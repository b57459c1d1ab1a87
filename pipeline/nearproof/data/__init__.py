"""Vectors, queries and ground truth: read, fetched, generated and checked."""

from nearproof.data.dataset import Dataset, Source, load_dataset
from nearproof.data.filtered import load_filtered
from nearproof.data.runbook import Runbook, Step
from nearproof.data.stream import Stream, find_runbook, load_stream
from nearproof.data.truth import Truth
from nearproof.data.vectors import VectorFile
from nearproof.paths import cache_folder

__all__ = [
    "Dataset",
    "Runbook",
    "Source",
    "Step",
    "Stream",
    "Truth",
    "VectorFile",
    "cache_folder",
    "find_runbook",
    "load_dataset",
    "load_filtered",
    "load_stream",
]

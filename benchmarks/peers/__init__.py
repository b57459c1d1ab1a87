"""The public libraries that we compare with. To add one, subclass `Peer` and name it here."""

from benchmarks.peers.base import Peer
from benchmarks.peers.graphs import Deglib, Hnswlib, ProjectedSymphonyQG, SymphonyQG
from benchmarks.peers.lists import Faiss, FaissDot, FaissDotFlat, Lorann, Scann

PEERS: dict[str, type[Peer]] = {
    "faiss": Faiss,
    "faiss-dot": FaissDot,
    "faiss-dot-flat": FaissDotFlat,
    "hnswlib": Hnswlib,
    "scann": Scann,
    "deglib": Deglib,
    "symphonyqg": SymphonyQG,
    "symphonyqg-pca": ProjectedSymphonyQG,
    "lorann": Lorann,
}

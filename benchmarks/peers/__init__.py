"""The public libraries that we compare with. To add one, subclass `Peer` and name it here."""

from benchmarks.peers.base import Peer
from benchmarks.peers.graphs import Deglib, Hnswlib, ProjectedSymphonyQG, SymphonyQG
from benchmarks.peers.lists import Faiss, Lorann, Scann

PEERS: dict[str, type[Peer]] = {
    "faiss": Faiss,
    "hnswlib": Hnswlib,
    "scann": Scann,
    "deglib": Deglib,
    "symphonyqg": SymphonyQG,
    "symphonyqg-pca": ProjectedSymphonyQG,
    "lorann": Lorann,
}

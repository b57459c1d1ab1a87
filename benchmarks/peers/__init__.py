"""The public libraries that we compare with. To add one, subclass `Peer` and name it here."""

from benchmarks.peers import graphs, lists
from benchmarks.peers.base import Peer

PEERS: dict[str, type[Peer]] = {
    "faiss": lists.Faiss,
    "faiss-dot": lists.FaissDot,
    "faiss-dot-flat": lists.FaissDotFlat,
    "faiss-dot-fp16": lists.FaissDotHalf,
    "hnswlib": graphs.Hnswlib,
    "scann": lists.Scann,
    "deglib": graphs.Deglib,
    "glass": graphs.Glass,
    "symphonyqg": graphs.SymphonyQG,
    "symphonyqg-64": graphs.WideSymphonyQG,
    "symphonyqg-pca": graphs.ProjectedSymphonyQG,
    "rabitq-ivf": lists.RabitqIvf,
    "lorann": lists.Lorann,
}

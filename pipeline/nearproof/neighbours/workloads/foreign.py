"""Dense queries that are unlike the rows, with a sample of their kind to train on."""

from nearproof.data import Dataset, VectorFile
from nearproof.neighbours.workloads.dense import Dense


class Foreign(Dense):
    mounts = ("sample_queries",)

    def files(self, data: Dataset) -> dict[str, VectorFile]:
        return {"sample_queries": data.sample_queries} if data.sample_queries else {}


WORKLOAD = Foreign()

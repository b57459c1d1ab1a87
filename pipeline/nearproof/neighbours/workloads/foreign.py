"""Dense queries that are unlike the rows, with a sample of their kind to train on."""

from typing import Any

from nearproof.data import Dataset, VectorFile
from nearproof.neighbours.workloads.dense import Dense


class Foreign(Dense):
    mounts = build_only = ("sample_queries",)

    def load(self, *sources: str | None, **more: Any) -> Dataset:
        return super().load(*sources, samples=True, **more)

    def files(self, data: Dataset) -> dict[str, VectorFile]:
        return {"sample_queries": data.samples} if data.samples else {}


WORKLOAD = Foreign()

"""A toy filter: rows have one of two colours, and each query asks for the one that it lacks."""

from dataclasses import replace

import numpy as np

from nearproof.data import Truth, VectorFile
from nearproof.neighbours.workloads.dense import Dense


def colours(vectors):
    return (vectors[:, :1] > 0).astype(np.int8)


class Coloured(Dense):
    mounts = ("colours",)

    def load(self, *sources, **more):
        data = super().load(*sources, **more)
        rows = data.base.block(0, data.base.rows)
        of_rows, wanted = colours(rows), 1 - colours(data.queries)
        distances = np.linalg.norm(data.queries[:, None] - rows, axis=2)
        distances[wanted != of_rows.T] = np.inf
        truth = Truth(np.argsort(distances)[:, :10], np.sort(distances)[:, :10])
        return replace(data, truth=truth, beside_queries=(wanted,))

    def files(self, data):
        path = data.base.path.with_name("colours.i8")
        if not path.exists():
            colours(data.base.block(0, data.base.rows)).tofile(path)
        return {"colours": VectorFile(path, 0, data.base.rows, 1, "int8", 1)}

    def warm_up(self, data, seed):
        (queries,) = super().warm_up(data, seed)
        return queries, colours(queries)


WORKLOAD = Coloured()

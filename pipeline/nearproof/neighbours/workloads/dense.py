"""The nearest of all rows, to dense queries."""

import numpy as np

from nearproof.data.vectors import Array, VectorFile
from nearproof.neighbours.workloads import Workload


class Dense(Workload):
    starter = "dense"

    def _from_base(
        self, base: VectorFile, like: Array, count: int, random: np.random.Generator
    ) -> Array:
        """Each takes its values from two base vectors."""
        rows = base.take(random.integers(base.rows, size=2 * count))
        from_first = random.random((count, base.dim)) < 0.5
        return np.where(from_first, rows[:count], rows[count:]).astype(np.float32)


WORKLOAD = Dense()

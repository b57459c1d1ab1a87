"""What result files are judged against: a whole dataset, or its truth file alone."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from nearproof.data import Dataset
from nearproof.data.formats import Location
from nearproof.data.locate import rows_beside
from nearproof.data.truth import read_truth
from nearproof.data.vectors import Array, Metric
from nearproof.errors import InputError
from nearproof.neighbours.judge.answers import is_descending


@dataclass(frozen=True)
class Reference:
    """`ids` count from 0. `rows` is the number of base vectors, where it is known."""

    metric: Metric
    k: int
    ids: Array
    distances: Array | None
    rows: int | None
    dataset: Dataset | None
    notes: tuple[str, ...]
    numbers: Array | None = None
    """Where the queries are a sample, the number of each in the file."""
    counted: Array = field(kw_only=True)
    """The ids that big-ann's harness takes for hits, with -1 for the others."""

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        metric, k, truth = dataset.metric, dataset.k, dataset.truth
        known = truth.ids, truth.distances, dataset.base.rows, dataset, dataset.notes
        return cls(metric, k, *known, counted=truth.counted(k, metric))

    def of_queries(self, numbers: Array) -> Self:
        """The truth alone, of some of the queries."""
        distances = None if self.distances is None else self.distances[numbers]
        part = replace(self, ids=self.ids[numbers], counted=self.counted[numbers])
        return replace(part, distances=distances, dataset=None, numbers=numbers)

    @classmethod
    def from_truth_file(cls, truth: str, metric: Metric, k: int) -> Self:
        """With no vectors to verify it against, its ids or its format decide its base."""
        claim = read_truth(Location.parse(truth), k)
        rows, low, high = rows_beside(claim.location), int(claim.ids.min()), int(claim.ids.max())
        if low < 0:
            raise InputError(f"{claim.location} holds the id {low}, expected none below 0.")
        if low == 0:
            first, why = 0, "it holds a 0"
        elif high == rows:
            first, why = 1, "it holds the number of rows"
        else:
            first, why = int((claim.location.key or "").endswith("knns")), "is usual for its format"
        note = (
            f"The truth's ids are taken to count from {first}, as {why}. With --dataset that is "
            "verified, and so are the files' distances."
        )
        if rows is not None and high - first >= rows:
            rows = None  # The file beside it is of other data.
        distances = claim.distances
        if distances is not None and is_descending(distances, np.isfinite(distances)):
            distances = 1 - distances if metric == "ip" else None  # As in SISAP's 2026 files.
        counted = (claim.ids[:, :k] if claim.counted is None else claim.counted) - first
        return cls(metric, k, claim.ids - first, distances, rows, None, (note,), counted=counted)

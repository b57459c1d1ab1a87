"""All that a built index holds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from numpy.typing import NDArray

from nearproof.index.arrays import Floats, Longs, Steps, aligned_copy
from nearproof.index.codes import Codes
from nearproof.index.frame import UNMOVED, Frame
from nearproof.index.originals import CopiedVectors, MappedVectors, Originals
from nearproof.index.plans import CentroidDistances, EffortCurve
from nearproof.index.tags import Tags


class Wear(NamedTuple):
    """How far an index has changed. The counts are of rows that were added or removed."""

    tuned_rows: int
    """The rows that it had when its plans were chosen."""
    list_factor: int
    unseen_share: float
    """Of the variance of the rows that it was trained on, outside the head."""
    unseen_limit: float = math.inf
    """A row with a greater squared length outside the head is a stranger."""
    changes: int = 0
    """Since it was trained."""
    tidied_at: int = 0
    measured_at: int = 0
    renewing_from: int | None = None
    """The changes at which the axes were found not to fit any more."""
    added: int = 0
    untried: Sequence[int] = ()
    """The ids of some of the latest rows."""
    strangers: int = 0
    strangers_tried_at: int = 0
    latest_strangers: Sequence[int] = ()
    caution: float = 1.0
    """The factor on the default effort that such rows needed since the efforts were measured."""


@dataclass(frozen=True)
class Built:
    codes: Codes
    originals: Originals | None
    curve: EffortCurve
    trained_rows: int
    row_centroid_distances: CentroidDistances = field(default_factory=CentroidDistances)
    """Of rows like those that the lists were trained on."""
    sample_queries: Floats | None = None
    """What the user tuned on, to tune on again as the index changes."""
    frame: Frame = UNMOVED
    """All the vectors above lie in it."""
    wear: Wear | None = None
    """None until the first change."""
    successor: Codes | None = None
    """Codes on new axes, which are made bit by bit. They are not saved."""
    tags: Tags | None = None

    def ids_of(self, rows: Longs) -> Longs:
        """-1 stays -1."""
        return self.codes.ids.of(rows)

    def rows_of(self, ids: Longs) -> Longs:
        """-1 for an id that is not there."""
        return self.codes.ids.rows_of(ids, self.codes.rows)

    def copy(self) -> Self:
        """An index that can change by itself. It shares only arrays that no change writes to."""
        codes, originals, rows = self.codes, self.originals, self.codes.rows
        if isinstance(originals, CopiedVectors):
            originals = CopiedVectors(aligned_copy(originals.rows[:rows]))
        elif originals:
            originals = originals.numbered(originals.file_rows.copy())
        lists, tails, ids = (
            codes.lists.copy(),
            aligned_copy(codes.tails[:rows]),
            codes.ids.copy(rows),
        )
        homes = None if codes.homes is None else codes.homes[:rows].copy()
        codes = replace(codes, lists=lists, tails=tails, ids=ids, homes=homes)
        return replace(self, codes=codes, originals=originals, successor=None)


class Edit(NamedTuple):
    """A change that is ready to be made. Once its steps are taken, no earlier `Built` is valid."""

    built: Built
    steps: Steps
    warning: str | None = None


def nbytes(built: Built) -> int:
    arrays: list[NDArray[Any] | None] = [built.sample_queries]
    if isinstance(originals := built.originals, MappedVectors):
        arrays.append(originals.file_rows)
    elif originals:
        arrays.append(originals.rows)
    for codes in filter(None, (built.codes, built.successor)):
        arrays += [codes.tails, codes.routing.centroids, codes.projection.coded_axes]
        arrays += [codes.equal_rows.ids, codes.exact_rows, codes.homes]
        arrays += [level.blocks for level in (*codes.routing.levels, codes.lists)]
    tag_bytes = built.tags.nbytes if built.tags else 0
    return (
        tag_bytes
        + built.codes.ids.nbytes
        + sum(array.nbytes for array in arrays if array is not None)
    )

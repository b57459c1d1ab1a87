"""All that a built index holds."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from nearproof.index.arrays import Floats, Vectors
from nearproof.index.codes import Codes
from nearproof.index.frame import UNMOVED, Frame
from nearproof.index.layout import MAX_ROWS
from nearproof.index.originals import CopiedVectors, Originals
from nearproof.index.plans import CentroidDistances, EffortCurve


@dataclass(frozen=True)
class Built:
    codes: Codes
    originals: Originals | None
    curve: EffortCurve
    trained_rows: int
    checked_rows: int = MAX_ROWS
    """Whether the lists serve the rows after these is not known yet, so searches scan them too."""
    row_centroid_distances: CentroidDistances = field(default_factory=CentroidDistances)
    """Of rows like those that the lists were trained on."""
    sample_queries: Floats | None = None
    """What the user tuned on, to tune on again after the next training."""
    frame: Frame = UNMOVED
    """All the vectors above lie in it."""

    @property
    def searched_codes(self) -> Codes:
        unchecked = np.arange(self.checked_rows, self.codes.rows if self.originals else 0)
        return self.codes.with_exact_rows(np.append(self.codes.exact_rows, unchecked))

    def copy(self) -> Self:
        """An index that can grow by itself. It shares only bytes that neither will write to."""
        codes, originals = self.codes, self.originals
        if isinstance(originals, CopiedVectors):
            originals = CopiedVectors(originals.rows[: codes.rows])
        codes = replace(codes, lists=codes.lists.copy(), tails=codes.tails[: codes.rows])
        return replace(self, codes=codes, originals=originals)


def nbytes(built: Built) -> int:
    codes, copied = built.codes, isinstance(built.originals, CopiedVectors)
    arrays: list[Vectors] = [codes.tails, codes.routing.centroids, codes.projection.coded_axes]
    arrays += [codes.equal_rows.ids, codes.exact_rows]
    arrays += [level.blocks for level in (*codes.routing.levels, codes.lists)]
    arrays += [built.originals.rows] if built.originals and copied else []
    arrays += [] if built.sample_queries is None else [built.sample_queries]
    return sum(array.nbytes for array in arrays)

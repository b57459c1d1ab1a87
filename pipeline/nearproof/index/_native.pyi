from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from nearproof.index.arrays import Bytes, Doubles, Floats, Ids, Longs
from nearproof.index.codes import Codes
from nearproof.index.filtering import TaggedPlan
from nearproof.index.joined import JoinedRows
from nearproof.index.lists import Lists
from nearproof.index.plans import Plan
from nearproof.index.postings import Segment
from nearproof.index.projection import Projection
from nearproof.index.routing import Routing
from nearproof.index.tags import Bits, Tags

MAX_DIM: int

def supported_kernels() -> list[str]: ...
def share(pieces: int, threads: int, work: Callable[[int, int], object], /) -> None: ...
def time_phases(call: Callable[[], object], /) -> list[tuple[int, list[int], int]]: ...
def clock_hz() -> float: ...
def assign(
    kernel: str,
    routing: Sequence[Lists],
    widths: Sequence[int],
    centroids: Floats,
    rows: Floats,
    lists: Ids,
    threads: int,
    /,
) -> None: ...
def sort_by_list(lists: Ids, starts: Ids, members: Ids, threads: int, /) -> None: ...
def average_members(
    rows: Floats, starts: Ids, members: Ids, centroids: Floats, threads: int, /
) -> None: ...
def order_by_locality(
    kernel: str, points: Floats, unordered: int, order: Ids, threads: int, /
) -> None: ...
def claim_slots(starts: NDArray[np.int64], sizes: Ids, lists: Ids, /) -> None: ...
def encode(
    kernel: str,
    lists: Lists,
    centroids: Floats,
    rows: Floats,
    score_offsets: Floats,
    ids: Ids,
    slots: Ids,
    geometry: str,
    decoded: Floats | None,
    /,
) -> None: ...
def decode(lists: Lists, residuals: Floats, /) -> None: ...
def encode_axes(kernel: str, axes: Floats, blocks: Bytes, /) -> None: ...
def find_homes(blocks: Bytes, starts: Longs, sizes: Ids, homes: Ids, /) -> bool: ...
def rename_entries(
    blocks: Bytes, starts: Longs, sizes: Ids, touched: Ids, rows: Ids, renamed: Ids, /
) -> None: ...
def move_lists(blocks: Bytes, starts: Longs, sizes: Ids, into: Bytes, to: Longs, /) -> None: ...
def append_entries(
    blocks: Bytes, starts: Longs, sizes: Ids, staged: Bytes, homes: Ids, /
) -> None: ...
def move_bytes(array: Bytes, into: Bytes, /) -> None: ...
def move_rows(array: Bytes, rows: Ids, to: Ids, /) -> None: ...
def insert_ids(cells: Ids, ids: Longs, rows: Ids, /) -> None: ...
def erase_ids(cells: Ids, ids: Longs, rows: Ids, /) -> None: ...
def find_ids(cells: Ids, ids: Longs, wanted: Longs, rows: Longs, /) -> None: ...

class Gate:
    def __enter__(self) -> None: ...
    def __exit__(self, *error: object) -> None: ...
    def exclusively(self, steps: list[Callable[[], object]], /) -> None: ...

class Work:
    centroids: int
    visits: int
    scanned: int
    shortlisted: int
    measured: int
    unfilled: int
    scan_s: float
    max_centroid_distance: float
    crowded: list[int]
    shortest: float

class RawRows:
    def __init__(
        self, kernel: str, projection: Projection, rows: Bytes, dtype: str, threads: int, /
    ) -> None: ...
    def project(self, heads: Floats, squared_norms: Floats, /) -> None: ...
    def assign(self, routing: Routing, widths: Sequence[int], lists: Ids, /) -> None: ...
    def rank(
        self, routing: Routing, widths: Sequence[int], lists: Ids, squared_distances: Floats, /
    ) -> None: ...
    def encode(
        self,
        codes: Codes,
        widths: Sequence[int],
        lists: Lists,
        tails: Bytes,
        ids: Ids,
        slots: Ids,
        outlier_scores: Doubles,
        homes: Ids | None,
        /,
    ) -> float: ...

class GraphSource:
    def __init__(self, kernel: str, projection: Projection, rows: Bytes, dtype: str, /) -> None: ...
    def code(self, joined: JoinedRows, first_id: int, positions: Ids, threads: int, /) -> None: ...
    def search_codes(
        self,
        joined: JoinedRows,
        positions: Ids,
        threads: int,
        estimates: Floats,
        estimated_ids: NDArray[np.int64],
        distances: Floats,
        ids: NDArray[np.int64],
        /,
    ) -> None: ...
    def search_flat(
        self,
        queries: Floats,
        distances: Floats,
        ids: NDArray[np.int64],
        threads: int,
        working_bytes: int,
        wide: Doubles | None,
        /,
    ) -> None: ...

class Join:
    def __init__(
        self, source: GraphSource, joined: JoinedRows, width: int, threads: int, /
    ) -> None: ...
    def scan(self, depth: float, /) -> None: ...
    def link(self, fanout: int, /) -> None: ...
    def hop(self, part: int, parts: int, /) -> None: ...
    def answer(
        self, positions: Ids, measured: int, distances: Floats, ids: NDArray[np.int64], /
    ) -> None: ...

class Model: ...

class Engine:
    @property
    def model(self) -> Model: ...
    def __init__(self, kernel: str, codes: Codes, /) -> None: ...
    def use_memory(self, rows: Bytes, dtype: str, /) -> None: ...
    def use_file(
        self, file: int, offset_bytes: int, stride_bytes: int, dtype: str, file_rows: Ids, /
    ) -> None: ...
    def search(
        self,
        queries: Floats,
        plan: Plan,
        distances: Floats,
        ids: NDArray[np.int64],
        centroid_distances: Floats,
        threads: int,
        working_bytes: int,
        wide: Doubles | None,
        /,
    ) -> Work: ...
    def search_flat(
        self,
        queries: Floats,
        distances: Floats,
        ids: NDArray[np.int64],
        threads: int,
        working_bytes: int,
        wide: Doubles | None,
        /,
    ) -> Work: ...

class Cells:
    def __init__(self, metric: str, dim: int, mean: Floats, centroids: Floats, /) -> None: ...
    def assign(
        self, kernel: str, rows: Floats, centred: Floats, cells: Ids, squared_distances: Floats, /
    ) -> None: ...
    def encode(
        self, kernel: str, centred: Floats, cells: Ids, codes: Bytes, footers: Floats, /
    ) -> None: ...

class Postings:
    nbytes: int
    def __init__(self, segment: Segment, /) -> None: ...

def matching_rows(tags: Tags, admitted: Bits | None, names: Ids, /) -> Ids: ...
def search_rows(
    model: Model,
    rows: Ids,
    queries: Floats,
    wide: Doubles | None,
    distances: Floats,
    ids: Longs,
    threads: int,
    /,
) -> Work: ...
def search_by_tags(
    model: Model,
    tags: Tags,
    admitted: Bits | None,
    plan: TaggedPlan,
    starts: Longs,
    names: Ids,
    queries: Floats,
    wide: Doubles | None,
    distances: Floats,
    ids: Longs,
    threads: int,
    working_bytes: int,
    /,
) -> Work: ...

"""What the header and the arrays of a saved index are. container.py lays them out in a file.

Every byte is checked. A file with forged checksums still has to pass `require_sound`.
"""

import io
import math
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from nearproof.errors import InputError
from nearproof.index import container, stored_tags
from nearproof.index.arrays import DTYPES, Ids, Vectors
from nearproof.index.built import Built, Wear
from nearproof.index.codes import Codes
from nearproof.index.config import IndexConfig
from nearproof.index.container import PIECE_BYTES, Arrays
from nearproof.index.copies import NO_COPIES, Copies
from nearproof.index.frame import Frame
from nearproof.index.geometry import BY_DISTANCE, BY_PRODUCT
from nearproof.index.ids import RowIds
from nearproof.index.layout import MAX_ROWS
from nearproof.index.lists import Lists
from nearproof.index.originals import CopiedVectors, MappedVectors
from nearproof.index.plans import CentroidDistances, CurvePoint, EffortCurve, Plan
from nearproof.index.projection import Projection
from nearproof.index.routing import Routing
from nearproof.index.soundness import require, require_sound
from nearproof.index.vector_file import OriginalsFile, fingerprint_of

FILE_NAME = "index.nearproof"

_BULK = ("lists.blocks", "tails", "vectors", "tags.codes")
"""Nearly all of an index's bytes. Whatever the last three hold, a search stays within bounds."""
_NO_FLOATS = np.empty(0, np.float32)
_LEVELS = ("groups", "centroids", "lists")
_DTYPES = {
    "mean": np.float32,
    "coded_axes": np.uint8,
    "centroids": np.float32,
    "tails": np.uint8,
    "spreads": np.float32,
    "handicaps": np.float32,
    "misfits": np.uint32,
    "copies.firsts": np.uint32,
    "copies.starts": np.int64,
    "copies.ids": np.uint32,
    "sample_queries": np.float32,
    "origin": np.float64,
    "ids": np.int64,
    "churn": np.uint32,
    "file_rows": np.uint32,
    **stored_tags.DTYPES,
    **{f"{level}.blocks": np.uint8 for level in _LEVELS},
    **{f"{level}.starts": np.int64 for level in _LEVELS},
    **{f"{level}.sizes": np.uint32 for level in _LEVELS},
}
_STORED_KEYS = {"nprobe": "lists", "probe_radius": "reach", "max_shortlist": "most"}
_STORED_KEYS |= {"rerank_margin": "doubt", "points": "rungs", "centroid_distances": "remoteness"}
"""What a saved index calls the fields of its effort curve."""


@dataclass(frozen=True)
class _Link:
    """To originals that were left in their file."""

    fingerprint: int
    file: OriginalsFile | None
    rows: int
    file_rows: Ids | None
    """Once a row is removed: the others' numbers in the file."""


@dataclass
class Unchecked:
    """What mapping a file has put off."""

    name: str
    listed: list[dict[str, Any]]
    arrays: Arrays
    require_sound: Callable[[], None] | None

    def require_safe(self) -> None:
        """Before anything is read. Of the bulk, this reads only the row numbers in the lists."""
        if require_sound := self.require_sound:
            self._require_checksums(in_bulk=False)
            with _naming_damage(self.name):
                require_sound()
            self.require_sound = None

    def require_intact(self) -> None:
        self._require_checksums(in_bulk=True)

    def _require_checksums(self, in_bulk: bool) -> None:
        with _naming_damage(self.name):
            listed = [
                entry
                for entry in self.listed
                if (stored_tags.kind_of(entry["name"]) in _BULK) == in_bulk
            ]
            container.require_checksums(listed, self.arrays)


def save(folder: Path, config: IndexConfig, built: Built) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f".{FILE_NAME}.{threading.get_native_id()}"
    try:
        with partial.open("wb") as file:
            for piece in _saved_pieces(config, built):
                file.write(piece)
                # Pages that wait for the disk count against a container's memory.
                if len(piece) == PIECE_BYTES:
                    os.fsync(file.fileno())
            file.flush()
            os.fsync(file.fileno())
        partial.replace(folder / FILE_NAME)
    finally:
        partial.unlink(missing_ok=True)


def load(
    folder: Path, vectors: Vectors | None, without_file: bool, mmap: bool
) -> tuple[IndexConfig, Built, Unchecked | None]:
    path = folder / FILE_NAME
    if not path.is_file():
        raise InputError(f"{folder} holds no saved index: there is no {FILE_NAME} in it.")
    with path.open("rb") as file:
        config, built, link, unchecked = _read(file, str(path), mmap)
    if unchecked and link and link.file_rows is not None:
        unchecked.require_safe()
    if link and without_file and vectors is None:
        return config, _on_codes_alone(built), unchecked
    return config, _with_originals(built, link, vectors), unchecked


def to_bytes(config: IndexConfig, built: Built) -> bytes:
    return b"".join(_saved_pieces(config, built))


def from_bytes(saved: bytes, place: dict[str, Any] | None) -> Built:
    """A pickle of format 2 holds the `place` of its originals beside its saved index."""
    _, built, link, _ = _read(io.BytesIO(saved), "The pickled index")
    if link and place:
        file = OriginalsFile(place["path"], place["offset"], place["strides"], place["dtype"])
        link = replace(link, file=file)
    return _with_originals(built, link, None)


def _saved_pieces(config: IndexConfig, built: Built) -> Iterator[bytes | memoryview]:
    codes, projection, kept = built.codes, built.codes.projection, built.originals
    keys = _STORED_KEYS
    header = {
        # Once there are vectors, "auto" has been decided.
        "purpose": asdict(config) | {"originals": bool(config.originals)},
        "ladder": asdict(built.curve, dict_factory=lambda by: {keys.get(n, n): v for n, v in by}),
        "rows": codes.rows,
        "trained_rows": built.trained_rows,
        "next_id": codes.ids.next_id,
        "wear": built.wear and built.wear._asdict(),
        "row_remoteness": asdict(built.row_centroid_distances),
        "copies": codes.assignments,
        "radius": projection.radius,
        "plain_dot": projection.geometry is BY_PRODUCT,
        "longest": codes.longest,
        "outlier_length": projection.outlier_length,
        "unseen_weight": projection.unseen_weight,
        "scale": built.frame.scale,
        "fingerprint": fingerprint_of(kept.rows) if isinstance(kept, MappedVectors) else None,
        "file": asdict(kept.file) if isinstance(kept, MappedVectors) else None,
        "rows_in_file": len(kept.rows) if isinstance(kept, MappedVectors) else None,
    }
    return container.pieces(header, _arrays(built))


def _read(
    file: BinaryIO, name: str, mmap: bool = False
) -> tuple[IndexConfig, Built, _Link | None, Unchecked | None]:
    with _naming_damage(name):
        version, header = container.read_header(file, name)
        # No checksum covers the version.
        marks = "scale" in header, "next_id" in header
        require(marks == (version > 2, version > 3), "its header is that of another version")
        for entry in header["arrays"]:
            kind = stored_tags.kind_of(str(entry["name"]))
            allowed = DTYPES if kind == "vectors" else [np.dtype(_DTYPES[kind])]
            known = entry["dtype"] in [dtype.name for dtype in allowed]
            require(known, f"{entry['name']} has an impossible form")
        # The arrays of earlier formats are not aligned, so they are read.
        mmap = mmap and version > 3
        arrays = container.read_arrays(file, header["arrays"], version, mmap)
        if not mmap:
            container.require_checksums(header["arrays"], arrays)
        require(header["rows"] == len(arrays["tails"]) <= MAX_ROWS, "its rows do not add up")
        if version == 1:
            _upgrade_from_version_1(header, arrays)
        if version <= 2:
            header |= {"scale": 1, "file": None}
        if version <= 3:
            _upgrade_from_version_3(header, arrays)
        config = IndexConfig(**header["purpose"])
        config.check()
        built = Built(
            _codes(header, config, arrays),
            CopiedVectors(arrays["vectors"]) if "vectors" in arrays else None,
            _curve(**header["ladder"]),
            int(header["trained_rows"]),
            _centroid_distances(**header["row_remoteness"]),
            arrays.get("sample_queries"),
            Frame(arrays.get("origin"), float(header["scale"])),
            None if header["wear"] is None else Wear(**header["wear"]),
        )
        built = replace(built, tags=stored_tags.read(arrays, config))
        link = None if built.originals else _link(header, arrays.get("file_rows"))
        check = partial(require_sound, config, built, (link.rows, link.file_rows) if link else None)
        if mmap:
            return config, built, link, Unchecked(name, header["arrays"], arrays, check)
        check()
        return config, built, link, None


@contextmanager
def _naming_damage(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
        raise InputError(f"{name} is damaged: {error}. Build the index again.") from None


def _upgrade_from_version_3(header: dict[str, Any], arrays: Arrays) -> None:
    """It had no ids or removal. Its last few added rows were scanned exactly, and still are."""
    checked, rows = header["checked_rows"], header["rows"]
    require(0 < checked <= rows, "it has too few rows")
    if "vectors" in arrays and checked < rows:
        arrays["misfits"] = np.union1d(arrays["misfits"], np.arange(checked, rows, dtype=np.uint32))
    header |= {"next_id": 0, "wear": None, "rows_in_file": rows}


def _upgrade_from_version_1(header: dict[str, Any], arrays: Arrays) -> None:
    """It knew nothing of copies, outliers, foreign queries, list biases or the product geometry."""
    header |= {"longest": math.inf, "outlier_length": math.inf, "checked_rows": header["rows"]}
    header["ladder"]["remoteness"] = header["row_remoteness"] = asdict(CentroidDistances())
    header["plain_dot"] = False
    arrays |= {"spreads": _NO_FLOATS, "misfits": np.empty(0, np.uint32)}
    arrays |= {"handicaps": _NO_FLOATS, **_parts("copies", NO_COPIES)}


def _parts(name: str, whole: Lists | Copies) -> Arrays:
    return {f"{name}.{part}": array for part, array in vars(whole).items()}


def _arrays(built: Built) -> Arrays:
    codes, projection = built.codes, built.codes.projection
    # A bias that was not found by trial follows from the spreads.
    tuned_bias = codes.routing.list_bias if projection.geometry.bias_shares else _NO_FLOATS
    arrays: Arrays = {
        "mean": projection.mean,
        "coded_axes": projection.coded_axes,
        "centroids": codes.routing.centroids,
        "tails": codes.tails[: codes.rows],
        "spreads": codes.routing.spreads,
        "handicaps": tuned_bias,
        "misfits": codes.exact_rows,
        **_parts("copies", codes.equal_rows),
    }
    for name, level in zip(_LEVELS, (*codes.routing.levels, codes.lists), strict=True):
        arrays |= _parts(name, level)
    if built.sample_queries is not None:
        arrays["sample_queries"] = built.sample_queries
    if built.frame.origin is not None:
        arrays["origin"] = built.frame.origin
    if codes.ids.own is not None:
        arrays["ids"] = codes.ids.own[: codes.rows]
    if codes.churn is not None:
        arrays["churn"] = codes.churn
    if isinstance(built.originals, MappedVectors) and len(built.originals.file_rows):
        arrays["file_rows"] = built.originals.file_rows[: codes.rows]
    if isinstance(built.originals, CopiedVectors):
        arrays["vectors"] = built.originals.rows[: codes.rows]
    return arrays | stored_tags.arrays_of(built.tags) if built.tags else arrays


def _codes(header: dict[str, Any], config: IndexConfig, arrays: Arrays) -> Codes:
    *levels, lists = (
        Lists(*(arrays[f"{name}.{part}"] for part in ("blocks", "starts", "sizes")))
        for name in _LEVELS
    )
    projection = Projection(
        dim=config.dim,
        mean=arrays["mean"],
        radius=float(header["radius"]),
        normalises=config.metric == "cosine",
        geometry=BY_PRODUCT if header["plain_dot"] else BY_DISTANCE,
        outlier_length=float(header["outlier_length"]),
        coded_axes=arrays["coded_axes"],
        head_dim=lists.dim,
        unseen_weight=float(header["unseen_weight"]),
    )
    routing = Routing(tuple(levels), arrays["centroids"], arrays["spreads"], arrays["handicaps"])
    return Codes(
        config.dim,
        int(header["rows"]),
        int(header["copies"]),
        projection,
        projection.geometry.biased(routing, projection.radius),
        lists,
        arrays["tails"],
        Copies(*(arrays[f"copies.{part}"] for part in ("firsts", "starts", "ids"))),
        arrays["misfits"],
        float(header["longest"]),
        RowIds(arrays.get("ids"), header["next_id"]),
        churn=arrays.get("churn"),
    )


def _curve(k: int, rungs: list[dict[str, Any]], remoteness: dict[str, Any]) -> EffortCurve:
    read = (CurvePoint(point["effort"], point["recall"], _plan(point["plan"])) for point in rungs)
    return EffortCurve(k, tuple(read), _centroid_distances(**remoteness))


def _plan(stored: dict[str, Any]) -> Plan:
    return Plan(*(stored[_STORED_KEYS.get(field.name, field.name)] for field in fields(Plan)))


def _centroid_distances(usual: float, rare: float) -> CentroidDistances:
    return CentroidDistances(float(usual), float(rare))


def _link(header: dict[str, Any], file_rows: Ids | None) -> _Link | None:
    fingerprint, file = header["fingerprint"], header["file"]
    if fingerprint is None:
        return None
    if file is not None:
        is_file = isinstance(file["path"], str) and np.dtype(file["dtype"]) in DTYPES
        require(is_file, "it names no file")
        file = OriginalsFile(**file)
    return _Link(fingerprint, file, int(header["rows_in_file"]), file_rows)


def _with_originals(built: Built, link: _Link | None, given: Vectors | None) -> Built:
    if link is None:
        return built
    shape = rows, dim = link.rows, built.codes.dim
    if given is None:
        if link.file is None:
            raise InputError(
                "This index left its vectors in their file, and the release that saved it did not "
                "note which. Pass them as Index.load(folder, xb), or search on the codes alone "
                "with without_file=True."
            )
        given = link.file.map(shape, link.fingerprint)
    elif not (
        given.shape == shape
        and fingerprint_of(given) == link.fingerprint
        and (link.file is None or link.file.matches(given))
    ):
        raise InputError(f"xb is not the {rows:,} vectors of {dim} dimensions that were indexed.")
    mapped = MappedVectors.behind(given)
    if link.file_rows is None:
        return replace(built, originals=mapped or CopiedVectors.of(given))
    kept = mapped.numbered(link.file_rows) if mapped else CopiedVectors.of(given[link.file_rows])
    return replace(built, originals=kept)


def _on_codes_alone(built: Built) -> Built:
    """Drops the recalls that were measured with a rerank, so that asking for them is warned of."""
    first, *others = built.curve.points
    kept = takewhile(lambda point: point.plan.rerank_margin == 0, others)
    return replace(built, curve=replace(built.curve, points=(first, *kept)))

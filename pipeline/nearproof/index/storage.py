"""The saved index: one file of a preamble, a JSON header, and the arrays that the header lists.

Every byte is checked. A file with forged checksums still has to pass `require_sound`.
"""

import io
import json
import math
import os
import struct
import threading
import zlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields, replace
from itertools import takewhile
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from nearproof.errors import InputError
from nearproof.index.arrays import DTYPES, Vectors, aligned_zeros
from nearproof.index.built import Built
from nearproof.index.codes import Codes
from nearproof.index.config import IndexConfig
from nearproof.index.copies import NO_COPIES, Copies
from nearproof.index.frame import Frame
from nearproof.index.geometry import BY_DISTANCE, BY_PRODUCT
from nearproof.index.lists import Lists
from nearproof.index.originals import CopiedVectors, MappedVectors
from nearproof.index.plans import CentroidDistances, CurvePoint, EffortCurve, Plan
from nearproof.index.projection import Projection
from nearproof.index.routing import Routing
from nearproof.index.soundness import require, require_sound
from nearproof.index.vector_file import OriginalsFile, fingerprint_of

FILE_NAME = "index.nearproof"
FORMAT_VERSION = 3

_MAGIC = b"nearproof index\n"
_PREAMBLE = struct.Struct("<16sIII")  # magic, format version, the header's length and CRC-32
_MAX_HEADER_BYTES = 1 << 20
_PIECE_BYTES = 32 << 20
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
    **{f"{level}.blocks": np.uint8 for level in _LEVELS},
    **{f"{level}.starts": np.int64 for level in _LEVELS},
    **{f"{level}.sizes": np.uint32 for level in _LEVELS},
}
_STORED_KEYS = {"nprobe": "lists", "probe_radius": "reach", "max_shortlist": "most"}
_STORED_KEYS |= {"rerank_margin": "doubt", "points": "rungs", "centroid_distances": "remoteness"}
"""What a saved index calls the fields of its effort curve."""

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class _Link:
    """To originals that were left in their file."""

    fingerprint: int
    file: OriginalsFile | None


def save(folder: Path, config: IndexConfig, built: Built) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f".{FILE_NAME}.{threading.get_native_id()}"
    try:
        with partial.open("wb") as file:
            for piece in _saved_pieces(config, built):
                file.write(piece)
                # Pages that wait for the disk count against a container's memory.
                if len(piece) == _PIECE_BYTES:
                    os.fsync(file.fileno())
            file.flush()
            os.fsync(file.fileno())
        partial.replace(folder / FILE_NAME)
    finally:
        partial.unlink(missing_ok=True)


def load(folder: Path, vectors: Vectors | None, without_file: bool) -> tuple[IndexConfig, Built]:
    path = folder / FILE_NAME
    if not path.is_file():
        raise InputError(f"{folder} holds no saved index: there is no {FILE_NAME} in it.")
    with path.open("rb") as file:
        config, built, link = _read(file, str(path))
    if link and without_file and vectors is None:
        return config, _on_codes_alone(built)
    return config, _with_originals(built, link, vectors)


def to_bytes(config: IndexConfig, built: Built) -> bytes:
    return b"".join(_saved_pieces(config, built))


def from_bytes(saved: bytes, place: dict[str, Any] | None) -> Built:
    """A pickle of format 2 holds the `place` of its originals beside its saved index."""
    _, built, link = _read(io.BytesIO(saved), "The pickled index")
    if link and place:
        file = OriginalsFile(place["path"], place["offset"], place["strides"], place["dtype"])
        link = replace(link, file=file)
    return _with_originals(built, link, None)


def _saved_pieces(config: IndexConfig, built: Built) -> Iterator[bytes | memoryview]:
    codes, projection, kept = built.codes, built.codes.projection, built.originals
    arrays, keys = _arrays(built), _STORED_KEYS
    header = {
        # Once there are vectors, "auto" has been decided.
        "purpose": asdict(config) | {"originals": bool(config.originals)},
        "ladder": asdict(built.curve, dict_factory=lambda by: {keys.get(n, n): v for n, v in by}),
        "rows": codes.rows,
        "trained_rows": built.trained_rows,
        "checked_rows": min(built.checked_rows, codes.rows),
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
        "arrays": [
            {"name": name, "dtype": array.dtype.name, "shape": array.shape, "crc32": _crc(array)}
            for name, array in arrays.items()
        ],
    }
    text = json.dumps(header).encode()
    yield _PREAMBLE.pack(_MAGIC, FORMAT_VERSION, len(text), zlib.crc32(text)) + text
    for array in arrays.values():
        yield from _pieces(array)


def _read(file: BinaryIO, name: str) -> tuple[IndexConfig, Built, _Link | None]:
    try:
        version, header = _read_header(file, name)
        # No checksum covers the version.
        require(("scale" in header) == (version > 2), "its header is that of another version")
        arrays = _read_arrays(file, header["arrays"])
        if version == 1:
            _upgrade_from_version_1(header, arrays)
        if version <= 2:
            header |= {"scale": 1, "file": None}
        config = IndexConfig(**header["purpose"])
        built = Built(
            _codes(header, config, arrays),
            None,
            _curve(**header["ladder"]),
            int(header["trained_rows"]),
            int(header["checked_rows"]),
            _centroid_distances(**header["row_remoteness"]),
            arrays.get("sample_queries"),
            Frame(arrays.get("origin"), float(header["scale"])),
        )
        require_sound(config, built, arrays.get("vectors"))
        if "vectors" in arrays:
            return config, replace(built, originals=CopiedVectors(arrays["vectors"])), None
        return config, built, _link(header["fingerprint"], header["file"])
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
        raise InputError(f"{name} is damaged: {error}. Build the index again.") from None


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
    if isinstance(built.originals, CopiedVectors):
        arrays["vectors"] = built.originals.rows[: codes.rows]
    return arrays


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
    )


def _curve(k: int, rungs: list[dict[str, Any]], remoteness: dict[str, Any]) -> EffortCurve:
    read = (CurvePoint(point["effort"], point["recall"], _plan(point["plan"])) for point in rungs)
    return EffortCurve(k, tuple(read), _centroid_distances(**remoteness))


def _plan(stored: dict[str, Any]) -> Plan:
    return Plan(*(stored[_STORED_KEYS.get(field.name, field.name)] for field in fields(Plan)))


def _centroid_distances(usual: float, rare: float) -> CentroidDistances:
    return CentroidDistances(float(usual), float(rare))


def _link(fingerprint: int | None, file: dict[str, Any] | None) -> _Link | None:
    if fingerprint is None:
        return None
    if file is None:
        return _Link(fingerprint, None)
    require(isinstance(file["path"], str) and np.dtype(file["dtype"]) in DTYPES, "it names no file")
    return _Link(fingerprint, OriginalsFile(**file))


def _with_originals(built: Built, link: _Link | None, given: Vectors | None) -> Built:
    if link is None:
        return built
    shape = rows, dim = built.codes.rows, built.codes.dim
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
    return replace(built, originals=MappedVectors.behind(given) or CopiedVectors.of(given))


def _on_codes_alone(built: Built) -> Built:
    """Drops the recalls that were measured with a rerank, so that asking for them is warned of."""
    first, *others = built.curve.points
    kept = takewhile(lambda point: point.plan.rerank_margin == 0, others)
    return replace(built, curve=replace(built.curve, points=(first, *kept)))


def _read_header(file: BinaryIO, name: str) -> tuple[int, dict[str, Any]]:
    preamble = file.read(_PREAMBLE.size)
    require(len(preamble) == _PREAMBLE.size, "it is cut short")
    magic, version, length, crc = _PREAMBLE.unpack(preamble)
    require(magic == _MAGIC, "it does not start as an index does")
    if not 1 <= version <= FORMAT_VERSION:
        raise InputError(
            f"{name} has format version {version}, and this nearproof reads 1 to {FORMAT_VERSION}. "
            "It is damaged, or was saved by a later release."
        )
    text = file.read(min(length, _MAX_HEADER_BYTES))
    require(len(text) == length and zlib.crc32(text) == crc, "its header fails its checksum")
    return version, dict(json.loads(text, parse_int=_bounded_int))


def _bounded_int(digits: str) -> int:
    """Python's whole numbers have no limit, and the floats that they are mixed with have one."""
    require(len(digits) < 100, "its header holds an impossible number")
    return int(digits)


def _read_arrays(file: BinaryIO, listed: list[dict[str, Any]]) -> Arrays:
    for entry in listed:
        allowed = DTYPES if entry["name"] == "vectors" else [np.dtype(_DTYPES[entry["name"]])]
        known = entry["dtype"] in [dtype.name for dtype in allowed]
        shaped = len(entry["shape"]) <= 2 and min(entry["shape"]) >= 0
        require(known and shaped, f"{entry['name']} has an impossible form")
    size = sum(math.prod(entry["shape"]) * np.dtype(entry["dtype"]).itemsize for entry in listed)
    start = file.tell()
    left = file.seek(0, os.SEEK_END) - start
    file.seek(start)
    require(size == left, f"it has {left:,} bytes of arrays, and its header lists {size:,}")
    arrays = {}
    for entry in listed:
        array = arrays[entry["name"]] = aligned_zeros(tuple(entry["shape"]), entry["dtype"])
        for piece in _pieces(array):
            file.readinto(piece)  # type: ignore[attr-defined]
        require(_crc(array) == entry["crc32"], f"{entry['name']} fails its checksum")
    return arrays


def _pieces(array: NDArray[Any]) -> Iterator[memoryview]:
    flat = array.reshape(-1).view(np.uint8).data
    return (flat[start : start + _PIECE_BYTES] for start in range(0, len(flat), _PIECE_BYTES))


def _crc(array: NDArray[Any]) -> int:
    return zlib.crc32(array.reshape(-1).view(np.uint8).data)

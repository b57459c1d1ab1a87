"""The saved index: one file of a preamble, a JSON header, and the arrays that the header lists.

Every byte is under a checksum. Past that, `_require_sound` checks all that the engine relies on,
so that not even a file with forged checksums can make it read outside its arrays.
"""

import json
import math
import os
import struct
import threading
import zlib
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from nearproof.errors import InputError
from nearproof.index._native import MAX_DIM
from nearproof.index.arrays import DTYPES, Vectors, aligned_zeros, round_up
from nearproof.index.building import Built
from nearproof.index.codes import Codes
from nearproof.index.layout import MAX_HEAD_DIM, TAIL_FOOTER_BYTES, Purpose
from nearproof.index.lists import BLOCK_ROWS, Lists, entry_bytes
from nearproof.index.originals import CopiedVectors, MappedVectors, Originals, spot_checks
from nearproof.index.plans import STORED_KEYS, Ladder, Plan, Rung
from nearproof.index.projection import LARGEST_NORM, Projection, coded_axes_shape
from nearproof.index.routing import Routing

FILE_NAME = "index.nearproof"
FORMAT_VERSION = 1

_MAGIC = b"nearproof index\n"
_PREAMBLE = struct.Struct("<16sIII")  # magic, format version, the header's length and CRC-32
_MAX_HEADER_BYTES = 1 << 20
_PIECE_BYTES = 32 << 20
_LEVELS = ("groups", "centroids", "lists")
_DTYPES = {
    "mean": np.float32,
    "coded_axes": np.uint8,
    "centroids": np.float32,
    "tails": np.uint8,
    **{f"{level}.blocks": np.uint8 for level in _LEVELS},
    **{f"{level}.starts": np.int64 for level in _LEVELS},
    **{f"{level}.sizes": np.uint32 for level in _LEVELS},
}

Arrays = dict[str, NDArray[Any]]


def save(folder: Path, purpose: Purpose, built: Built) -> None:
    codes, projection, kept = built.codes, built.codes.projection, built.originals
    arrays, keys = _arrays(built), {name: key for key, name in STORED_KEYS.items()}
    header = {
        # Once there are vectors, "auto" has been decided.
        "purpose": asdict(purpose) | {"originals": bool(purpose.originals)},
        "ladder": asdict(built.ladder, dict_factory=lambda by: {keys.get(n, n): v for n, v in by}),
        "rows": codes.rows,
        "trained_rows": built.trained_rows,
        "copies": codes.assignments,
        "radius": projection.radius,
        "unseen_weight": projection.unseen_weight,
        "fingerprint": _fingerprint(kept.rows) if isinstance(kept, MappedVectors) else None,
        "arrays": [
            {"name": name, "dtype": array.dtype.name, "shape": array.shape, "crc32": _crc(array)}
            for name, array in arrays.items()
        ],
    }
    text = json.dumps(header).encode()
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f".{FILE_NAME}.{threading.get_native_id()}"
    try:
        with partial.open("wb") as file:
            file.write(_PREAMBLE.pack(_MAGIC, FORMAT_VERSION, len(text), zlib.crc32(text)) + text)
            for piece in (piece for array in arrays.values() for piece in _pieces(array)):
                file.write(piece)
                # Pages that wait for the disk count against a container's memory.
                if len(piece) == _PIECE_BYTES:
                    os.fsync(file.fileno())
            file.flush()
            os.fsync(file.fileno())
        partial.replace(folder / FILE_NAME)
    finally:
        partial.unlink(missing_ok=True)


def load(folder: Path, vectors: Vectors | None) -> tuple[Purpose, Built]:
    path = folder / FILE_NAME
    if not path.is_file():
        raise InputError(f"{folder} holds no saved index: there is no {FILE_NAME} in it.")
    try:
        with path.open("rb") as file:
            header = _read_header(file, path)
            arrays = _read_arrays(file, header["arrays"])
        purpose = Purpose(**header["purpose"])
        codes = _codes(header, purpose, arrays)
        rungs = header["ladder"]["rungs"]
        ladder = Ladder(
            header["ladder"]["k"],
            tuple(Rung(**rung | {"plan": Plan(**rung["plan"])}) for rung in rungs),
        )
        _require_sound(purpose, codes, ladder, arrays.get("vectors"))
        originals = _originals(header["fingerprint"], codes, arrays.get("vectors"), vectors)
        return purpose, Built(codes, originals, ladder, int(header["trained_rows"]))
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}. Build the index again.") from None


def _arrays(built: Built) -> Arrays:
    codes, projection = built.codes, built.codes.projection
    arrays: Arrays = {
        "mean": projection.mean,
        "coded_axes": projection.coded_axes,
        "centroids": codes.routing.centroids,
        "tails": codes.tails[: codes.rows],
    }
    for name, level in zip(_LEVELS, (*codes.routing.levels, codes.lists), strict=True):
        arrays |= {f"{name}.{part}": array for part, array in vars(level).items()}
    if isinstance(built.originals, CopiedVectors):
        arrays["vectors"] = built.originals.rows[: codes.rows]
    return arrays


def _codes(header: dict[str, Any], purpose: Purpose, arrays: Arrays) -> Codes:
    *routing, lists = (
        Lists(*(arrays[f"{name}.{part}"] for part in ("blocks", "starts", "sizes")))
        for name in _LEVELS
    )
    radius, weight = float(header["radius"]), float(header["unseen_weight"])
    return Codes(
        purpose.dim,
        int(header["rows"]),
        int(header["copies"]),
        Projection(purpose.dim, arrays["mean"], radius, arrays["coded_axes"], lists.dim, weight),
        Routing(tuple(routing), arrays["centroids"]),
        lists,
        arrays["tails"],
    )


def _originals(
    fingerprint: int | None, codes: Codes, saved: Vectors | None, given: Vectors | None
) -> Originals | None:
    if saved is not None:
        return CopiedVectors(saved)
    if fingerprint is None or given is None:
        return None
    if given.shape != (codes.rows, codes.dim) or _fingerprint(given) != fingerprint:
        raise InputError(
            f"xb is not the {codes.rows:,} vectors of {codes.dim} dimensions that were indexed."
        )
    return MappedVectors.behind(given) or CopiedVectors.of(given)


def _read_header(file: BinaryIO, path: Path) -> dict[str, Any]:
    preamble = file.read(_PREAMBLE.size)
    _require(len(preamble) == _PREAMBLE.size, "it is cut short")
    magic, version, length, crc = _PREAMBLE.unpack(preamble)
    _require(magic == _MAGIC, "it does not start as an index does")
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this nearproof reads {FORMAT_VERSION}. "
            "It is damaged, or was saved by a later release."
        )
    text = file.read(min(length, _MAX_HEADER_BYTES))
    _require(len(text) == length and zlib.crc32(text) == crc, "its header fails its checksum")
    return dict(json.loads(text, parse_int=_bounded_int))


def _bounded_int(digits: str) -> int:
    """Python's whole numbers have no limit, and the floats that they are mixed with have one."""
    _require(len(digits) < 100, "its header holds an impossible number")
    return int(digits)


def _read_arrays(file: BinaryIO, listed: list[dict[str, Any]]) -> Arrays:
    for entry in listed:
        allowed = DTYPES if entry["name"] == "vectors" else [np.dtype(_DTYPES[entry["name"]])]
        known = entry["dtype"] in [dtype.name for dtype in allowed]
        shaped = len(entry["shape"]) <= 2 and min(entry["shape"]) >= 0
        _require(known and shaped, f"{entry['name']} has an impossible form")
    size = sum(math.prod(entry["shape"]) * np.dtype(entry["dtype"]).itemsize for entry in listed)
    left = os.fstat(file.fileno()).st_size - file.tell()
    _require(size == left, f"it has {left:,} bytes of arrays, and its header lists {size:,}")
    arrays = {}
    for entry in listed:
        array = arrays[entry["name"]] = aligned_zeros(tuple(entry["shape"]), entry["dtype"])
        for piece in _pieces(array):
            file.readinto(piece)  # type: ignore[attr-defined]
        _require(_crc(array) == entry["crc32"], f"{entry['name']} fails its checksum")
    return arrays


def _require_sound(purpose: Purpose, codes: Codes, ladder: Ladder, vectors: Vectors | None) -> None:
    purpose.check()
    projection, head = codes.projection, codes.lists.dim
    padded = round_up(purpose.dim + (purpose.metric == "ip"), 8)
    _, tail_bytes = codes.tails.shape
    axes = head + max(2 * (tail_bytes - TAIL_FOOTER_BYTES), 0)
    _require(
        0 < head <= MAX_HEAD_DIM
        and head % 16 == tail_bytes % 16 == 0
        and axes <= MAX_DIM + 64
        and codes.assignments in (1, 2)
        and len(codes.tails) == codes.rows > 0
        and projection.mean.shape == (padded,)
        and codes.lists.sizes.sum() == codes.rows * codes.assignments
        and 0 <= projection.radius <= 2 * LARGEST_NORM
        and (projection.radius > 0) == (purpose.metric == "ip")
        and projection.coded_axes.shape == coded_axes_shape(axes, padded)
        and codes.routing.centroids.shape == (len(codes.lists.sizes), head)
        and (vectors is None or vectors.shape == (codes.rows, codes.dim)),
        "its arrays do not fit together",
    )
    levels = (*codes.routing.levels, codes.lists)
    counts = [1, *(len(level.sizes) for level in levels[1:]), codes.rows]
    for level, count, id_count in zip(levels, counts, counts[1:], strict=False):
        _require(
            level.blocks.shape[1:] == (BLOCK_ROWS * entry_bytes(head),)
            and level.starts.shape == level.sizes.shape == (count,)
            and level.starts[0] == level.starts.min() == 0
            and level.starts.max() <= len(level.blocks)
            and (level.sizes <= level.room).all()
            and _ids_are_below(level, id_count),
            "its lists point outside the index",
        )
    _require(ladder.is_sound(has_tails=tail_bytes > 0), "its search settings are impossible")


def _ids_are_below(lists: Lists, limit: int) -> bool:
    """Free slots do not count: an `add` that failed may have left its ids in them."""
    if lists.ids.max() < limit:
        return True
    blocks, places = np.nonzero(lists.ids >= limit)
    owners = np.searchsorted(lists.starts, blocks, "right") - 1
    return bool(
        (BLOCK_ROWS * (blocks - lists.starts[owners]) + places >= lists.sizes[owners]).all()
    )


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


def _pieces(array: NDArray[Any]) -> Iterator[memoryview]:
    flat = array.reshape(-1).view(np.uint8).data
    return (flat[start : start + _PIECE_BYTES] for start in range(0, len(flat), _PIECE_BYTES))


def _crc(array: NDArray[Any]) -> int:
    return zlib.crc32(array.reshape(-1).view(np.uint8).data)


def _fingerprint(vectors: Vectors) -> int:
    return _crc(vectors[spot_checks(len(vectors))].astype(np.float32, order="C"))

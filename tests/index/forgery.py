"""Alters a saved index and forges its checksums, so that only the loader's other checks remain."""

import json
import math
import struct
import zlib

import numpy as np

from nearproof import Index
from nearproof.errors import InputError

PREAMBLE = struct.Struct("<16sIII")
ODD_VALUES = [0, 1, -1, 2, 17, 2**31 - 1, 2**32, 2**63, 10**400, 0.5, 1e-320, 1e300]
ODD_VALUES += [math.nan, math.inf, None, True, "ip", "float16", [], {}]
ODD_WORDS = [0, 1, 17, 1000, 0x7F7FFFFF, 0x7F800000, 0x7FC00000, 0xFF7FFFFF, 0xFF800000, 2**32 - 1]


def parts_of(data):
    """The header, and the bytes of each array that it lists."""
    end = PREAMBLE.size + PREAMBLE.unpack_from(data)[2]
    header, arrays = json.loads(data[PREAMBLE.size : end]), []
    for entry in header["arrays"]:
        start = end + -end % 64
        end = start + math.prod(entry["shape"]) * np.dtype(entry["dtype"]).itemsize
        arrays.append(np.frombuffer(bytearray(data[start:end]), np.uint8))
    return header, arrays


def places_in(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from places_in(node[key])


def forged(data, rng):
    def any_of(choices):
        return choices[rng.integers(len(choices))]

    header, arrays = parts_of(data)
    in_header = rng.random() < 0.5
    if not in_header:
        words = any_of([array for array in arrays if len(array)]).view(np.uint32)
        # Ids have a check of their own, which would refuse nearly every file with many changes.
        floats = np.flatnonzero(words > 1 << 20)
        among = floats if len(floats) and rng.random() < 0.5 else len(words)
        words[rng.choice(among, any_of([1, 3, 100, 10_000]))] = any_of(ODD_WORDS)
    for entry, array in zip(header["arrays"], arrays, strict=True):
        entry["crc32"] = zlib.crc32(array)
    if in_header:
        part = any_of([header, header["purpose"], header["ladder"]["rungs"][-1], None])
        node, key = any_of(list(places_in(part)) if part else [(header, key) for key in header])
        node[key] = any_of(ODD_VALUES)
    text = json.dumps(header).encode()
    preamble = PREAMBLE.pack(*PREAMBLE.unpack_from(data)[:2], len(text), zlib.crc32(text))
    whole = preamble + text
    for array in arrays:
        whole += bytes(-len(whole) % 64) + array.tobytes()
    return whole


def fuzz(path, rounds):
    """Loads, searches and changes forgeries of the index at `path`. Returns how many loaded."""
    data, rng, loaded = path.read_bytes(), np.random.default_rng(0), 0
    for number in range(rounds):
        path.unlink()  # the last one may still be mapped
        path.write_bytes(forged(data, rng))
        try:
            index = Index.load(path.parent, threads=2, mmap=number % 2 == 1)
            ids = index.ids
        except InputError:
            continue
        loaded += 1
        vectors = rng.normal(0, 50, (33, index.dim))
        for k, effort in [(1, 1), (20, None), (3, math.inf)]:
            try:
                index.search(vectors, k, effort)
            except ValueError:
                break
        try:
            index.remove(ids[::40])
            index.add(vectors)
            index.search(vectors, 5)
        except ValueError:
            pass
    return loaded

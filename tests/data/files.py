"""A small dataset, and a writer for each format."""

import struct

import h5py
import numpy as np
from scipy.spatial.distance import cdist

from nearproof.data import load_dataset

RNG = np.random.default_rng(0)
BASE, QUERIES = (np.float32(RNG.integers(0, 128, (rows, 12))) for rows in (2000, 40))
TABLE = cdist(QUERIES, BASE)
TRUTH, DISTANCES = np.argsort(TABLE, axis=1, kind="stable")[:, :10], np.sort(TABLE, axis=1)[:, :10]
ANN = {"train": BASE, "test": QUERIES, "neighbors": TRUTH, "distances": DISTANCES}


def raw(name, body):
    with open(name, "wb") as file:  # noqa: PTH123
        file.write(body)
    return name


def vecs(name, rows):
    return raw(name, b"".join(struct.pack("<i", len(row)) + row.tobytes() for row in rows))


def big_ann(name, *arrays):
    return raw(name, struct.pack("<II", *arrays[0].shape) + b"".join(a.tobytes() for a in arrays))


def spmat(name, lists, columns, value=1):
    """`lists` are each row's columns, as they come."""
    ends = np.cumsum([0, *map(len, lists)])
    flat = np.array([column for own in lists for column in own], "<i4")
    parts = np.array([len(lists), columns, len(flat)]), ends, flat, np.full(len(flat), value, "<f4")
    return raw(name, b"".join(part.tobytes() for part in parts))


def gold(name, table, width):
    """big-ann's truth for a table of squared distances, in which infinity is no neighbour."""
    ids, distances = np.argsort(table, kind="stable")[:, :width], np.sort(table)[:, :width]
    return big_ann(name, np.int32(np.where(np.isinf(distances), -1, ids)), np.float32(distances))


def hits(table, k):
    """For each row of a table of distances, the columns that are as near as its k-th."""
    is_hit = (table <= np.sort(table)[:, k - 1 : k]) & np.isfinite(table)
    return [set(np.flatnonzero(row)) for row in is_hit]


def counted(truth, k, metric="l2"):
    return [set(row) - {-1} for row in truth.counted(k, metric)]


def npy(name, rows):
    np.save(name, rows)
    return name


def hdf5(name, arrays, attributes=(), **storage):
    with h5py.File(name, "w", userblock_size=512) as file:
        file.attrs.update(attributes)
        for key, rows in arrays.items():
            file.create_dataset(key, data=rows, **storage)
    return name


def load(dataset="base.npy", queries="queries.npy", truth=None, metric="l2", k=5, **options):
    return load_dataset(dataset, queries, truth, metric=metric, k=k, **options)


def mapped(base):
    """As a stage opens it."""
    strides = (base.stride_bytes, np.dtype(base.dtype).itemsize)
    buffer = np.memmap(base.path, np.uint8, "r")
    return np.ndarray((base.rows, base.dim), base.dtype, buffer, base.offset_bytes, strides)


IN_PLACE = {
    "fvecs": lambda: vecs("b.fvecs", BASE),
    "bvecs": lambda: vecs("b.bvecs", np.uint8(BASE)),
    "fbin": lambda: big_ann("b.fbin", BASE),
    "u8bin": lambda: big_ann("b.u8bin", np.uint8(BASE)),
    "i8bin": lambda: big_ann("b.I8BIN", np.int8(BASE)),
    "npy": lambda: npy("b: v2.npy", np.float16(BASE)),
    "sisap": lambda: hdf5("b.h5", {"emb": np.float16(BASE)}),
    "only matrix": lambda: hdf5("b.data", {"my/vectors": BASE}),
}

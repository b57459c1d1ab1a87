"""Seeded damage to each kind of vector file: it is read or refused, and nothing else happens."""

import multiprocessing
import os
import struct
from contextlib import suppress

import h5py
import numpy as np
import pytest

from nearproof.data import formats, load_dataset
from nearproof.errors import InputError

ROWS = np.random.default_rng(0).integers(0, 99, (12, 4)).astype(np.float32)
TRUTH = np.argsort(((ROWS[:3, None] - ROWS) ** 2).sum(axis=2), axis=1).astype(np.int32)
CASES = int(os.environ.get("FUZZ_CASES", "30"))
AWKWARD = [struct.pack("<q", value) for value in (0, 1, -1, 2**31 - 1, 2**31, 2**40, 2**63 - 1)]


def write(path, rows):
    if path.suffix.endswith("vecs"):
        path.write_bytes(b"".join(struct.pack("<i", len(row)) + row.tobytes() for row in rows))
    elif path.suffix.endswith("bin"):
        path.write_bytes(struct.pack("<II", *rows.shape) + rows.tobytes())
    elif path.suffix == ".npy":
        np.save(path, rows)
    else:
        with h5py.File(path, "w") as file:
            file.attrs["distance"] = "euclidean"
            file.create_dataset("emb", data=rows, compression="gzip" if "gz" in path.name else None)


def damage(whole, random):
    """Most of an HDF5 file is padding, so the damage goes beside a byte that is in use."""
    data = bytearray(whole)
    for place in random.choice(np.flatnonzero(np.frombuffer(whole, np.uint8)), 2):
        size, kind = random.choice([1, 4, 8]), random.integers(8)
        if kind == 0:
            del data[place : place + random.choice([size, len(data)])]
        else:
            new = random.bytes(8) if kind < 4 else AWKWARD[random.integers(len(AWKWARD))]
            data[place : place + size] = new[:size]
    return data


def fuzz(folder, role, name):
    formats._HEADER_TIMEOUT_S = 3
    np.save(folder / "base.npy", ROWS)
    np.save(folder / "queries.npy", ROWS[:3])
    kept = {"dataset": ROWS, "queries": ROWS[:3], "truth": TRUTH}[role]
    write(folder / name, kept.astype(np.uint8) if name.endswith(("bvecs", "u8bin")) else kept)
    paths = {"dataset": str(folder / "base.npy"), "queries": str(folder / "queries.npy")}
    load_dataset(**{**paths, role: str(folder / name)}, metric="l2", k=2)
    for case in range(CASES):
        path = folder / f"{case}-{name}"
        path.write_bytes(damage((folder / name).read_bytes(), np.random.default_rng(case)))
        print(path.name, flush=True)
        with suppress(InputError):
            load_dataset(**{**paths, role: str(path)}, metric="l2", k=2)


@pytest.mark.parametrize(
    ("role", "name"),
    [
        *(("dataset", f"x.{kind}") for kind in ("fvecs", "bvecs", "fbin", "u8bin", "npy", "h5")),
        *(("queries", f"x.{kind}") for kind in ("fvecs", "gz.h5")),
        *(("truth", f"x.{kind}") for kind in ("ivecs", "ibin", "npy", "h5")),
        ("dataset", "x.gz.h5"),
    ],
)
def test_a_damaged_file_neither_crashes_nor_hangs_its_reader(tmp_path, role, name):
    child = multiprocessing.get_context("fork").Process(target=fuzz, args=(tmp_path, role, name))
    child.start()
    child.join(60 + CASES)
    child.kill()
    child.join()
    assert child.exitcode == 0

"""Vectors are read from every format, or refused with the cause."""

import os
import shutil
import struct
from contextlib import suppress
from dataclasses import astuple
from types import SimpleNamespace

import faiss
import h5py
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from nearproof.data import vectors
from nearproof.data.prepare import as_sisap_file
from nearproof.errors import InputError, MachineError
from nearproof.progress import silent
from tests.data.files import (
    ANN,
    BASE,
    IN_PLACE,
    QUERIES,
    TRUTH,
    big_ann,
    hdf5,
    load,
    mapped,
    npy,
    raw,
    vecs,
)

pytestmark = pytest.mark.usefixtures("saved_vectors")

COPIED = {
    "ivecs": lambda: vecs("b.ivecs", np.int32(BASE)),
    "float64": lambda: npy("b.npy", np.float64(BASE)),
    "column-major": lambda: npy("b.npy", np.asfortranarray(BASE)),
    "big-endian": lambda: npy("b.npy", BASE.astype(">f2")),
    "compressed": lambda: hdf5("b.h5", {"emb": BASE}, compression="gzip"),
    "by key": lambda: hdf5("b.h5", {"emb": QUERIES, "a/b": BASE}) + ":/a/b",
}


@pytest.mark.parametrize("form", IN_PLACE | COPIED)
def test_every_format_gives_the_same_rows_and_is_copied_only_if_it_must_be(form, cache):
    dataset = load((IN_PLACE | COPIED)[form]())
    np.testing.assert_array_equal(mapped(dataset.base), BASE)
    np.testing.assert_array_equal(dataset.truth.ids[:, :10], TRUTH)
    assert dataset.base.path.is_relative_to(cache) == (form in COPIED)


@pytest.mark.parametrize("form", IN_PLACE)
def test_a_damaged_file_is_read_or_refused_but_never_crashes(form, tmp_path):
    path = tmp_path / IN_PLACE[form]()
    whole = path.read_bytes()
    for length in (0, 3, 9, 200, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=path.name):
            load(str(path))
    rng = np.random.default_rng(3)
    for place in rng.integers(0, 24, 8) + (512 if whole[513:516] == b"HDF" else 0):
        path.write_bytes(whole[:place] + rng.bytes(1) + whole[place + 1 :])
        with suppress(InputError):
            load(str(path))


@pytest.mark.parametrize(
    "arrays",
    [ANN, {"train": BASE, "otest/queries": QUERIES, "otest/knns": TRUTH + 1}],
    ids=["ann-benchmarks", "sisap-2025"],
)
def test_a_file_that_holds_the_answers_is_never_the_one_to_mount(arrays):
    dataset = load(hdf5("all.hdf5", arrays), None)
    np.testing.assert_array_equal(dataset.truth.ids, TRUTH)
    with h5py.File(dataset.base.path) as file:
        assert list(file) == ["emb"]
        np.testing.assert_array_equal(file["emb"], BASE)


def test_a_copy_that_cannot_fit_is_refused_at_once(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=BASE.nbytes - 1))
    with pytest.raises(MachineError, match="plain copy"):
        load(hdf5("all.hdf5", ANN), None)


def test_a_killed_runs_half_written_copy_is_removed_and_a_live_ones_is_not(cache):
    (cache / "vectors").mkdir(parents=True)
    dead, live = (cache / "vectors" / f".{name}.nearproof-draft" for name in "ab")
    dead.touch()
    live.touch()
    os.utime(dead, (0, 0))
    load(hdf5("all.hdf5", ANN), None)
    assert (dead.exists(), live.exists()) == (False, True)


@pytest.mark.parametrize("chunks", [(7, 12), (300, 1), (2000, 5)])
def test_chunks_and_blocks_of_any_size_give_the_same_rows_and_hash(chunks, monkeypatch):
    expected = load().hashes
    monkeypatch.setattr(vectors, "BLOCK_BYTES", 2000)
    assert load(hdf5("b.h5", {"emb": BASE}, chunks=chunks)).hashes == expected


def test_a_texmex_folder_hashes_like_the_same_data_in_hdf5(tmp_path, monkeypatch):
    (tmp_path / "mine").mkdir()
    vecs("mine/x_base.fvecs", BASE)
    vecs("mine/x_query.fvecs", QUERIES)
    vecs("mine/x_groundtruth.ivecs", np.int32(TRUTH))
    dataset = load("mine/", None)
    assert (dataset.label, dataset.size) == ("mine", "2K")
    np.testing.assert_array_equal(dataset.truth.ids, TRUTH)
    assert dataset.hashes == load(hdf5("all.hdf5", ANN), None).hashes
    monkeypatch.chdir("/")
    assert load(*astuple(dataset.source)).hashes == dataset.hashes


def test_a_rerun_does_no_long_job_until_the_file_changes(cache):
    jobs = []
    first = load(hdf5("b.h5", {"emb": BASE}, chunks=True))
    assert load("b.h5", progress=lambda *job: jobs.append(job)).hashes == first.hashes
    assert not jobs
    changed = load(hdf5("b.h5", {"emb": BASE[::-1]}, chunks=True))
    np.testing.assert_array_equal(mapped(changed.base), BASE[::-1])
    assert changed.hashes["base"] != first.hashes["base"]
    assert list((cache / "vectors").iterdir()) == [changed.base.path]


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_diskanns_bin_files_are_read_by_their_values_with_a_note(dtype):
    base, queries = (rows.astype(dtype) - 64 for rows in (BASE, QUERIES))
    dataset = load(big_ann("base.bin", base), big_ann("query.bin", queries))
    np.testing.assert_array_equal(mapped(dataset.base), base)
    np.testing.assert_array_equal(dataset.queries, queries)
    assert [f"was read as {dtype}" in note for note in dataset.notes] == [True, True]


def test_bytes_are_read_only_as_the_type_that_is_named():
    rows = np.uint8(2 * BASE)
    with pytest.raises(InputError, match=r"base\.bin:uint8 or base\.bin:int8"):
        load(big_ann("base.bin", rows))
    unsigned, signed = load("base.bin:uint8"), load("base.bin:int8")
    for dataset, expected in ((unsigned, rows), (signed, rows.view(np.int8))):
        nearest = np.argsort(cdist(QUERIES, expected), axis=1, kind="stable")[:, :25]
        np.testing.assert_array_equal(dataset.truth.ids, nearest)
        assert (load(*astuple(dataset.source)).hashes, dataset.notes) == (dataset.hashes, ())
        with h5py.File(as_sisap_file(dataset.base, silent)) as file:
            np.testing.assert_array_equal(file["emb"], expected)


def test_bfloat16_is_offered_and_read():
    rows = (BASE - 64) * 2**20  # 7 bits each, and beyond float16
    with pytest.raises(InputError, match=r"base\.bin:float16 or base\.bin:bfloat16"):
        load(big_ann("base.bin", rows.view(np.uint16)[:, 1::2]))
    stored = h5py.h5t.IEEE_F32LE.copy()
    stored.set_fields(15, 7, 8, 0, 7)
    stored.set_precision(16)
    stored.set_size(2)
    with h5py.File("base.h5", "w") as file:
        h5py.h5d.create(file.id, b"emb", stored, h5py.h5s.create_simple(rows.shape))
        file["emb"][:] = rows
    bits = np.ascontiguousarray(rows.view(np.uint16)[:, 1::2])
    with pytest.raises(InputError, match=r"raw\.npy:bfloat16"):
        load(npy("raw.npy", bits.view("V2")))
    with pytest.raises(InputError, match="not the bits of bfloat16"):
        load(f"{npy('half.npy', np.float16(BASE))}:bfloat16")
    npy("bits.npy", np.asfortranarray(bits.view(np.int16)))
    for name in ("base.bin:bfloat16", "base.h5", "raw.npy:bfloat16", "bits.npy:bfloat16"):
        dataset = load(name, npy("far.npy", (QUERIES - 64) * 2**20))
        np.testing.assert_array_equal(mapped(dataset.base), rows)
        np.testing.assert_array_equal(dataset.truth.ids[:, :10], TRUTH)
        assert load(*astuple(dataset.source)).hashes == dataset.hashes


@pytest.mark.parametrize("announced", [2000, 10**9])
def test_a_cropped_file_is_read_whether_or_not_its_header_was_mended(announced):
    name = raw("base.1B.fbin.crop_nb_2000", struct.pack("<II", announced, 12) + BASE.tobytes())
    dataset = load(name)
    np.testing.assert_array_equal(mapped(dataset.base), BASE)
    assert (dataset.label, dataset.notes) == ("base.1B", ())


def spoilt(value, dtype):
    rows = BASE.astype(dtype)
    rows[1234, 5] = value
    return npy("b.npy", rows)


def cut(name):
    os.truncate(name, BASE.nbytes // 2)
    return name


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda: spoilt(np.nan, "f4"), r"b\.npy: row 1,234, column 5 .* is nan"),
        (lambda: spoilt(-np.inf, "f2"), "row 1,234, column 5 .* is -inf"),
        (lambda: spoilt(1e300, "f8"), r"b\.npy: row 1,234, column 5 .* is 1e\+300"),
        (lambda: npy("b.npy", BASE[:, :7]), "have 12 dimensions, and the vectors .* have 7"),
        (lambda: npy("b.npy", BASE[:0]), r"shape \(0, 12\)"),
        (lambda: npy("b.npy", BASE[0]), r"shape \(12,\)"),
        (lambda: npy("b.npy", BASE[:3]), "3 vectors, and k is 5"),
        (lambda: npy("b.npy", BASE.astype(str)), "expected real numbers"),
        (lambda: npy("b.npy", BASE.astype(object)), "not a numeric"),
        (lambda: vecs("b.fvecs", [*BASE[:9], BASE[9, :5], BASE[9, :6]]), "row 9 claims 5 values"),
        (lambda: hdf5("b.h5", {"x": BASE, "y": BASE}), "It holds: x, y. Choose one with PATH:KEY"),
        (lambda: cut(hdf5("b.h5", {"emb": BASE})), "cannot be read as HDF5: .*truncated file"),
        (lambda: raw("b.csv", b"1,2"), r"ends in none of \.npy"),
        (lambda: big_ann("gt.bin", np.int32(BASE), BASE), "the size of ground truth"),
        (lambda: cut(big_ann("b.bin", BASE)), "truncated or not a big-ann or DiskANN file"),
        (lambda: big_ann("b.bin", BASE) + ":uint8", "takes 24,008 bytes, and it has 96,008"),
        (lambda: big_ann("b.bin", BASE) + ":float", "is its type: float32"),
        (lambda: "laion-7M", "nor one of the datasets .*laion-10M"),
        (lambda: ".", "not a TEXMEX folder"),
    ],
)
def test_bad_vectors_are_refused_with_their_cause(write, cause):
    with pytest.raises(InputError, match=cause):
        load(write())


def test_dimension_and_k_have_stated_limits():
    wide = npy("wide.npy", np.zeros((5, 16_385), np.uint8))
    with pytest.raises(InputError, match="16,384 dimensions"):
        load(wide, wide)
    with pytest.raises(InputError, match="1 to 1,000"):
        load(k=1001)


@pytest.mark.parametrize(
    ("name", "metric", "k", "dtype", "holds"),
    [
        ("sift-demo", "l2", 1, "float32", lambda rows: (rows == rows.astype(np.uint8)).all()),
        ("laion-demo", "ip", 30, "float16", lambda rows: abs((rows**2).sum(1) - 1).max() < 0.01),
    ],
)
def test_a_demo_is_labelled_and_its_recall_varies_with_effort(name, metric, k, dtype, holds):
    demo = load(name, None, metric=metric, k=k)
    rows = np.float32(mapped(demo.base))
    assert (demo.is_demo, demo.base.dtype) == (True, dtype)
    assert holds(rows)
    index = faiss.index_factory(demo.base.dim, "IVF64,Flat")
    index.train(rows[:2500])
    index.add(rows)
    recalls = []
    for index.nprobe in (1, 64):
        found = index.search(demo.queries[:50], k)[1]
        recalls.append((found[:, :, None] == demo.truth.ids[:50, None, :k]).any(axis=2).mean())
    assert recalls[0] < 0.7 and recalls[1] > 0.99

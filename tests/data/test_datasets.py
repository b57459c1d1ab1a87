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

from nearproof.data import load_dataset, vectors
from nearproof.data.prepare import as_sisap_file
from nearproof.errors import InputError, MachineError
from nearproof.progress import silent

RNG = np.random.default_rng(0)
BASE, QUERIES = (np.float32(RNG.integers(0, 128, (rows, 12))) for rows in (2000, 40))
TABLE = cdist(QUERIES, BASE)
TRUTH, DISTANCES = np.argsort(TABLE, axis=1, kind="stable")[:, :10], np.sort(TABLE, axis=1)[:, :10]
ANN = {"train": BASE, "test": QUERIES, "neighbors": TRUTH, "distances": DISTANCES}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("base.npy", BASE)
    np.save("queries.npy", QUERIES)
    return tmp_path


def raw(name, body):
    with open(name, "wb") as file:  # noqa: PTH123
        file.write(body)
    return name


def vecs(name, rows):
    return raw(name, b"".join(struct.pack("<i", len(row)) + row.tobytes() for row in rows))


def big_ann(name, *arrays):
    return raw(name, struct.pack("<II", *arrays[0].shape) + b"".join(a.tobytes() for a in arrays))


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
def test_a_damaged_file_is_read_or_refused_but_never_crashes(form, folder):
    path = folder / IN_PLACE[form]()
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


def test_a_texmex_folder_hashes_like_the_same_data_in_hdf5(folder, monkeypatch):
    (folder / "mine").mkdir()
    vecs("mine/x_base.fvecs", BASE)
    vecs("mine/x_query.fvecs", QUERIES)
    vecs("mine/x_groundtruth.ivecs", np.int32(TRUTH))
    dataset = load("mine/", None)
    assert (dataset.label, dataset.size) == ("mine", "2K")
    np.testing.assert_array_equal(dataset.truth.ids, TRUTH)
    assert dataset.hashes == load(hdf5("all.hdf5", ANN), None).hashes
    monkeypatch.chdir("/")
    assert load(*astuple(dataset.source)).hashes == dataset.hashes


def test_a_sisap_file_finds_its_queries_and_gold_unless_that_is_ambiguous(folder):
    hdf5("clip-n=300K.h5", {"emb": BASE})
    hdf5("public-queries-n=10k.h5", {"emb": QUERIES})
    hdf5("private-queries-n=10k.h5", {"emb": QUERIES[::-1]})
    with pytest.raises(InputError, match=r"private-queries-n=10k\.h5, public-.*--queries"):
        load("clip-n=300K.h5", None)
    hdf5("gold-standard-dbsize=300K--public-queries-n=10k.h5", {"knns": TRUTH + 1})
    dataset = load("clip-n=300K.h5", None)
    assert (dataset.label, dataset.size) == ("clip", "300K")
    np.testing.assert_array_equal(dataset.truth.ids, TRUTH)


def test_other_queries_do_not_get_the_datasets_own_truth():
    dataset = load(hdf5("all.hdf5", ANN), npy("other.npy", QUERIES[::-1]))
    np.testing.assert_array_equal(dataset.truth.ids[:, :10], TRUTH[::-1])


def test_a_rerun_does_no_long_job_until_the_file_changes(cache):
    jobs = []
    first = load(hdf5("b.h5", {"emb": BASE}, chunks=True))
    assert load("b.h5", progress=lambda *job: jobs.append(job)).hashes == first.hashes
    assert not jobs
    changed = load(hdf5("b.h5", {"emb": BASE[::-1]}, chunks=True))
    np.testing.assert_array_equal(mapped(changed.base), BASE[::-1])
    assert changed.hashes["base"] != first.hashes["base"]
    assert list((cache / "vectors").iterdir()) == [changed.base.path]


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize(
    "write",
    [
        lambda ids: vecs("t.ivecs", np.int32(ids)),
        lambda ids: npy("t.npy", ids[:, :1]),
        lambda ids: big_ann("t.bin", np.int32(ids), np.float32(DISTANCES)),
        lambda ids: hdf5("t.h5", {"knns": ids, "dists": DISTANCES**2}),
        lambda ids: hdf5("t.h5", {"knns": ids, "dists": np.float16(DISTANCES)}),
    ],
    ids=["ivecs", "one column", "big-ann", "squares", "coarse distances"],
)
def test_the_vectors_decide_whether_truth_counts_from_0_or_1(write, first):
    assert 0 < TRUTH[:, 0].min() < TRUTH[:, 0].max() < len(BASE) - 1
    truth = load(truth=write(TRUTH + first), k=1).truth
    width = truth.ids.shape[1]
    np.testing.assert_array_equal(truth.ids, TRUTH[:, :width])
    np.testing.assert_allclose(truth.distances, DISTANCES[:, :width], rtol=1e-6)


@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        (TRUTH[::-1], "not in order of distance"),
        (TRUTH[:30], "30 rows for 40 queries"),
        (TRUTH + 5000, "there are 2,000 vectors"),
        (TRUTH[:, :3], "3 neighbours a query, and k is 5"),
        (TRUTH[:, [0, 0, 1, 2, 3]], "an id twice"),
        (np.argsort(TABLE[:, :1500], axis=1)[:, :10], r"row 1,[5-9]\d\d is nearer"),
        (DISTANCES, "expected the neighbours' integer ids"),
    ],
)
def test_truth_of_other_data_is_refused(ids, cause):
    with pytest.raises(InputError, match=cause):
        load(truth=npy("t.npy", ids))


def test_a_datasets_own_wrong_truth_is_refused_and_exact_replaces_it():
    hdf5("all.hdf5", ANN | {"neighbors": TRUTH[::-1]}, {"distance": "euclidean"})
    with pytest.raises(InputError, match="--truth exact"):
        load("all.hdf5", None)
    np.testing.assert_array_equal(load("all.hdf5", None, "exact").truth.ids[:, :10], TRUTH)


def test_angular_vectors_are_scaled_for_a_dot_product_task():
    cosine = np.argsort(cdist(QUERIES, BASE, "cosine"), axis=1)[:, :10]
    dataset = load(
        hdf5("a.h5", ANN | {"neighbors": cosine}, {"distance": "angular"}), None, metric="ip"
    )
    np.testing.assert_allclose(np.linalg.norm(mapped(dataset.base), axis=1), 1, rtol=1e-6)
    np.testing.assert_array_equal(dataset.truth.ids, cosine)
    assert "scaled to unit length" in dataset.notes[0]


def test_other_long_vectors_are_ranked_by_their_dot_product_with_a_note():
    dataset = load(hdf5("all.hdf5", ANN, {"distance": "euclidean"}), None, metric="ip")
    np.testing.assert_array_equal(dataset.truth.ids[:, 0], (QUERIES @ BASE.T).argmax(axis=1))
    assert "not of unit length" in dataset.notes[0]
    assert "another metric" in dataset.notes[1]


COSINE = np.argsort(cdist(QUERIES, BASE, "cosine"), axis=1)[:, :10]


@pytest.mark.parametrize(
    "word",
    ["cosine", "Angular ", "normalized", np.bytes_("cosine"), np.array([b"angular"]), ["cosine"]],
    ids=str,
)
def test_cosine_is_understood_however_it_is_stored(word):
    dataset = load(hdf5("a.h5", ANN | {"neighbors": COSINE}, {"distance": word}), None, metric="ip")
    np.testing.assert_array_equal(dataset.truth.ids, COSINE)


def test_a_metric_may_be_a_dataset():
    dataset = load(hdf5("a.h5", ANN | {"neighbors": COSINE, "metric": "cosine"}), None, metric="ip")
    np.testing.assert_array_equal(dataset.truth.ids, COSINE)


@pytest.mark.parametrize("word", ["ip", np.bytes_("dot")], ids=str)
def test_truth_by_dot_product_serves_that_task_and_is_replaced_for_cosine(word):
    by_dot = np.argsort(-QUERIES @ BASE.T, axis=1, kind="stable")[:, :10]
    hdf5("a.h5", ANN | {"neighbors": by_dot}, {"distance": word})
    np.testing.assert_array_equal(load("a.h5", None, metric="ip").truth.ids, by_dot)
    np.testing.assert_array_equal(load("a.h5", None, metric="cosine").truth.ids[:, :10], COSINE)


@pytest.mark.parametrize("form", ["fvecs", "u8bin", "only matrix"])
def test_cosine_is_the_dot_product_of_unit_vectors_for_any_file(form):
    dataset = load(IN_PLACE[form](), metric="cosine")
    assert dataset.metric == "ip"
    for rows in (mapped(dataset.base), dataset.queries):
        np.testing.assert_allclose(np.linalg.norm(rows, axis=1), 1, rtol=1e-6)
    np.testing.assert_array_equal(dataset.truth.ids[:, :10], COSINE)
    expected = np.sort(cdist(QUERIES, BASE, "cosine"), axis=1)[:, :25]
    np.testing.assert_allclose(dataset.truth.distances, expected, atol=1e-6)


def test_cosine_copies_a_file_only_if_some_row_is_not_of_unit_length(folder):
    rows = BASE / np.linalg.norm(BASE, axis=1, keepdims=True)
    assert load(npy("unit.npy", rows), metric="cosine").base.path == folder / "unit.npy"
    rows[500] *= 1.005
    scaled = mapped(load(npy("nearly.npy", rows), metric="cosine").base)
    np.testing.assert_allclose(np.linalg.norm(scaled, axis=1), 1, rtol=1e-6)


def test_cosine_truth_under_a_dot_product_task_is_refused_with_the_way_to_ask_for_it():
    with pytest.raises(InputError, match="metric: cosine"):
        load(truth=npy("t.npy", COSINE), metric="ip")
    np.testing.assert_array_equal(load(truth="t.npy", metric="cosine").truth.ids, COSINE)


def test_a_metric_that_we_lack_is_named():
    dataset = load(hdf5("a.h5", ANN | {"neighbors": COSINE}, {"distance": "manhattan"}), None)
    assert "'manhattan'" in dataset.notes[0] and "ranked by L2" in dataset.notes[0]
    np.testing.assert_array_equal(dataset.truth.ids[:, :10], TRUTH)
    with pytest.raises(InputError, match="'hamming', and nearproof has only l2, ip and cosine"):
        load(hdf5("b.h5", {"train": BASE > 9}, {"distance": "hamming"}))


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


@pytest.mark.parametrize(
    ("name", "arrays"),
    [("query_gt100", 2), ("gt100.fbin", 2), ("bigann-10M", 2), ("GT.1B.ibin", 2), ("gt_1.0", 1)],
)
def test_big_anns_truth_is_read_under_any_name(name, arrays):
    big_ann(name, *[np.int32(TRUTH), np.float32(DISTANCES**2)][:arrays])
    np.testing.assert_array_equal(load(truth=name).truth.ids, TRUTH)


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

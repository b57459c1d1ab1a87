import os
import pickle
import shutil
from math import inf

import numpy as np
import pytest

from nearproof import Index
from nearproof.errors import InputError
from nearproof.index.container import FORMAT_VERSION
from tests.index.reference import assert_exact, assert_same, built, clustered, recall
from tests.index.write_samples import CHANGED, CHANGED_IDS, CONTENTS, FILED, MOVED, REMOVED, SAMPLES

FILE_NAME = "index.nearproof"
every_format = pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))


@pytest.fixture
def path(tmp_path):
    built(clustered(200, 10)).save(tmp_path)
    return tmp_path / FILE_NAME


def test_a_loaded_index_is_the_saved_one(index, queries, tmp_path):
    index.save(tmp_path / "new" / "folder")
    loaded = Index.load(str(tmp_path / "new" / "folder"))
    assert (len(loaded), loaded.dim, loaded.metric) == (6000, 96, index.metric)
    assert loaded.effort_for(0.9) == index.effort_for(0.9)
    for effort in (1, None):
        assert_same(loaded.search(queries, 10, effort), index.search(queries, 10, effort))


def test_adding_goes_on_after_loading(tmp_path):
    base, queries = clustered(1500, 80), clustered(30, 80, seed=1)
    built(base[:1100], base[1100:1200]).save(tmp_path)
    index = Index.load(tmp_path)
    index.add(base[1200:])
    assert_exact(base, queries, index.search(queries, 10, inf))


def test_a_failed_save_leaves_the_former_index_and_nothing_else(path, monkeypatch):
    def no_room(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", no_room)
    with pytest.raises(OSError, match="No space"):
        built(clustered(50, 10)).save(path.parent)
    assert list(path.parent.iterdir()) == [path]
    assert len(Index.load(path.parent)) == 200


def test_a_folder_without_an_index_is_named(tmp_path):
    with pytest.raises(InputError, match="holds no saved index"):
        Index.load(tmp_path)


def test_a_file_of_any_other_length_is_refused(path):
    data = path.read_bytes()
    for length in [*range(40), *range(40, len(data), 499), len(data) - 1, len(data) + 1]:
        path.write_bytes((data + b"\0")[:length])
        with pytest.raises(InputError, match=f"{FILE_NAME} is damaged"):
            Index.load(path.parent)


def test_a_flipped_bit_anywhere_is_refused(path):
    data = path.read_bytes()
    for at in [*range(40), *range(40, len(data), 101), len(data) - 1]:
        path.write_bytes(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])
        with pytest.raises(InputError, match="damaged"):
            Index.load(path.parent)


def test_a_later_format_is_named(path):
    data = path.read_bytes()
    path.write_bytes(data[:16] + (99).to_bytes(4, "little") + data[20:])
    with pytest.raises(InputError, match=r"format version 99.*later release"):
        Index.load(path.parent)


@pytest.mark.parametrize("name", [*CONTENTS, "moved", "changed"])
def test_a_file_with_forged_checksums_never_crashes_or_hangs(in_new_process, tmp_path, name):
    shutil.copy(SAMPLES / f"format-{FORMAT_VERSION}" / name / FILE_NAME, tmp_path)
    [loaded] = in_new_process(
        """
        import sys
        from pathlib import Path
        from tests.index.forgery import fuzz

        print(fuzz(Path(sys.argv[1], "index.nearproof"), rounds=300))
        """
    )
    assert 30 < loaded < 270


@every_format
def test_a_stored_sample_still_finds_the_exact_neighbours(version):
    index, base = Index.load(SAMPLES / f"format-{version}" / "l2"), CONTENTS["l2"][0]
    queries = base[:100, ::-1]
    assert_exact(base, queries, index.search(queries, 5, inf))
    assert recall(base, queries, index.search(queries, 5)[1]) >= 0.98


@every_format
@pytest.mark.filterwarnings("ignore::nearproof.index.RecallWarning")
def test_the_codes_of_a_stored_sample_still_mean_the_same(version):
    index, base = Index.load(SAMPLES / f"format-{version}" / "ip"), CONTENTS["ip"][0]
    distances, ids = index.search(base, 1, inf)
    assert ids[:, 0].tolist() == list(range(len(base)))
    np.testing.assert_allclose(1 - distances[:, 0], (base.astype(float) ** 2).sum(1), rtol=0.1)


@pytest.mark.parametrize("version", range(3, FORMAT_VERSION + 1))
def test_a_stored_sample_keeps_its_frame(version):
    index, queries = Index.load(SAMPLES / f"format-{version}" / "moved"), MOVED[:20] + 1e-20
    assert_exact(MOVED, queries, index.search(queries, 5, inf))


@pytest.mark.parametrize("version", range(4, FORMAT_VERSION + 1))
def test_a_stored_sample_keeps_its_ids_and_tags(version):
    index = Index.load(SAMPLES / f"format-{version}" / "changed", mmap=True)
    rows = np.delete(np.arange(len(CHANGED)), REMOVED)
    assert (index.ids == CHANGED_IDS[rows][::-1]).all()
    assert (index.vectors(CHANGED_IDS[rows]) == CHANGED[rows]).all()
    assert (index.search(CHANGED[rows], 1)[1][:, 0] == CHANGED_IDS[rows]).mean() > 0.99
    tagged = index.search(CHANGED[0], 12, tags=[1, 4])[1]
    assert sorted(tagged[tagged >= 0]) == sorted(CHANGED_IDS[rows[rows % 150 == 1]])
    index.add(CHANGED[100])
    assert index.ids[-1] == 10**12 + 1


@pytest.mark.parametrize("version", range(2, FORMAT_VERSION + 1))
def test_a_stored_sample_reads_the_file_of_its_vectors(version, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder, queries = SAMPLES / f"format-{version}", FILED[:9, ::-1]
    pickled = (folder / "filed.pickle").read_bytes()
    np.save("vectors.npy", FILED + 1)
    with pytest.raises(InputError, match="has changed since"):
        pickle.loads(pickled)
    np.save("vectors.npy", FILED)
    for index in (pickle.loads(pickled), Index.load(folder / "filed", FILED)):
        assert_exact(FILED, queries, index.search(queries, 5, inf))


def test_format_2_names_no_file_so_it_asks_for_its_vectors():
    folder = SAMPLES / "format-2" / "filed"
    with pytest.raises(InputError, match=r"Pass them as Index.load\(folder, xb\)"):
        Index.load(folder)
    assert len(Index.load(folder, without_file=True)) == len(FILED)

import hashlib
import io
import resource
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

from nearproof.data import catalog, load_dataset
from nearproof.data.download import download
from nearproof.errors import MachineError

BODY = np.random.default_rng(0).bytes(10_000)
MD5 = f"md5:{hashlib.md5(BODY).hexdigest()}"


@pytest.fixture
def fetch(site, tmp_path):
    site.files["a"] = BODY
    return lambda **options: download(site.url + "a", tmp_path / "a", checksum=MD5, **options)


def test_a_file_is_fetched_once_with_progress(site, fetch):
    seen = []
    assert fetch(progress=lambda *step: seen.append(step)).read_bytes() == BODY
    fetch()
    assert ("Downloading a", 10_000, 10_000) in seen
    assert site.ranges == [None]


def test_a_connection_that_keeps_dropping_is_resumed(site, fetch):
    site.cut_every = 3000
    assert fetch().read_bytes() == BODY
    assert site.ranges == [None, "bytes=3000-", "bytes=6000-", "bytes=9000-"]


@pytest.mark.parametrize("resumes", [True, False])
def test_a_cut_download_is_the_machines_fault_and_the_next_call_finishes_it(
    site, fetch, tmp_path, resumes
):
    site.cut_at, site.resumes = 4000, resumes
    with pytest.raises(MachineError, match="stopped after 4,000 bytes"):
        fetch()
    assert not (tmp_path / "a").exists()
    site.cut_at = None
    assert fetch().read_bytes() == BODY
    assert site.ranges[-1] == "bytes=4000-"


@pytest.mark.parametrize(
    ("left", "requests"), [(BODY, 1), (BODY + b"more", 2)], ids=["all", "more"]
)
def test_a_partial_file_that_reaches_the_end_is_kept_only_if_it_fits(
    site, fetch, tmp_path, left, requests
):
    (tmp_path / "a.part").write_bytes(left)
    assert fetch().read_bytes() == BODY
    assert len(site.ranges) == requests


def test_a_corrupt_download_is_discarded(site, fetch):
    site.files["a"] = BODY[::-1]
    with pytest.raises(MachineError, match="corrupt"):
        fetch()
    site.files["a"] = BODY
    assert fetch().read_bytes() == BODY


def test_a_refusal_is_reported_and_not_retried(site, fetch):
    site.files.clear()
    with pytest.raises(MachineError, match="answered 403"):
        fetch()
    assert len(site.ranges) == 1


def test_a_download_that_cannot_fit_is_refused_before_it_starts(fetch, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=9_999))
    with pytest.raises(MachineError, match="NEARPROOF_CACHE"):
        fetch()


def test_a_write_that_fails_midway_is_the_machines_fault_and_loses_nothing(site, fetch):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        with pytest.raises(MachineError, match="Cannot write"):
            fetch()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert fetch().read_bytes() == BODY
    assert site.ranges[-1] == "bytes=5000-"


def test_simultaneous_calls_share_one_download(site, fetch):
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: fetch().read_bytes(), range(4))) == {BODY}
    assert len(site.ranges) == 1


def hdf5(**arrays):
    with h5py.File(image := io.BytesIO(), "w") as file:
        file.update(arrays)
    return image.getvalue()


PUBLIC = "public-queries-2024-laion2B-en-clip768v2-n=10k.h5"
PRIVATE = "private-queries-2024-laion2B-en-clip768v2-n=10k-epsilon=0.2.h5"


@pytest.fixture
def laion(site, monkeypatch):
    """Serves small files under SISAP's names, and returns the md5s that the catalog asked for."""
    monkeypatch.setattr(catalog, "LAION_URL", site.url)
    monkeypatch.setattr(catalog, "LAION_GOLD_URL", site.url)
    for size, queries in (("1M", PUBLIC), ("100M", PRIVATE)):
        site.files |= {
            f"laion2B-en-clip768v2-n={size}.h5": hdf5(emb=np.eye(4, dtype=np.float16)),
            queries: hdf5(emb=np.float32([[0, 0.6, 0, 0.8]])),
            f"gold-standard-dbsize={size}--{queries}": hdf5(knns=[[4, 2]], dists=[[0.2, 0.4]]),
        }
    asked = []

    def unchecked(url, target, checksum, progress):
        asked.append(checksum.removeprefix("md5:"))
        return download(url, target)

    monkeypatch.setattr(catalog, "download", unchecked)
    return asked


def test_laion_by_name_fetches_vectors_queries_and_gold(laion, monkeypatch):
    with monkeypatch.context() as checking:
        checking.setattr(catalog, "download", download)
        with pytest.raises(MachineError, match="f8f3e61bd22d7d64234a0f587ead9fcf"):
            load_dataset("laion-1M", metric="ip", k=2)
    dataset = load_dataset("laion-1m", metric="ip", k=2)
    assert (dataset.label, dataset.size, dataset.is_demo) == ("laion-1M", "1M", False)
    assert dataset.truth.ids.tolist() == [[3, 1]]
    assert laion[1:] == ["f8e15cec8172451919a01aaa9815919d", "47fe7d2da1644bffee684d3b17b7d404"]


def test_the_final_queries_of_2024_come_with_their_own_gold(laion):
    assert load_dataset("laion-100M-private", metric="ip", k=2).truth.ids.tolist() == [[3, 1]]
    assert laion[:2] == ["3a6757bfd9a5525fe1064bad9bdfc1dd", "0086340c91b9414e8e52095e1f41f49c"]


@pytest.mark.parametrize(("given", "others"), [("queries", set()), ("truth", {PUBLIC})])
def test_only_the_files_that_a_run_needs_are_fetched(laion, cache, tmp_path, given, others):
    np.save(tmp_path / "q.npy", np.float32([[0, 0.6, 0, 0.8]]))
    source = {"queries": str(tmp_path / "q.npy"), "truth": "exact"}[given]
    dataset = load_dataset("laion-1M", **{given: source}, metric="ip", k=2)
    assert dataset.truth.ids[0, :2].tolist() == [3, 1]
    fetched = {path.name for path in (cache / "downloads").iterdir()}
    assert fetched == {"laion2B-en-clip768v2-n=1M.h5", *others}


def test_sift1m_by_name_is_unpacked_from_its_archive(site, monkeypatch):
    members = {"base.fvecs": np.float32([0, 10, 20]), "query.fvecs": np.float32([19])}
    with tarfile.open(fileobj=(image := io.BytesIO()), mode="w:gz") as archive:
        for name, values in (members | {"groundtruth.ivecs": np.int32([2])}).items():
            body = b"".join(b"\1\0\0\0" + value.tobytes() for value in values)
            member = tarfile.TarInfo(f"sift/sift_{name}")
            member.size = len(body)
            archive.addfile(member, io.BytesIO(body))
    site.files["sift.tar.gz"] = image.getvalue()
    monkeypatch.setattr(catalog, "SIFT_URL", site.url + "sift.tar.gz")
    monkeypatch.setattr(catalog, "SIFT_MD5", hashlib.md5(image.getvalue()).hexdigest())
    truth = load_dataset("sift1m", metric="l2", k=1).truth
    assert (truth.ids.tolist(), truth.distances.tolist()) == ([[2]], [[1]])

"""big-ann's datasets, cut down to a few rows, from a loopback server and from their folders."""

import gzip
import hashlib
import shutil
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
import yaml

from nearproof.data import Truth, load_filtered, load_stream, official
from nearproof.data.download import download
from nearproof.data.truth import write_truth
from nearproof.errors import InputError, MachineError
from tests.data.files import BASE, QUERIES, TABLE, big_ann, counted, gold, hits, load, raw, spmat

DOTS = QUERIES @ BASE.T
TERMS = [[row % 7, 7 + row % 11] for row in range(200)]


@pytest.fixture(autouse=True)
def serve(site, tmp_path, monkeypatch):
    """Points every address at the server. The result puts a file at an official one."""
    monkeypatch.chdir(tmp_path)

    def local(url, *more, **options):
        return download(site.url + urlsplit(url).path[1:], *more, **options)

    monkeypatch.setattr(official, "download", local)
    monkeypatch.setattr("nearproof.data.stream.download", local)
    return lambda path, file: site.files.update({path: Path(file).read_bytes()})


def test_yfcc_comes_with_the_tags_and_truth_of_the_chosen_queries(serve, site):
    at, is_odd = "billion-scale-ann-benchmarks/yfcc100M/", np.arange(len(BASE)) % 2
    serve(at + "base.10M.u8bin", big_ann("f", np.uint8(BASE)))
    serve(at + "base.metadata.10M.spmat", spmat("f", is_odd[:, None], 2))
    for tag, part in enumerate(["public", "private.2727415019"]):
        table = np.where(is_odd == tag, TABLE**2, np.inf)
        serve(f"{at}query.{part}.100K.u8bin", big_ann("f", np.uint8(QUERIES)))
        serve(f"{at}query.metadata.{part}.100K.spmat", spmat("f", [[tag]] * 40, 2))
        serve(f"{at}GT.{part}.ibin", gold("f", table, 10))
        data = load_filtered(["yfcc-10M", "yfcc-10M-private"][tag], metric="l2", k=10)
        assert counted(data.truth, 10) == hits(table, 10)
        assert data.label == "yfcc-10M" and f"GT.{part}.ibin" in str(data.files)
    assert len(site.ranges) == 8


@pytest.mark.parametrize("resumes", [True, False])
def test_only_the_first_rows_of_text2image_are_fetched(serve, site, monkeypatch, resumes):
    own, at = official.OFFICIAL["text2image-10M"], "yandex-research/ann-datasets/T2I/"
    crops = {"base": "base.1B.fbin.crop_nb_1000", "samples": "query.learn.50M.fbin.crop_nb_50"}
    monkeypatch.setitem(official.OFFICIAL, "text2image-10M", replace(own, row_bytes=48, **crops))
    serve(at + "base.1B.fbin", big_ann("f", BASE))
    serve(at + "query.public.100K.fbin", big_ann("f", QUERIES))
    serve(at + "query.learn.50M.fbin", big_ann("f", BASE + 1))
    ids = np.int32(np.argsort(-DOTS[:, :1000])[:, :20])
    truth = big_ann("f", ids, np.take_along_axis(DOTS, ids, 1))
    serve("billion-scale-ann-benchmarks/GT_10M/text2image-10M", truth)
    site.resumes, site.cut_every = resumes, 30_000 if resumes else None
    data = load("text2image-10M", None, metric="ip", samples=True)
    assert data.base.path.read_bytes() == Path(big_ann("f", BASE[:1000])).read_bytes()
    assert data.samples.path.read_bytes() == Path(big_ann("f", BASE[:50] + 1)).read_bytes()
    assert site.ranges[-1] == f"bytes={30_000 * resumes}-48007"


def test_a_file_that_is_shorter_than_its_wanted_part_is_not_kept(site):
    site.files["a"] = bytes(90)
    with pytest.raises(MachineError, match="gave 90 bytes, expected 100"):
        download(site.url + "a", Path("a"), first_bytes=100)
    assert not Path("a").exists()


def test_sparse_archives_are_unpacked_and_a_cropped_one_is_refused(serve, cache):
    at = "ann-challenge-sparse-vectors/csr/"
    for name, rows in {"base_full": TERMS, "queries.dev": TERMS[:9]}.items():
        packed = gzip.compress(Path(spmat("f", rows, 18)).read_bytes())
        serve(f"{at}{name}.csr.gz", raw("f", packed))
    shared = np.array([[len({*query} & {*row}) for row in TERMS] for query in TERMS[:9]])
    serve(at + "base_full.dev.gt", gold("f", -shared, 10))
    named = load("sparse-full", None, metric="ip")
    folder = Path(shutil.copytree(cache / "downloads/sparse", "sparse"))
    spmat(folder / "base_full.csr", TERMS, 18)
    data = load("sparse", None, metric="ip")
    assert (data.label, data.hashes) == ("sparse-full", named.hashes)
    assert folder.absolute() / "base_full.dev.gt" in data.files
    raw(folder / "queries.dev.csr.gz", packed[:-20])
    with pytest.raises(InputError, match=r"queries\.dev\.csr\.gz is truncated or not gzip"):
        load("sparse", None, metric="ip")
    spmat(folder / "base_1M.csr", TERMS, 18)
    with pytest.raises(InputError, match=r"found base_1M\.csr, base_full\.csr\. Name the file"):
        load("sparse", None, metric="ip")


def test_a_streaming_set_comes_with_its_runbook_and_each_steps_truth(serve, site, monkeypatch):
    name, at = "msturing-30M-clustered", "comp23/clustered_data/msturing-30M-clustered/"
    steps = {1: {"operation": "insert", "start": 0, "end": 500}, 2: {"operation": "search"}}
    book = {"max_pts": 500, "gt_url": f"{site.url}{at}final_runbook.yaml", **steps}
    text = yaml.safe_dump({"other": {}, name: book}, sort_keys=False).encode()
    monkeypatch.setitem(official.RUNBOOK_MD5, "final_runbook.yaml", hashlib.md5(text).hexdigest())
    serve(urlsplit(official.RUNBOOKS_URL).path[1:] + "final_runbook.yaml", raw("mine.yaml", text))
    serve(at + "30M-clustered64.fbin", big_ann("f", BASE))
    serve(at + "testQuery10K.fbin", big_ann("f", QUERIES))
    serve(at + "final_runbook.yaml/step2.gt100", gold("f", TABLE[:, :500] ** 2, 100))
    mine = load_stream(f"{name}:mine.yaml", metric="l2", k=10)
    assert len(site.ranges) == 2  # The address in a user's runbook is not followed.
    data = load_stream(name, metric="l2", k=10)
    assert len(site.ranges) == 4 and data.hashes == mine.hashes

    site.files.clear()
    shutil.copytree(data.base.path.parent, "checkout/data/MSTuring-30M-clustered")
    shutil.copytree(data.runbook.path.parent, "checkout/neurips23/runbooks")
    local = load_stream("checkout/data/MSTuring-30M-clustered", metric="l2", k=10)
    assert (local.label, local.hashes) == (name, data.hashes)
    assert "checkout" in local.runbook.path.parts and local.truth.ties is not None


def test_sample_queries_are_never_judged_ones(monkeypatch):
    monkeypatch.setattr("nearproof.data.dataset.SAMPLE_ROWS", 12)
    big_ann("base.fbin", BASE)
    big_ann("query.public.fbin", QUERIES)
    assert load(".", None, samples=True).samples is None
    big_ann("query.learn.fbin", np.vstack([BASE[:5], QUERIES[3:5], BASE[5:20]]))
    data = load(".", None, samples=True)
    assert (data.samples.block(0, 99) == BASE[:10]).all() and "2 sample queries" in data.notes[-1]
    assert load(".", "query.learn.fbin", samples=True).samples is None
    big_ann("query.learn.fbin", BASE[:, :5].copy())
    with pytest.raises(InputError, match=r"sample queries .* have 5 dimensions"):
        load(".", None, samples=True)


def test_the_ood_demo_has_samples():
    assert load("ood-demo", None, metric="ip", samples=True).samples.rows == 2000


def test_a_files_own_distances_decide_its_ties_unless_they_are_plainly_wrong():
    rows = BASE.copy()
    rows[:52] = QUERIES[0] + np.array([1] * 50 + [1.0001, 1.5])[:, None]
    big_ann("base.fbin", rows)
    big_ann("query.public.fbin", QUERIES[:1])
    ids, stored = np.int32([np.arange(52)]), np.full((1, 52), 12, np.float32)
    big_ann("GT.public.ibin", ids, stored)
    assert counted(load(".", None).truth, 5) == [set(range(51))]
    stored[0, 40:] += 1e-5
    big_ann("GT.public.ibin", ids, stored)
    assert counted(load(".", None).truth, 5) == [set(range(40))]


def test_truth_is_written_in_the_official_format():
    write_truth(Path("gt"), Truth(np.array([[4, 7]]), np.array([[2.0, 3.0]])), "l2")
    expected = Path(big_ann("f", np.int32([[4, 7]]), np.float32([[4, 9]])))
    assert Path("gt").read_bytes() == expected.read_bytes()

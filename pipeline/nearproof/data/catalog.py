"""The datasets that have a name, and how each is fetched."""

import shutil
import tarfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from nearproof.data.cache import atomic_write, cache_path, make_once
from nearproof.data.demos import (
    ATTENTION_DEMO,
    LAION_DEMO,
    SIFT_DEMO,
    TEXT_DEMO,
    WIKIPEDIA_DEMO,
    fetch_sparse_demo,
)
from nearproof.data.download import bytes_to_fetch, download
from nearproof.data.formats import Location
from nearproof.data.hub import fetch_from_hub
from nearproof.data.official import OFFICIAL
from nearproof.data.track_demos import fetch_filter_demo, fetch_ood_demo, fetch_streaming_demo
from nearproof.data.vectors import Metric
from nearproof.progress import Progress

Files = tuple[Location, Location | None, Location | None]
"""Base vectors, queries and ground truth."""

SIFT_URL = "ftp://ftp.irisa.fr/local/texmex/corpus/sift.tar.gz"
SIFT_MD5 = "b23d1b3b2ee8469d819b61ca900ef0ed"
ANN_BENCHMARKS_URL = "https://ann-benchmarks.com/"
LAION_URL = "https://sisap-23-challenge.s3.amazonaws.com/SISAP23-Challenge/"
LAION_GOLD_URL = "http://ingeotec.mx/~sadit/sisap2024-data/"
LAION_MD5 = {
    "100K": "daef38a64e3cd1c5233231f8be882a64",
    "300K": "d238b4b037c32bae41e497f95dffa895",
    "1M": "47fe7d2da1644bffee684d3b17b7d404",
    "10M": "c05e4b1d2b2a0c7663ac9767753e25e1",
    "30M": "15a24d28d2304e14711e23baf7fe86a4",
    "100M": "9d8ee3347b1edf136b3ef38162ac05c3",
}
_LAION_BASE = "laion2B-en-clip768v2-n={size}.h5"
_LAION_ROWS = {size: int(size[:-1]) * {"K": 10**3, "M": 10**6}[size[-1]] for size in LAION_MD5}


@dataclass(frozen=True)
class QuerySet:
    file: str
    md5: str
    gold_md5: Mapping[str, str]
    """For each size that has a gold file."""


LAION_QUERIES = {
    "public": QuerySet(
        "public-queries-2024-laion2B-en-clip768v2-n=10k.h5",
        "f8f3e61bd22d7d64234a0f587ead9fcf",
        {
            "300K": "d73ec238f8b4321778f4cbb80a562d23",
            "1M": "f8e15cec8172451919a01aaa9815919d",
            "10M": "342794391dafed7bd90dabb740fc15ba",
            "100M": "f88c534ee03f1b2d0adbb972c90bb970",
        },
    ),
    "private": QuerySet(
        "private-queries-2024-laion2B-en-clip768v2-n=10k-epsilon=0.2.h5",
        "3a6757bfd9a5525fe1064bad9bdfc1dd",
        {"100M": "0086340c91b9414e8e52095e1f41f49c"},
    ),
}


@dataclass(frozen=True)
class Needs:
    """Which of a dataset's own files a run uses, beside the base vectors."""

    queries: bool = True
    truth: bool = True
    graph: bool = False
    """Each row's own neighbours, in a file that is then found beside the vectors."""
    tags: bool = False
    """Those of the rows and the queries, found beside them. The truth is then the filtered one."""
    samples: bool = False
    """Queries to train on, found beside the vectors."""


@dataclass(frozen=True)
class Outline:
    """What is known of base vectors before they are fetched. There may be a few more rows."""

    file: str
    """Its name among the downloads."""
    rows: int
    row_bytes: int

    @property
    def path(self) -> Path:
        return cache_path("downloads", self.file)

    def missing_bytes(self) -> int:
        return bytes_to_fetch(self.path, self.rows * self.row_bytes)


@dataclass(frozen=True)
class NamedDataset:
    """`metric` and `k` are those of the dataset's own challenge."""

    summary: str
    metric: Metric
    k: int
    fetch: Callable[[Progress, Needs], Files]
    is_demo: bool = False
    outline: Outline | None = None
    task: str | None = None
    """The one to prepare it for by default, where it may have no queries."""


def find_name(text: str) -> str | None:
    return next((name for name in CATALOG if name.lower() == text.lower()), None)


def gold_name(size: str, queries_name: str) -> str:
    return f"gold-standard-dbsize={size}--{queries_name}"


def graph_name(base_name: str) -> str:
    return f"allknn-{base_name}"


def _download(site: str, name: str, progress: Progress, md5: str | None = None) -> Location:
    target = cache_path("downloads", name)
    return Location(download(site + name, target, checksum=md5 and f"md5:{md5}", progress=progress))


def _fetch_sift(progress: Progress, _: Needs) -> Files:
    names = ("sift_base.fvecs", "sift_query.fvecs", "sift_groundtruth.ivecs")
    base, queries, truth = paths = [cache_path("downloads", f"sift/{name}") for name in names]

    def unpack() -> None:
        archive = cache_path("downloads", "sift.tar.gz")
        download(SIFT_URL, archive, checksum=f"md5:{SIFT_MD5}", progress=progress)
        with tarfile.open(archive) as members:
            for done, path in enumerate(paths, 1):
                source = members.extractfile(f"sift/{path.name}")
                assert source is not None
                with atomic_write(path) as file:
                    shutil.copyfileobj(source, file)
                progress(f"Unpacking {archive.name}", done, len(paths))

    for path in reversed(paths):  # The last to be written is the one that others wait for.
        make_once(path, unpack, progress)
    return Location(base), Location(queries), Location(truth)


def _fetch_ann_benchmarks(name: str, progress: Progress, _: Needs) -> Files:
    return _download(ANN_BENCHMARKS_URL, f"{name}.hdf5", progress), None, None


def _laion(size: str, query_set: str, summary: str) -> NamedDataset:
    base_name = _LAION_BASE.format(size=size)

    def fetch(progress: Progress, needs: Needs) -> Files:
        # The small files first: they come from another host, whose failure should not take hours.
        asked, queries, gold = LAION_QUERIES[query_set], None, None
        if needs.queries:
            queries = _download(LAION_GOLD_URL, asked.file, progress, asked.md5)
        if needs.truth and (md5 := asked.gold_md5.get(size)):
            gold = _download(LAION_GOLD_URL, gold_name(size, asked.file), progress, md5)
        return _download(LAION_URL, base_name, progress, LAION_MD5[size]), queries, gold

    outline = Outline(base_name, _LAION_ROWS[size], 768 * 2)
    return NamedDataset(summary, "ip", 30, fetch, outline=outline)


def _sisap(
    year: int, name: str, file: str, summary: str, k: int, graph_apart: bool = False
) -> tuple[str, NamedDataset]:
    """Queries and truth lie in the same file, under keys that are looked for anyway."""

    def fetch(progress: Progress, needs: Needs) -> Files:
        def get(each: str) -> Path:
            places = [f"{name}/{each}", each] if year == 2026 else [each]
            return fetch_from_hub(f"SISAP-Challenges/SISAP{year}", places, progress)

        if needs.graph and graph_apart:
            get(graph_name(file))
        return Location(get(file)), None, None

    summary, task = f"SISAP {year}, {summary}", "sisap25-task2" if graph_apart else None
    return name, NamedDataset(summary, "ip", k, fetch, task=task)


def _big_ann(name: str) -> NamedDataset:
    def fetch(progress: Progress, needs: Needs) -> Files:
        own = OFFICIAL[name]

        def get(file: str | None, is_needed: bool) -> Location | None:
            return Location(own.get(file, progress)) if file and is_needed else None

        of_rows, of_queries, truth = own.tags if needs.tags and own.tags else ("", "", own.truth)
        small = get(own.queries, needs.queries), get(truth, needs.truth)
        get(of_queries, needs.queries)
        get(of_rows, True)
        get(own.samples, needs.samples)
        return Location(own.get(own.base, progress)), *small

    own = OFFICIAL[name]
    outline = Outline(f"{own.folder}/{own.base}", own.rows, own.row_bytes)
    summary, task = f"big-ann, {own.summary}", f"bigann-{own.track}"
    return NamedDataset(summary, own.metric, 10, fetch, outline=outline, task=task)


def _track_demo(
    track: str, summary: str, metric: Metric, fetch: Callable[[Progress, Needs], Files]
) -> tuple[str, NamedDataset]:
    demo = NamedDataset(f"generated, {summary}", metric, 10, fetch, True, task=f"bigann-{track}")
    return f"{track}-demo", demo


_TRACK_DEMOS = (
    _track_demo("filter", "20K x 192 uint8, with tags", "l2", fetch_filter_demo),
    _track_demo("ood", "20K x 200, with foreign queries", "ip", fetch_ood_demo),
    _track_demo("streaming", "24K x 100, with a runbook", "l2", fetch_streaming_demo),
)
_BGE = "benchmark-dev-wikipedia-bge-m3"
_EDITIONS = (
    _sisap(2025, "pubmed23", "benchmark-dev-pubmed23.h5", "23.9M x 384", 30),
    _sisap(2025, "gooaq", "benchmark-dev-gooaq.h5", "3.0M x 384", 15, graph_apart=True),
    _sisap(2026, "wikipedia", f"{_BGE}.h5", "6.35M x 1,024 float16", 15),
    _sisap(2026, "wikipedia-small", f"{_BGE}-small.h5", "200K of the same", 15),
    _sisap(2026, "llama-dev", "llama-dev.h5", "257K x 128 attention keys", 30),
    _sisap(2026, "nq", "nq.h5", "2.68M x 30,522 sparse", 30),
    _sisap(2026, "fiqa-dev", "fiqa-dev.h5", "a small set of the same kind", 30),
)

CATALOG: dict[str, NamedDataset] = {
    "sift-demo": NamedDataset("generated, 50K x 128 whole numbers", "l2", 1, SIFT_DEMO.fetch, True),
    "laion-demo": NamedDataset("generated, 30K x 768 float16", "ip", 30, LAION_DEMO.fetch, True),
    "sift1m": NamedDataset(
        "SIFT1M from TEXMEX, 1M x 128, by FTP",
        "l2",
        1,
        _fetch_sift,
        outline=Outline("sift/sift_base.fvecs", 10**6, 128 * 4),
    ),
    "sift-128-euclidean": NamedDataset(
        "the same vectors from ann-benchmarks, by HTTPS",
        "l2",
        1,
        partial(_fetch_ann_benchmarks, "sift-128-euclidean"),
        outline=Outline("sift-128-euclidean.hdf5", 10**6, 128 * 4),
    ),
    **{
        f"laion-{size}": _laion(size, "public", f"SISAP's LAION CLIP vectors, {size} x 768")
        for size in LAION_MD5
    },
    "laion-100M-private": _laion("100M", "private", "the same, with the final queries of 2024"),
    "text-demo": NamedDataset("generated, 20K x 384, unit", "ip", 30, TEXT_DEMO.fetch, True),
    "wikipedia-demo": NamedDataset(
        "generated, 10K x 1,024 float16", "ip", 15, WIKIPEDIA_DEMO.fetch, True
    ),
    "attention-demo": NamedDataset(
        "generated, 20K x 128 of any length", "ip", 30, ATTENTION_DEMO.fetch, True
    ),
    "sparse-demo": NamedDataset(
        "generated, 10K x 30,522 sparse", "ip", 30, fetch_sparse_demo, True
    ),
    **dict(_EDITIONS),
    **dict(_TRACK_DEMOS),
    **{name: _big_ann(name) for name in OFFICIAL},
}

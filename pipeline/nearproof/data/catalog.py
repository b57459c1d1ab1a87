"""The datasets that have a name, and how each is fetched."""

import shutil
import tarfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from nearproof.data.cache import atomic_write, cache_path, make_once
from nearproof.data.demos import LAION_DEMO, SIFT_DEMO
from nearproof.data.download import bytes_to_fetch, download
from nearproof.data.formats import Location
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
    "1M": "61dea2ae683636a248cb915391156435",
    "10M": "c05e4b1d2b2a0c7663ac9767753e25e1",
    "30M": "15a24d28d2304e14711e23baf7fe86a4",
    "100M": "9d8ee3347b1edf136b3ef38162ac05c3",
}
_LAION_BASE = "laion2B-en-clip768v2-n={size}.h5"
_LAION_ROWS = {size: int(size[:-1]) * {"K": 10**3, "M": 10**6}[size[-1]] for size in LAION_MD5}
_LAION_QUERIES = "public-queries-2024-laion2B-en-clip768v2-n=10k.h5"
_LAION_SIZES_WITH_GOLD = ("300K", "1M", "10M", "100M")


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
    fetch: Callable[[Progress], Files]
    is_demo: bool = False
    outline: Outline | None = None


def find_name(text: str) -> str | None:
    return next((name for name in CATALOG if name.lower() == text.lower()), None)


def gold_name(size: str, queries_name: str) -> str:
    return f"gold-standard-dbsize={size}--{queries_name}"


def _download(site: str, name: str, progress: Progress, md5: str | None = None) -> Location:
    target = cache_path("downloads", name)
    return Location(download(site + name, target, checksum=md5 and f"md5:{md5}", progress=progress))


def _fetch_sift(progress: Progress) -> Files:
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


def _fetch_ann_benchmarks(name: str, progress: Progress) -> Files:
    return _download(ANN_BENCHMARKS_URL, f"{name}.hdf5", progress), None, None


def _fetch_laion(size: str, progress: Progress) -> Files:
    # The small files first: they come from another host, whose failure should not take hours.
    queries, gold = _download(LAION_GOLD_URL, _LAION_QUERIES, progress), None
    if size in _LAION_SIZES_WITH_GOLD:
        gold = _download(LAION_GOLD_URL, gold_name(size, _LAION_QUERIES), progress)
    base = _download(LAION_URL, _LAION_BASE.format(size=size), progress, LAION_MD5[size])
    return base, queries, gold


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
        f"laion-{size}": NamedDataset(
            f"SISAP's LAION CLIP vectors, {size} x 768",
            "ip",
            30,
            partial(_fetch_laion, size),
            outline=Outline(_LAION_BASE.format(size=size), rows, 768 * 2),
        )
        for size, rows in _LAION_ROWS.items()
    },
}

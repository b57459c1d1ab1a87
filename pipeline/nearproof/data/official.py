"""Where big-ann publishes its datasets and runbooks, and under which names its harness keeps them.

It gives no checksums for the datasets. Their headers are checked against their sizes.
"""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nearproof.data.bigann import HEADER_BYTES
from nearproof.data.cache import cache_path
from nearproof.data.download import download
from nearproof.data.vectors import Metric
from nearproof.progress import Progress

_FACEBOOK = "https://dl.fbaipublicfiles.com/billion-scale-ann-benchmarks/"
_MICROSOFT = "https://comp21storage.z5.web.core.windows.net/"
RUNBOOKS_URL = (
    "https://raw.githubusercontent.com/harsha-simhadri/big-ann-benchmarks/"
    "452e508b72e98f1be6e7bca1a6c98dbf1bc5e967/neurips23/runbooks/"
)
RUNBOOK_MD5 = {
    "clustered_replace_runbook.yaml": "ca2e837506d03f83eb22489e29223ba7",
    "clustered_runbook.yaml": "ce5fe18aa1300bedd1b356dac603e478",
    "delete_runbook.yaml": "fdb406dbe7260c022ce522345038175f",
    "final_runbook.yaml": "dc0e0164482bd0e86d2a44ba158be9ff",
    "msmarco-100M_expirationtime_runbook.yaml": "3bd0763faa6fc460dbf5cf9f25d8e313",
    "msturing-10M_slidingwindow_runbook.yaml": "b6b9928b64698fbc40e9588584879d37",
    "random_replace_runbook.yaml": "24702c20f45cd5733b135ab5ef58818b",
    "simple_replace_runbook.yaml": "6481c4ad11339cebcf8b47cec97e8fb1",
    "simple_runbook.yaml": "65c081e087c97b1e19f8307e5906c28d",
    "wikipedia-1M_expiration_time_replace_delete_runbook.yaml": (
        "2d766c1e35a16329b4e7b55b57f41cd7"
    ),
    "wikipedia-1M_expiration_time_replace_only_runbook.yaml": ("9e25eb58816c81b85c282348a6988fd7"),
    "wikipedia-1M_expiration_time_runbook.yaml": "29e758adb7101790d221a950d0519840",
    "wikipedia-35M_expiration_time_replace_delete_runbook.yaml": (
        "d5d69de70a21ef10c3bc3583854df167"
    ),
    "wikipedia-35M_expiration_time_replace_only_runbook.yaml": ("61eab6fd4a13295cac7f509cbbb03177"),
    "wikipedia-35M_expirationtime_runbook.yaml": "3431c089170acbb0f6b6377ddb4f88fa",
}
SAMPLE_ROWS = 1_000_000
"""The most sample queries that an entry gets."""


@dataclass(frozen=True)
class OfficialSet:
    """A file's name is relative to `url`, unless it is an address of its own."""

    summary: str
    track: str
    metric: Metric
    url: str
    folder: str
    rows: int
    row_bytes: int
    base: str
    queries: str
    truth: str
    tags: tuple[str, str, str] | None = None
    """Those of the rows and of the queries, and the truth under them."""
    samples: str | None = None
    runbook: str | None = None

    def path(self, file: str) -> Path:
        return cache_path("downloads", self.folder) / file.rpartition("/")[2]

    def get(self, file: str, progress: Progress) -> Path:
        """Of a name that ends in `.crop_nb_ROWS`, only those rows are fetched."""
        target, (whole, _, rows) = self.path(file), file.partition(".crop_nb_")
        url = whole if "://" in whole else self.url + whole
        if not rows:
            return download(url, target, progress=progress)

        def correct_header(draft: Path) -> None:
            with draft.open("r+b") as stored:
                stored.write(np.array(int(rows), "<u4").tobytes())

        length = HEADER_BYTES + int(rows) * self.row_bytes
        return download(url, target, progress=progress, first_bytes=length, amend=correct_header)


def _sparse(size: str, rows: int) -> OfficialSet:
    return OfficialSet(
        f"{rows:,} SPLADE rows",
        "sparse",
        "ip",
        "https://storage.googleapis.com/ann-challenge-sparse-vectors/csr/",
        "sparse",
        rows,
        row_bytes=128 * 8,
        base=f"base_{size}.csr.gz",
        queries="queries.dev.csr.gz",
        truth=f"base_{size}.dev.gt",
    )


def _clustered(size: str, rows: int, base: str, runbook: str) -> OfficialSet:
    return OfficialSet(
        f"{size} x 100, with {runbook}",
        "streaming",
        "l2",
        f"{_MICROSOFT}comp23/clustered_data/msturing-{size}-clustered/",
        f"MSTuring-{size}-clustered",
        rows,
        row_bytes=100 * 4,
        base=base,
        queries="testQuery10K.fbin",
        truth=f"clu_msturing{size}_gt100",
        runbook=runbook,
    )


_YFCC = OfficialSet(
    "10M x 192 uint8, with tags",
    "filter",
    "l2",
    f"{_FACEBOOK}yfcc100M/",
    "yfcc100M",
    rows=10**7,
    row_bytes=192,
    base="base.10M.u8bin",
    queries="query.public.100K.u8bin",
    truth="unfiltered.GT.public.ibin",
    tags=("base.metadata.10M.spmat", "query.metadata.public.100K.spmat", "GT.public.ibin"),
)
_SPARSE, _PRIVATE = _sparse("full", 8_841_823), "the same, with the private queries"

OFFICIAL = {
    "yfcc-10M": _YFCC,
    "yfcc-10M-private": replace(
        _YFCC,
        summary=_PRIVATE,
        queries="query.private.2727415019.100K.u8bin",
        truth="",
        tags=(
            "base.metadata.10M.spmat",
            "query.metadata.private.2727415019.100K.spmat",
            "GT.private.2727415019.ibin",
        ),
    ),
    "text2image-10M": OfficialSet(
        "10M x 200 images, and texts as queries",
        "ood",
        "ip",
        "https://storage.yandexcloud.net/yandex-research/ann-datasets/T2I/",
        "text2image1B",
        rows=10**7,
        row_bytes=200 * 4,
        base="base.1B.fbin.crop_nb_10000000",
        queries="query.public.100K.fbin",
        truth=f"{_FACEBOOK}GT_10M/text2image-10M",
        samples=f"query.learn.50M.fbin.crop_nb_{SAMPLE_ROWS}",
    ),
    "sparse-small": _sparse("small", 10**5),
    "sparse-1M": _sparse("1M", 10**6),
    "sparse-full": _SPARSE,
    "sparse-full-private": replace(
        _SPARSE, summary=_PRIVATE, queries="queries.hidden.csr.gz", truth="base_full.hidden.gt"
    ),
    "msturing-10M": OfficialSet(
        "10M x 100, with a sliding window",
        "streaming",
        "l2",
        f"{_MICROSOFT}comp21/MSFT-TURING-ANNS/",
        "MSTuringANNS",
        rows=10**7,
        row_bytes=100 * 4,
        base="base1b.fbin.crop_nb_10000000",
        queries="query100K.fbin",
        truth="msturing-gt-10M",
        runbook="msturing-10M_slidingwindow_runbook.yaml",
    ),
    "msturing-10M-clustered": _clustered(
        "10M", 10**7, "msturing-10M-clustered.fbin", "delete_runbook.yaml"
    ),
    "msturing-30M-clustered": _clustered(
        "30M", 29_998_994, "30M-clustered64.fbin", "final_runbook.yaml"
    ),
}


def official_name(base: Path) -> str | None:
    """The harness's name for the dataset whose rows it keeps in this folder and file."""
    place = base.parent.name, base.name.removesuffix(".gz")
    named = (n for n, s in OFFICIAL.items() if place == (s.folder, s.base.removesuffix(".gz")))
    return next(named, None)


def is_published(runbook: Path) -> bool:
    digest = hashlib.md5(runbook.read_bytes(), usedforsecurity=False).hexdigest()
    return RUNBOOK_MD5.get(runbook.name) == digest


def runbook_path(name: str) -> Path:
    return cache_path("downloads", f"runbooks/{name}")


def fetch_runbook(name: str, progress: Progress) -> Path:
    target, checksum = runbook_path(name), f"md5:{RUNBOOK_MD5[name]}"
    return download(RUNBOOKS_URL + name, target, checksum=checksum, progress=progress)

"""An exported entry as big-ann-benchmarks' harness calls it, in the harness's own process."""

import argparse
import importlib
import os
import time
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

import numpy as np

from nearproof.data.bigann import HEADER_BYTES
from nearproof.data.formats import Location, open_matrix
from nearproof.data.official import OFFICIAL, SAMPLE_ROWS
from nearproof.data.runbook import read_runbook
from nearproof.data.sparse import SparseFile
from nearproof.data.sparse_prepare import prepare_sparse
from nearproof.data.vectors import Array, Metric, VectorFile
from nearproof.neighbours.driver.stream_replay import runbook_totals
from nearproof.neighbours.export.standalone import Standalone, read_entry
from nearproof.neighbours.guest.packing import pack
from nearproof.neighbours.guest.searcher import Searcher
from nearproof.neighbours.guest.streamer import Streamer
from nearproof.progress import silent
from nearproof.spec.harnesses.big_ann import RANKED, track_of
from nearproof.spec.submission import Params

_METRICS: dict[str, Metric] = {"euclidean": "l2", "ip": "ip"}
"""A dataset's may differ from its track's, as that of random-xs in the harness's own CI does."""
_SAMPLES = "query.learn.50M.fbin"
_USABLE_SHARE = 0.97
"""Of the hour, which also covers the container's start and the writing of the results."""


class _Algorithm:
    """What the harness asks of every entry."""

    folder: ClassVar[Path]
    res: Array

    def __init__(self, metric: str, k: int, setting: Params) -> None:
        self._started, self._setting = time.monotonic(), setting
        self._metric, self._k = _METRICS[metric], k
        self._entry, self._scratch = read_entry(self.folder), TemporaryDirectory()
        self._datasets = importlib.import_module("benchmark.datasets")

    def _open(
        self, searcher: Searcher, base: VectorFile | None, files: dict[str, VectorFile]
    ) -> Standalone:
        scratch = self._scratch.name
        return Standalone(self.folder, self._k, base, scratch, searcher, files, self._metric)

    def track(self) -> str:
        return track_of(self._entry.task.model_dump(by_alias=True))

    def load_index(self, dataset: str) -> bool:
        return False

    def get_results(self) -> Array:
        return self.res

    def get_additional(self) -> dict[str, float]:
        return {}

    def get_memory_usage(self) -> float:
        """In KiB."""
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 1024

    def done(self) -> None:
        self._scratch.cleanup()

    def __str__(self) -> str:
        return f"{self._entry.submission.name} {self._setting}"


class Searching(_Algorithm):
    def fit(self, dataset: str) -> None:
        ds, files = self._datasets.DATASETS[dataset](), dict[str, VectorFile]()
        path, mounts = Path(ds.get_dataset_fn()).absolute(), self._entry.task.workload.mounts
        if ds.data_type() == "sparse":  # a copy, with its columns in order
            base: VectorFile = prepare_sparse(open_matrix(Location(path), ()), silent)[0]
        else:
            base = _plain(path, ds.nb, ds.d, ds.dtype)
        if "tags" in mounts:
            tags, copy = _in_order(ds.get_dataset_metadata()), Path(self._scratch.name, "tags")
            pack([tags])[1].tofile(copy)
            files["tags"] = SparseFile.of(copy, tags.shape[0], tags.shape[1], tags.nnz)
            del tags
        if "sample_queries" in mounts and (samples := _samples_of(ds)):
            files["sample_queries"] = samples
        self._searcher = Searcher(silent)
        self._probes = self._open(self._searcher, base, files).calls.build().probes

    def set_query_arguments(self, setting: Any) -> None:
        number = min(setting.get("probe", 1), len(self._probes))
        self._setting = setting.get("params", self._probes[number - 1])

    def query(self, X: Any, k: int, *beside: Any) -> None:
        xq = np.array(X, np.float32) if isinstance(X, np.ndarray) else _in_order(X)
        self.res = self._searcher.search([xq, *beside], self._setting).arrays["ids"]

    def filtered_query(self, X: Array, filter: Any, k: int) -> None:
        self.query(X, k, _in_order(filter))


class Streaming(_Algorithm):
    """The harness's ids are always a range."""

    def setup(self, dtype: str, max_pts: int, ndims: int) -> None:
        self._params: Any = self._setting["params"]
        self._streamer, task = Streamer(silent), self._entry.task
        self._open(self._streamer, None, {})
        if context := getattr(self._datasets, "CONTEXT", None):  # `nearproof run` is the harness
            facts = asdict(context.stream)
        else:
            seconds = _USABLE_SHARE * task.limits.search_timeout_s
            facts = self._totals() | {"seconds": seconds, "deadline": self._started + seconds}
        facts |= {"dim": ndims, "dtype": dtype, "max_pts": max_pts, "probe": self._params}
        self._streamer.begin(self._entry.submission.settings, facts, task.vectors == "float32")

    def _totals(self) -> dict[str, Any]:
        """The harness tells an entry nothing of the runbook, but its command line names it."""
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--dataset", required=True)
        parser.add_argument("--runbook_path", type=Path, required=True)
        given = parser.parse_known_args()[0]
        ds = self._datasets.DATASETS[given.dataset]()
        book = read_runbook(given.runbook_path, given.dataset)
        return runbook_totals(book) | {"max_id": ds.nb, "queries": ds.nq}

    def insert(self, X: Array, ids: Array) -> None:
        self._streamer.insert(*_ends(ids), np.array(X))

    def delete(self, ids: Array) -> None:
        self._streamer.delete(*_ends(ids))

    def replace(self, X: Array, ids: Array) -> None:
        self._streamer.replace(*_ends(ids), np.array(X))

    def query(self, X: Array, k: int) -> None:
        # The harness keeps every step's array, and an entry may reuse its own.
        self.res = self._streamer.ask(self._params, np.array(X, np.float32)).arrays["ids"].copy()


def _ends(ids: Array) -> tuple[int, int]:
    start = int(ids[0]) if len(ids) else 0
    return start, start + len(ids)


def _plain(path: Path, rows: int, dim: int, dtype: str = "float32") -> VectorFile:
    return VectorFile(path, HEADER_BYTES, rows, dim, dtype, dim * np.dtype(dtype).itemsize)


def _in_order(matrix: Any) -> Any:
    from scipy.sparse import csr_array

    rows = csr_array(matrix, dtype=np.float32)
    rows.sum_duplicates()
    return rows


def _samples_of(ds: Any) -> VectorFile | None:
    """The harness does not fetch them itself, but it gives an entry a network."""
    path, row_bytes = Path(ds.basedir, _SAMPLES).absolute(), 4 * ds.d
    if not path.exists():
        official = OFFICIAL[RANKED["ood"]]
        if getattr(ds, "base_url", None) != official.url:
            return None
        path = official.get(str(official.samples), silent)
    return _plain(path, min(SAMPLE_ROWS, (path.stat().st_size - HEADER_BYTES) // row_bytes), ds.d)

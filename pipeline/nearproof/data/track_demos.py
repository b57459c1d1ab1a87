"""Small generated datasets for big-ann's tracks, each a folder in that challenge's formats."""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import numpy as np
import yaml

from nearproof.data.bigann import write_bin
from nearproof.data.cache import atomic_write, cache_name, cache_path, make_once
from nearproof.data.demos import LAION_DEMO, SIFT_DEMO, Demo
from nearproof.data.formats import Location
from nearproof.data.sparse import SparseRows, sparse_rows, write_csr
from nearproof.data.vectors import Array
from nearproof.progress import Progress

_FILTER = Demo(20_000, 1_000, 192, 16, "uint8", SIFT_DEMO.finish, seed=4)
_OOD = Demo(20_000, 3_000, 200, 24, "float32", LAION_DEMO.finish, seed=5, query_shift=0.8)
_STREAMING = Demo(24_000, 400, 100, 16, "float32", LAION_DEMO.finish, seed=6)
_TAGS, _TAGS_DRAWN, _LEAST_MATCHES = 2_000, 12, 10
_JUDGED = 1_000
_REGIONS = 4
_VERSION = 1  # Of the recipes.
Files = tuple[Location, Location, None]
_Contents = list[Array | SparseRows | str]


def fetch_filter_demo(progress: Progress, _: object) -> Files:
    names = "base.u8bin", "query.public.u8bin", "base.metadata.spmat", "query.metadata.public.spmat"
    return _fetch("filter-demo", names, _tagged, progress)


def fetch_ood_demo(progress: Progress, _: object) -> Files:
    names = "base.fbin", "query.public.fbin", "query.learn.fbin"
    return _fetch("ood-demo", names, _foreign, progress)


def fetch_streaming_demo(progress: Progress, _: object) -> Files:
    return _fetch("streaming-demo", ("base.fbin", "query.fbin", "runbook.yaml"), _stream, progress)


def _fetch(
    demo: str, names: tuple[str, ...], make: Callable[[], _Contents], progress: Progress
) -> Files:
    folder = cache_path("demos", cache_name(demo, _VERSION))

    def generate() -> None:
        progress("Generating demo data", 0, 1)
        for name, content in zip(names, make(), strict=True):
            _write(folder / name, content)
        progress("Generating demo data", 1, 1)

    for name in reversed(names):
        make_once(folder / name, generate, progress)
    return Location(folder / names[0]), Location(folder / names[1]), None


def _write(path: Path, content: Array | SparseRows | str) -> None:
    if isinstance(content, str):
        with atomic_write(path) as file:
            file.write(content.encode())
    elif isinstance(content, np.ndarray):
        write_bin(path, content.shape[1], [content])
    else:
        write_csr(path, content.shape, content.nnz, [content])


def _regions(points: Array, count: int) -> Array:
    """Which of the first `count` points each is nearest to."""
    centres = points[:count]
    return np.asarray(((centres**2).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1))


def _tagged() -> _Contents:
    """Tags follow Zipf's law, and half of a row's are those of its region of the space.

    A query asks for one or two of its own, so that from 10 rows to a third of them match.
    """
    points, rows, rng = _FILTER.draw(), _FILTER.rows, np.random.default_rng(_FILTER.seed)
    weights, shape = 1 / (np.arange(_TAGS) + 4.0), (len(points), _TAGS_DRAWN // 2)
    weights /= weights.sum()
    local = rng.choice(_TAGS, (100, 30), p=weights)
    of_region = local[_regions(points, 100)[:, None], rng.integers(30, size=shape)]
    drawn = np.hstack([of_region, rng.choice(_TAGS, shape, p=weights)])
    tags = _as_tags(list(drawn[:rows]))
    lists, asked = tags.tocsc(), []
    having = np.split(lists.indices, lists.indptr[1:-1])
    for own in drawn[rows:]:
        pairs = rng.choice(own, (20, 2))
        pairs[:, 1] = pairs[:, 1 if rng.random() < 0.5 else 0]
        enough = (p for p in pairs if np.isin(having[p[0]], having[p[1]]).sum() >= _LEAST_MATCHES)
        asked.append(next(enough, np.zeros(1, int)))
    return [*np.split(points.astype(np.uint8), [rows]), tags, _as_tags(asked)]


def _as_tags(lists: list[Array]) -> SparseRows:
    columns, ends = np.concatenate(lists), np.cumsum([0, *map(len, lists)])
    tags = sparse_rows(np.ones(len(columns)), columns, ends, _TAGS)
    tags.sum_duplicates()
    tags.data[:] = 1
    return tags


def _foreign() -> _Contents:
    """Rows of uneven length, then the judged queries, then the samples."""
    points = _OOD.draw().astype(np.float32)
    points[: _OOD.rows] *= np.random.default_rng(_OOD.seed).uniform(0.8, 1, (_OOD.rows, 1))
    return [*np.split(points, [_OOD.rows, _OOD.rows + _JUDGED])]


def _stream() -> _Contents:
    """The rows are sorted by region. Two rounds each add a third of every region, and then thin
    out every other. The last thirds replace rows, and some deleted ids come back."""
    rows, queries = np.split(_STREAMING.draw().astype(np.float32), [_STREAMING.rows])
    regions = _regions(rows, _REGIONS)
    ends = np.cumsum([0, *np.bincount(regions)]).tolist()
    spans = [(start, (stop - start) // 3) for start, stop in pairwise(ends)]
    changes: list[dict[str, object]] = []
    alive = most = 0
    for turn in range(2):
        for start, third in spans:
            first = start + turn * third
            changes.append({"operation": "insert", "start": first, "end": first + third})
            most = max(most, alive := alive + third)
        for start, third in spans[turn::2]:
            changes.append({"operation": "delete", "start": start, "end": start + third * 3 // 4})
            alive -= third * 3 // 4
    for (start, third), (other, length) in pairwise(spans[:3]):
        ids, new, count = start + third, other + 2 * length, min(third, length)
        ranges = {"tags_start": ids, "tags_end": ids + count, "ids_start": new}
        changes.append({"operation": "replace", **ranges, "ids_end": new + count})
    changes.append({"operation": "insert", "start": 0, "end": spans[0][1] // 2})
    steps = [step for change in changes for step in (change, {"operation": "search"})]
    book = dict([("max_pts", max(most, alive + spans[0][1] // 2)), *enumerate(steps, 1)])
    text = yaml.safe_dump({"streaming-demo": book}, sort_keys=False)
    return [rows[np.argsort(regions, kind="stable")], queries, text]

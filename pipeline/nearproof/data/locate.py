"""Finds the base vectors, queries and ground truth that a user's words stand for."""

import glob
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from nearproof.data import folders
from nearproof.data.bigann import plain_name
from nearproof.data.catalog import CATALOG, Needs, find_name, gold_name
from nearproof.data.config import CONFIG, config_at, read_config
from nearproof.data.folders import listed
from nearproof.data.formats import Location, Matrix, matrix_keys, open_matrix
from nearproof.data.metrics import cosine_word, declared_distance, lacking, metric_named
from nearproof.data.official import official_name
from nearproof.data.prepare import require_vectors
from nearproof.errors import InputError
from nearproof.progress import Progress, silent

EXACT = "exact"

BASE_KEYS = ("emb", "train")
_QUERY_KEYS_BESIDE_BASE = ("test", "test/queries", "otest/queries", "queries")
QUERY_KEYS = (*_QUERY_KEYS_BESIDE_BASE, "emb")
_UNITS = {"B": 10**9, "M": 10**6, "K": 10**3}
_SISAP_SIZE = re.compile(r"-n=(\d+[KMB]?)\.h5$", re.IGNORECASE)
_USUAL = Needs()
_TEXMEX_BASE = re.compile(r"(.*)base\.[fb]vecs")


@dataclass(frozen=True)
class Found:
    name: str | None
    label: str
    size: str
    base: Matrix
    queries: Matrix
    truth: Location | None
    declared_distance: str | None


@dataclass(frozen=True)
class Origin:
    """What --dataset stands for, with the queries and truth that it names as its own."""

    name: str | None
    label: str
    base: Location
    queries: Location | None = None
    truth: Location | None = None
    """Without `queries`, it is that of the graph."""


def find_origin(dataset: str, needs: Needs, progress: Progress) -> Origin:
    if name := find_name(dataset):
        files = CATALOG[name].fetch(progress, needs)
        return Origin(name, official_name(files[0].path) or name, *files)
    given = _parse_dataset(dataset)
    path = given.path.resolve()
    if config_file := config_at(given.path):
        config, folder = read_config(config_file), config_file.parent
        base = config.base_in(folder)
        beside = (Location(base.path, k) if k else None for k in (config.queries, config.truth))
        return Origin(None, config.dataset_name or folder.resolve().name, base, *beside)
    base = _base_in(given.path) if path.is_dir() else given
    label = path.name if path.is_dir() else label_of(given.path)
    return Origin(None, official_name(base.path.parent.resolve() / base.path.name) or label, base)


def locate(
    dataset: str, queries: str | None, truth: str | None, progress: Progress, needs: Needs = _USUAL
) -> Found:
    """What the user names is taken as it is. The rest is looked for in and beside the dataset."""
    queries_at = Location.parse(queries) if queries else None
    truth_at = Location.parse(truth) if truth and truth != EXACT else None
    needs = replace(needs, queries=not queries, truth=not queries and not truth)
    origin = find_origin(dataset, needs, progress)
    if queries_at is None and origin.queries:
        queries_at, truth_at = origin.queries, truth_at or origin.truth

    base = open_base(origin.base, progress)
    query_matrix = open_matrix(queries_at or _find_queries(base), QUERY_KEYS, progress=progress)
    require_vectors(query_matrix)
    if query_matrix.dim != base.dim:
        raise InputError(
            f"The queries in {query_matrix.location} have {query_matrix.dim:,} dimensions, and "
            f"the vectors in {base.location} have {base.dim:,}."
        )
    if truth == EXACT:
        truth_at = None
    elif not truth_at and folders.holds_vectors(base.location.path):
        files = base.location.path, query_matrix.location.path
        beside = folders.truth_beside(*files, size_of(base), filtered=needs.tags)
        truth_at = Location(beside) if beside else None
    elif not truth_at and not needs.tags:
        truth_at = _find_truth(base.location, query_matrix.location)
    declared = _declared_distance(origin.base.path)
    return Found(origin.name, origin.label, size_of(base), base, query_matrix, truth_at, declared)


def vibe_word(dataset: str | None, metric: str) -> str | None:
    """The `cosine_word` of a user's dataset. No named one declares any, so nothing is fetched."""
    if not dataset or find_name(dataset):
        return None
    return cosine_word(open_base(find_origin(dataset, Needs(), silent).base), metric)


def label_of(file: Path) -> str:
    return Path(_SISAP_SIZE.sub(".h5", plain_name(file).name)).stem


def size_of(base: Matrix) -> str:
    return _size_in_name(base.location.path) or _rounded(base.rows)


def rows_beside(truth: Location) -> int | None:
    """The number of base vectors, if one file of them lies in or beside this truth file."""
    path, pattern = truth.path, None
    if "train" in matrix_keys(path):
        return open_matrix(Location(path, "train")).rows
    if gold := re.match(r"gold-standard-dbsize=(\w+)--", path.name):
        pattern = f"*-n={gold[1]}.h5"
    elif path.name.endswith("groundtruth.ivecs"):
        pattern = glob.escape(path.name.removesuffix("groundtruth.ivecs")) + "base.[fb]vecs"
    bases = [p for p in path.parent.glob(pattern) if "queries" not in p.name] if pattern else []
    return open_matrix(Location(bases[0]), BASE_KEYS).rows if len(bases) == 1 else None


def rows_in(size: str) -> int | None:
    """What a size such as "10M" stands for, roughly."""
    match = re.fullmatch(r"(\d{1,12}(?:\.\d+)?)([KMB]?)", size.upper())
    return round(float(match[1]) * _UNITS.get(match[2], 1)) if match else None


def _declared_distance(path: Path) -> str | None:
    """TEXMEX knows only one."""
    return "euclidean" if _TEXMEX_BASE.fullmatch(path.name) else declared_distance(path)


def open_base(location: Location, progress: Progress = silent) -> Matrix:
    """The files of metrics such as Hamming and Jaccard hold bits and sets, and not vectors."""
    try:
        base = open_matrix(location, BASE_KEYS, progress=progress)
    except InputError as error:
        word = None
        with suppress(InputError):
            word = declared_distance(location.path) if location.path.is_file() else None
        if word and not metric_named(word):
            raise InputError(f"{error} {lacking(word)}") from None
        raise
    require_vectors(base)
    return base


def _parse_dataset(text: str) -> Location:
    try:
        return Location.parse(text)
    except InputError:
        raise InputError(
            f"{text}: no such file or folder, nor one of the datasets {', '.join(CATALOG)}."
        ) from None


def _base_in(folder: Path) -> Location:
    bases = [path for path in folder.glob("*") if _TEXMEX_BASE.fullmatch(path.name)]
    bases = bases or folders.bases_in(folder)
    if len(bases) != 1:
        raise InputError(
            f"{folder} has no {CONFIG}, and is not a TEXMEX folder or one of big-ann with one set "
            "of rows: expected one file such as base.fvecs, base.fbin or base.csr in it, found "
            f"{listed(bases)}. Name the file of base vectors itself."
        )
    return Location(bases[0])


def _find_queries(base: Matrix) -> Location:
    path = base.location.path
    keys = set(matrix_keys(path)) - {base.location.key}
    if key := next((key for key in _QUERY_KEYS_BESIDE_BASE if key in keys), None):
        return Location(path, key)
    candidates = []
    if texmex := _TEXMEX_BASE.fullmatch(path.name):
        candidates = [path.with_name(f"{texmex[1]}query{path.suffix}")]
    elif size := _size_in_name(path):
        others = [p for p in path.parent.glob("*queries*.h5") if not p.name.startswith("gold-")]
        with_gold = [p for p in others if p.with_name(gold_name(size, p.name)).exists()]
        candidates = with_gold or others
    elif folders.holds_vectors(path):
        candidates = folders.queries_in(path.parent)
    candidates = [other for other in candidates if other != path and other.exists()]
    if len(candidates) != 1:
        raise InputError(
            f"{path} holds no queries, and one file of them was expected beside it: "
            f"found {listed(candidates)}. Name them with --queries."
        )
    return Location(candidates[0])


def _find_truth(base: Location, queries: Location) -> Location | None:
    """Only truth that is filed under these very queries."""
    if queries.key and queries.path.samefile(base.path):
        beside = str(PurePosixPath(queries.key).with_name("knns"))
        key = "neighbors" if queries.key == "test" else beside
        return Location(base.path, key) if key in matrix_keys(base.path) else None
    texmex, size = _TEXMEX_BASE.fullmatch(base.path.name), _size_in_name(base.path)
    if texmex and queries.path == base.path.with_name(f"{texmex[1]}query{base.path.suffix}"):
        path = base.path.with_name(f"{texmex[1]}groundtruth.ivecs")
    elif size:
        path = base.path.with_name(gold_name(size, queries.path.name))
    else:
        return None
    return Location(path) if path.exists() else None


def _size_in_name(path: Path) -> str | None:
    return match[1] if (match := _SISAP_SIZE.search(path.name)) else None


def _rounded(rows: int) -> str:
    for suffix, unit in _UNITS.items():
        if rows >= unit:
            return f"{round(rows / unit, 1 if rows < 10 * unit else 0):g}{suffix}"
    return str(rows)

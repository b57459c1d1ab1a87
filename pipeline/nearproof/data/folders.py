"""Finds the files that belong together in a folder of big-ann, by the words in their names.

`query.metadata.public.100K.spmat` has the tags of `query.public.100K.u8bin`, and so on.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from nearproof.data.bigann import plain_name

_VECTORS = re.compile(r".*\.((f|f16|u8|i8)?bin|csr)|(data|queries)_\d+_\d+")
_TAGS = re.compile(r".*(\.spmat|metadata(.*\.csr|[_\d]+))")
_QUERIES = re.compile(r"quer(y|ies)")
_SAMPLES = re.compile(r"(?<![a-z])(learn|train)(?![a-z])")
_PRIVATE = re.compile(r"private|hidden|heldout")
_TRUTH = re.compile(r"(?<![a-z])(gt|groundtruth)(?![a-z])")


def holds_vectors(path: Path) -> bool:
    name = _name(path)
    return bool(_VECTORS.fullmatch(name)) and not _TRUTH.search(name) and "metadata" not in name


def bases_in(folder: Path) -> list[Path]:
    return [path for path in _vectors_in(folder) if not _has(path, _QUERIES, _SAMPLES)]


def queries_in(folder: Path) -> list[Path]:
    """The public ones. Where a folder has both, `testQuery` are the private ones."""
    found = [
        p for p in _vectors_in(folder) if _has(p, _QUERIES) and not _has(p, _SAMPLES, _PRIVATE)
    ]
    return [path for path in found if not _name(path).startswith("test")] or found


def samples_in(folder: Path) -> list[Path]:
    """Queries that an entry may train on, the largest file first."""
    found = [path for path in _vectors_in(folder) if _has(path, _QUERIES) and _has(path, _SAMPLES)]
    return sorted(found, key=lambda path: -path.stat().st_size)


def tags_beside(vectors: Path) -> list[Path]:
    files = _files_in(vectors.parent, _TAGS)
    if named_alike := [path for path in files if _words(path) == _words(vectors)]:
        return named_alike
    is_query = _has(vectors, _QUERIES)
    if [vectors] != (queries_in if is_query else bases_in)(vectors.parent):
        return []
    return [p for p in files if _has(p, _QUERIES) == is_query and not _has(p, _SAMPLES, _PRIVATE)]


def truth_beside(base: Path, queries: Path, size: str, *, filtered: bool) -> Path | None:
    """The file that big-ann keeps for these very rows and queries. `size` is such as "10M"."""
    names = []
    if part := re.match(r"query\.(public|private\.\d+|private)\.", _name(queries)):
        prefix = "" if filtered or not tags_beside(base) else r"unfiltered\."
        names.append(rf"{prefix}gt\.{re.escape(part[1])}\.ibin")
    if part := re.fullmatch(r"queries\.(\w+)\.csr", _name(queries)):
        names.append(re.escape(f"{_name(base).removesuffix('.csr')}.{part[1]}.gt"))
    if filtered == bool(tags_beside(base)) and queries_in(base.parent) == [queries]:
        names += [rf"[^.]+-{re.escape(size.lower())}", r"clu_\w+_gt100", r"gt_\d+_\d+_\d+"]
    for name in names:
        if found := _files_in(queries.parent, re.compile(name)):
            return found[0]
    return None


def listed(paths: Iterable[Path]) -> str:
    return ", ".join(sorted(path.name for path in paths)) or "none"


def _files_in(folder: Path, named: re.Pattern[str]) -> list[Path]:
    """An archive counts only until it has been unpacked."""
    files = {
        path for path in folder.glob("[!.]*") if named.fullmatch(_name(path)) and path.is_file()
    }
    return sorted(p for p in files if not (p.suffix == ".gz" and p.with_suffix("") in files))


def _vectors_in(folder: Path) -> list[Path]:
    return list(filter(holds_vectors, _files_in(folder, _VECTORS)))


def _name(path: Path) -> str:
    return plain_name(path).name.lower().removesuffix(".gz")


def _has(path: Path, *patterns: re.Pattern[str]) -> bool:
    return any(pattern.search(_name(path)) for pattern in patterns)


def _words(path: Path) -> list[str]:
    return [word for word in re.split(r"[._-]", Path(_name(path)).stem) if word != "metadata"]

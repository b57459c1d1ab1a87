"""Reads and writes the official layout, which docs/multilingual.md describes."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, StringConstraints, ValidationError

from nearproof.data.cache import atomic_write
from nearproof.errors import InputError
from nearproof.kinds.multilingual.pools import Floats, Pool, Rows, Vectors
from nearproof.progress import Progress

Split = Literal["development", "heldout"]
TEXT_FOLDERS = ("train", "probe")
TEXT_SUFFIX = ".vectors.npy"
BLOCK_BYTES = 32 << 20


class _Line(BaseModel, coerce_numbers_to_str=True):
    id: str


class _Item(_Line):
    language: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]{1,32}$")]


class _Label(_Line):
    id: str = Field(alias="query_id")
    relevant_doc_ids: list[str] = Field(min_length=1)


L = TypeVar("L", bound=_Line)


@dataclass(frozen=True)
class _Documents:
    vectors: Vectors  # in the order of their ids, which is the order in which ties rank
    rows: Mapping[str, int]
    file_rows: Rows


class Folder:
    """A dataset. Opening it reads the documents; a split is read only when it is asked for."""

    def __init__(self, path: Path, k: int) -> None:
        self.path = path
        self.dim = 0
        self._pools = {
            folder.name: self._read_documents(folder, k)
            for folder in _visible(path / "corpus", "*/")
        }
        if not self._pools:
            raise InputError(f"{path / 'corpus'} holds no pool: expected <name>/documents.jsonl.")
        self._texts = [
            (file.name.removesuffix(TEXT_SUFFIX), file, len(self._open(file)))
            for folder in TEXT_FOLDERS
            for file in _visible(path / folder, f"*{TEXT_SUFFIX}")
        ]
        self._languages = {code for code, _, rows in self._texts if rows}.union(
            *(pool.vectors.languages.tolist() for pool in self._pools.values())
        )

    @property
    def text_files(self) -> list[Path]:
        return [file for _, file, _ in self._texts]

    def numbered(self, rows: Sequence[Rows]) -> Rows:
        """Each pool's rows as positions in all documents.jsonl, end to end. -1 stays -1."""
        numbers, start = [], 0
        for pool, its_rows in zip(self._pools.values(), rows, strict=True):
            numbers.append(np.where(its_rows < 0, -1, start + pool.file_rows[its_rows]))
            start += len(pool.rows)
        return np.concatenate(numbers)

    def names(self) -> list[Path]:
        """Of the files that are read, within the folder."""
        listed = (
            self.path / part / pool / name
            for part in ("corpus", *get_args(Split))
            for pool in self._pools
            for name in ("documents.jsonl", "queries.jsonl", "qrels.jsonl", "vectors.npy")
        )
        return [p.relative_to(self.path) for p in (*listed, *self.text_files) if p.is_file()]

    def hashes(self) -> dict[str, str]:
        """A SHA-256 for each top folder, of the files in it that are read."""
        digests: dict[str, hashlib._Hash] = defaultdict(hashlib.sha256)
        for name in self.names():
            with (self.path / name).open("rb") as file:
                content = hashlib.file_digest(file, "sha256").digest()
            digests[name.parts[0]].update(bytes(name) + b"\0" + content)
        return {part: digest.hexdigest() for part, digest in digests.items()}

    def pools(self, split: Split) -> list[Pool]:
        """Every pool by name, with the queries that `split` has about it, which may be none."""
        for folder in _visible(self.path / split, "*/"):
            if folder.name not in self._pools:
                raise InputError(f"{folder} has queries about no pool: corpus/ lacks that name.")
        return [self._read_queries(self.path / split / name) for name in self._pools]

    def texts(self, progress: Progress) -> Iterator[tuple[str, Floats]]:
        """The unlabelled vectors, in blocks of one language."""
        step = max(1, BLOCK_BYTES // (4 * self.dim))
        done, total = 0, sum(rows for *_, rows in self._texts)
        for code, file, rows in self._texts:
            for start in range(0, rows, step):
                # Mapped anew for each block, or the pages already read would stay resident.
                block = _checked(self._open(file)[start : start + step], file, start)
                yield code, block
                done += len(block)
                progress("Reading the training vectors", done, total)

    def _read_documents(self, folder: Path, k: int) -> _Documents:
        ids, vectors = self._read_items(folder / "documents.jsonl")
        if len(ids) < k:
            raise InputError(f"{folder} has {len(ids)} documents, too few to rank the top {k}.")
        order = np.array(sorted(range(len(ids)), key=ids.__getitem__))
        return _Documents(vectors[order], {ids[at]: row for row, at in enumerate(order)}, order)

    def _read_queries(self, folder: Path) -> Pool:
        documents = self._pools[folder.name]
        if not folder.is_dir():
            return Pool(folder.name, documents.vectors, documents.vectors[:0], np.full((0, 1), -1))
        listing, qrels = folder / "queries.jsonl", folder / "qrels.jsonl"
        ids, queries = self._read_items(listing)
        if unknown := set(queries.languages.tolist()) - self._languages:
            raise InputError(
                f"{listing}: unknown language code {min(unknown)!r}. The documents and the "
                f"training vectors have {', '.join(sorted(self._languages))}."
            )
        labels = {label.id: label.relevant_doc_ids for label in _read_lines(qrels, _Label)}
        relevant = np.full((len(ids), max(map(len, labels.values()), default=1)), -1)
        for query, row in zip(ids, relevant, strict=True):
            if query not in labels:
                raise InputError(f"{qrels} has no line for the query {query!r}.")
            if missing := [name for name in labels[query] if name not in documents.rows]:
                raise InputError(f"{qrels}: {query!r} names {missing[0]!r}, which no document is.")
            found = sorted({documents.rows[name] for name in labels[query]})
            row[: len(found)] = found
        return Pool(folder.name, documents.vectors, queries, relevant)

    def _read_items(self, listing: Path) -> tuple[list[str], Vectors]:
        items, file = _read_lines(listing, _Item), listing.with_name("vectors.npy")
        values = self._open(file)
        if len(values) != len(items):
            raise InputError(f"{file} has {len(values)} rows, but {listing} lists {len(items)}.")
        languages = np.array([item.language for item in items], np.str_)
        return [item.id for item in items], Vectors(_checked(values, file), languages)

    def _open(self, file: Path) -> NDArray[Any]:
        try:
            values: NDArray[Any] = np.lib.format.open_memmap(file, "r")
        except OSError as error:
            raise InputError(f"{file}: {error.strerror}.") from None
        except ValueError as error:
            raise InputError(f"{file} is cut short, or is not a .npy file: {error}.") from None
        if values.ndim != 2 or not values.shape[1] or values.dtype.kind not in "fiu":
            raise InputError(
                f"{file} holds {values.dtype} of shape {values.shape}, expected rows of numbers."
            )
        self.dim = self.dim or values.shape[1]
        if values.shape[1] != self.dim:
            raise InputError(f"{file} has {values.shape[1]} dimensions, the first pool {self.dim}.")
        return values


def _visible(folder: Path, pattern: str) -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))


def _checked(values: NDArray[Any], file: Path, first_row: int = 0) -> Floats:
    with np.errstate(over="ignore"):
        block = np.array(values, np.float32)
        squares = np.einsum("ij,ij->i", block, block)
    if len(bad := np.flatnonzero(~np.isfinite(squares) | (squares == 0))):
        raise InputError(f"{file}: row {first_row + bad[0]} is zero, or is not finite in float32.")
    return block


def _read_lines(path: Path, model: type[L]) -> list[L]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        problem = f"{error.reason} at byte {error.start}"
        raise InputError(f"{path}: {problem}. Save it as UTF-8.") from None
    lines: dict[str, L] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            parsed = model.model_validate_json(line)
        except ValidationError as error:
            fault = error.errors()[0]
            where = ".".join(map(str, fault["loc"])) or "expected one JSON object a line"
            raise InputError(f"{path}, line {number}: {where}: {fault['msg']}.") from None
        if lines.setdefault(parsed.id, parsed) is not parsed:
            raise InputError(f"{path}, line {number}: the id {parsed.id!r} is given twice.")
    return list(lines.values())


def write_pools(folder: Path, pools: Sequence[Pool], split: Split) -> None:
    """Writes the documents, and the queries as `split`. Ids are row numbers, and sort as such."""
    for pool in pools:
        _write_items(folder / "corpus" / pool.name / "documents.jsonl", pool.documents, "d")
        _write_items(folder / split / pool.name / "queries.jsonl", pool.queries, "q")
        labels = (
            {"query_id": f"q{row:09}", "relevant_doc_ids": [f"d{at:09}" for at in ids if at >= 0]}
            for row, ids in enumerate(pool.relevant)
        )
        _write_lines(folder / split / pool.name / "qrels.jsonl", labels)


def write_array(path: Path, values: NDArray[Any]) -> None:
    with atomic_write(path) as file:
        np.save(file, values)


def _write_items(listing: Path, vectors: Vectors, prefix: str) -> None:
    codes = enumerate(vectors.languages.tolist())
    _write_lines(listing, ({"id": f"{prefix}{row:09}", "language": code} for row, code in codes))
    write_array(listing.with_name("vectors.npy"), vectors.values)


def _write_lines(path: Path, lines: Iterable[Mapping[str, object]]) -> None:
    with atomic_write(path) as file:
        file.writelines(json.dumps(line).encode() + b"\n" for line in lines)

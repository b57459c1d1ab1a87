"""Turns arrays and classes into the files that a run takes."""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import TypeAdapter, ValidationError

from nearproof.api.class_source import source_of
from nearproof.data.cache import atomic_write, cache_path, is_whole, require_space
from nearproof.data.sparse import write_csr
from nearproof.errors import InputError
from nearproof.paths import expand_home
from nearproof.runs.request import Request
from nearproof.spec.git import GitSource, submission_of
from nearproof.spec.limits import Overrides
from nearproof.spec.task import Flavour

Submitted = str | PathLike[str] | GitSource | type
_Data = str | PathLike[str] | ArrayLike | None
_Path = str | PathLike[str] | None
_ROWS_A_BLOCK = 1 << 16


class Options(TypedDict, total=False):
    """Those of `nearproof run`. `settings` go to the class's `__init__`."""

    dataset: _Data
    queries: _Data
    truth: _Data
    glue: Sequence[str | PathLike[str]]
    settings: Mapping[str, Any]
    requirements: Sequence[str]
    algorithm: str | None
    memory: str | int | None
    cpus: float | None
    timeout: str | float | None
    rehearse: bool
    tier: _Path
    seed: int
    flavour: Flavour
    strict: bool
    probes: Sequence[int]
    audit: _Path
    out: _Path
    resume: bool
    recheck: bool
    keep_index: bool
    index_from: _Path


def request_for(
    task: str | PathLike[str], submission: Submitted | None, options: Options
) -> Request:
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if unknown := sorted(given.keys() - Options.__optional_keys__):
        known = ", ".join(sorted(Options.__optional_keys__))
        raise InputError(f"there is no option {unknown[0]!r}, only {known}")
    cpus, memory, timeout = (given.pop(name, None) for name in ("cpus", "memory", "timeout"))
    given["overrides"] = Overrides.parse(cpus, memory, timeout, given.pop("rehearse", False))
    glue = given.pop("glue", ())
    word = _as_file(submission) if isinstance(submission, type) else submission
    glue = [glue] if isinstance(glue, str | PathLike) else glue
    given |= {"task": task, "submission": submission_of(word, glue)}
    for name, value in given.items():
        if isinstance(value, str | PathLike):
            text = os.fspath(value)
            given[name] = str(expand_home(text)) if text.startswith("~") else text
        elif name in ("dataset", "queries", "truth"):
            given[name] = str((_saved_sparse if hasattr(value, "tocsr") else _saved)(name, value))
    if isinstance(given.get("settings"), Mapping):
        given["settings"] = {key: _plain(value) for key, value in given["settings"].items()}
    try:
        return TypeAdapter(Request).validate_python(given)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None


def _plain(value: object) -> object:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _as_file(index_class: type) -> Path:
    """A folder in the cache, named by its content."""
    name, code = index_class.__name__, source_of(index_class).encode()
    folder = cache_path("classes", hashlib.sha256(code).hexdigest()[:24])
    manifest = f"name: '{name[:100]}'\nentry: 'entry.py:{name}'\n".encode()
    for file_name, content in (("entry.py", code), ("submission.yaml", manifest)):
        with atomic_write(folder / file_name) as file:
            file.write(content)
    return folder


def _saved(name: str, values: ArrayLike) -> Path:
    """A file in the cache, named by its content, so that the run can be reproduced."""
    array = np.asarray(values)
    if array.ndim != 2 or array.dtype.kind not in "iuf":
        found = f"{array.dtype} of shape {array.shape}"
        raise InputError(f"{name} is an array of {found}, expected a matrix of numbers")
    blocks = (array[at : at + _ROWS_A_BLOCK] for at in range(0, len(array), _ROWS_A_BLOCK))
    if not is_whole(path := _place(f"{name}.npy", array, blocks)):
        require_space(path, array.nbytes, f"a copy of the {name}")
        with atomic_write(path) as file:
            np.save(file, array)
    return path


def _saved_sparse(name: str, values: Any) -> Path:
    rows = values.tocsr()
    if not is_whole(path := _place(f"{name}.csr", rows, (rows.indptr, rows.indices, rows.data))):
        write_csr(path, rows.shape, rows.nnz, [rows])
    return path


def _place(file: str, matrix: Any, parts: Iterable[NDArray[Any]]) -> Path:
    """The hash is in the file's name too, because that labels the run's data."""
    digest = hashlib.sha256(repr((matrix.shape, matrix.dtype.str)).encode())
    for part in parts:
        digest.update(np.ascontiguousarray(part).data)
    name = digest.hexdigest()
    return cache_path("arrays", name[:24]) / file.replace(".", f"-{name[:6]}.")

"""Tells the data and ground truth that lie in a submission's folder from its own files."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import h5py

from nearproof.data.formats import inspect_hdf5, is_hdf5, own_datasets
from nearproof.data.vectors import Array
from nearproof.errors import InputError
from nearproof.runs import traces

_DATA_NAME = re.compile(
    r"(.*[-_.])?(base|learn|(test)?query|queries|groundtruth|gt)(\d+[KMB]?)?([-_.].*)?"
    r"\.([fbi]vecs|csr|spmat|(f|f16|u8|i8|i)bin)(\.gz|\.crop_nb_\d+)?"
    r"|.*\.gt\d*|.*_gt\d+|(text2image|msturing-gt)-\d+M|.*-clustered\d*\.fbin"
    r"|.*-n=\d+[KMB]?(-.*)?\.h5|qrels\.jsonl",
    re.IGNORECASE,
)
"""As TEXMEX, big-ann, SISAP and Search-SWE name their files."""
_DATA_KEY = re.compile(r"(train|test|queries|\w*test/queries)(/indptr)?")
_TRUTH_KEY = re.compile(r"neighbors|(.*/)?knns")
_COMPARED_BYTES = 1 << 20
_MOST_LISTED = 8


class Withheld:
    """A test for the files of the submission in `source`. It remembers those that it refused.

    `data` are the files and folders that no stage may see. `answers` are the ids of the true
    neighbours, and `queries` dense vectors. The first rows of either are enough.
    """

    def __init__(
        self,
        source: Path,
        data: Iterable[Path] = (),
        answers: Array | None = None,
        queries: Array | None = None,
    ) -> None:
        self.source, self._root = source, source.resolve()
        self._data = {path.resolve() for path in data} - {self._root, *self._root.parents}
        self._originals: dict[int, list[Path]] = defaultdict(list)
        self._above = {parent for path in self._data for parent in path.parents}
        # A dataset's folder may hold more than the parts that are named.
        for path in self._data - self._above:
            for file in filter(os.path.isfile, [path, *path.rglob("*")]):
                self._originals[file.stat().st_size].append(file)
        groups = [] if answers is None else list(traces.answer_runs(answers))
        if queries is not None and queries.shape[1] >= traces.RUN:
            groups.append(queries[: traces.ROWS, : traces.RUN])
        self._traces = traces.Traces(groups)
        self.found: set[Path] = set()
        """Relative to `source`."""

    def __call__(self, name: Path) -> bool:
        """`name` is relative to `source`. A symlink is judged by what it leads to."""
        path = Path(os.path.realpath(self.source / name))
        if holder := next((each for each in (path, *path.parents) if each in self._data), None):
            is_inside = holder != path and holder.is_relative_to(self._root)
            self.found.add(holder.relative_to(self._root) if is_inside else name)
            return True
        leads_out = not path.is_relative_to(self._root)
        leads_to_data = leads_out and path in self._above
        with suppress(OSError):  # copying it will say why it cannot be read
            if leads_to_data or (path.is_file() and self._is_data(path)):
                self.found.add(name)
                return True
        return False

    def notes(self, copy: str) -> list[str]:
        """`copy` begins the sentence."""
        reason = "Data and ground truth are never copied with a submission."
        return [f"{copy} {listed(sorted(self.found))}. {reason}"] if self.found else []

    def _is_data(self, path: Path) -> bool:
        if _DATA_NAME.fullmatch(path.name):
            return True
        if not (size := path.stat().st_size):
            return False
        if any(_ends(path) == _ends(original) for original in self._originals.get(size, ())):
            return True
        if path.suffix == ".py":  # the entry cannot run without its code
            return False
        if is_hdf5(path):
            with suppress(InputError):
                return inspect_hdf5(path, self._holds_data)
        return bool(self._traces) and self._traces.are_in(traces.file_arrays(path))

    def _holds_data(self, file: h5py.File) -> bool:
        return any(_data_keys(file)) or self._traces.are_in(traces.hdf5_arrays(file))


def listed(paths: list[Path]) -> str:
    more = f" and {len(paths) - _MOST_LISTED:,} more" * (len(paths) > _MOST_LISTED)
    return ", ".join(repr(str(path)) for path in paths[:_MOST_LISTED]) + more


def _data_keys(file: h5py.File) -> Iterator[str]:
    """Those under which SISAP and ann-benchmarks keep vectors and neighbours."""
    for key, dataset in own_datasets(file).items():
        is_matrix = dataset.ndim == 2 or key.endswith("/indptr")
        is_truth = dataset.dtype.kind in "iu" and _TRUTH_KEY.fullmatch(key)
        if is_matrix and (is_truth or _DATA_KEY.fullmatch(key)):
            yield key


def _ends(path: Path) -> tuple[bytes, bytes]:
    """With its size, they tell a copy without reading a file of many gigabytes."""
    with path.open("rb") as file:
        start = file.read(_COMPARED_BYTES)
        file.seek(max(0, path.stat().st_size - _COMPARED_BYTES))
        return start, file.read()

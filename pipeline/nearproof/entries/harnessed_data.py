"""What an entry of big-ann-benchmarks finds in `benchmark.datasets`: no queries, and no truth."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearproof.errors import InvalidOutput
from nearproof.neighbours.guest.context import Context
from nearproof.neighbours.guest.packing import as_csr

DATA = "data"
_SUFFIXES = {"uint8": "u8bin", "int8": "i8bin", "float32": "fbin"}
_FOLDERS = {"yfcc": "yfcc100M", "text2image": "text2image1B", "sparse": "sparse"}
"""By the first word of a dataset's name. Some entries spell these out."""
_SAMPLES = "query.learn.50M.fbin"
_SECRETS = ("qs_", "gt_", "get_queries", "get_groundtruth", "get_private_", "private_")
_HEADER_BYTES, _ROWS_AT_ONCE = 8, 1 << 16


class Datasets:
    """`DATASETS`. Every name leads to the run's data."""

    only: "HarnessDataset | None" = None

    def __getitem__(self, name: str) -> Any:
        if not self.only:
            raise InvalidOutput(f"The entry asked for the dataset {name}, and gets only its steps")
        return lambda: self.only


class HarnessDataset:
    nq = 100_000
    """The most queries of any track. Entries size their buffers by it."""

    def __init__(self, name: str, xb: Any, context: Context) -> None:
        self._name, self._xb, self._context = name, xb, context
        self._is_dense = isinstance(xb, np.ndarray)
        self.nb, self.d = map(int, xb.shape)
        self.dtype = xb.dtype.name if xb.dtype.name in _SUFFIXES else "float32"
        self.basedir = f"{DATA}/{_FOLDERS.get(name.partition('-')[0], 'dataset')}"
        self.ds_fn = f"base.{_SUFFIXES[self.dtype] if self._is_dense else 'csr'}"
        self.ds_metadata_fn = "base.metadata.spmat"
        self.files: list[Path] = []
        (context.scratch_dir / self.basedir).mkdir(parents=True, exist_ok=True)
        self._lay(self.ds_fn, xb if self._is_dense else context.dataset_path, self.dtype)
        self._lay(self.ds_metadata_fn, context.beside_paths.get("tags"))
        self._lay(_SAMPLES, context.sample_queries)

    def _lay(self, name: str, source: NDArray[Any] | Path | None, dtype: str = "float32") -> None:
        """A link to a file that has the official form, or else a copy in that form."""
        if source is None:
            return
        self.files.append(path := Path(self.basedir, name))
        if isinstance(source, Path):
            return path.symlink_to(source)
        header = np.array(source.shape, "<u4").tobytes()
        if isinstance(source, np.memmap) and source.filename and source.dtype == dtype:
            whole = Path(source.filename)
            with whole.open("rb") as file:
                is_alone = whole.stat().st_size == _HEADER_BYTES + source.nbytes
                if is_alone and file.read(_HEADER_BYTES) == header:
                    return path.symlink_to(whole)
        with path.open("wb") as copy:
            copy.write(header)
            for start in range(0, len(source), _ROWS_AT_ONCE):
                copy.write(source[start : start + _ROWS_AT_ONCE].astype(dtype).tobytes())
        return None

    def __getattr__(self, name: str) -> Any:
        if name.startswith(_SECRETS):
            raise InvalidOutput(
                f"The entry asked its dataset for {name}, and may see no queries or truth there"
            )
        raise AttributeError(f"nearproof's dataset has no {name}")

    def __str__(self) -> str:
        return f"{self.short_name()}, {self.nb} rows of {self.d} {self.dtype}"

    def short_name(self) -> str:
        return f"{self._name}-{self.nb}"

    def distance(self) -> str:
        return "euclidean" if self._context.metric == "l2" else "ip"

    def search_type(self) -> str:
        return "knn_filtered" if "tags" in self._context.beside_paths else "knn"

    def data_type(self) -> str:
        return "dense" if self._is_dense else "sparse"

    def default_count(self) -> int:
        return self._context.k

    def get_dataset_fn(self) -> str:
        return f"{self.basedir}/{self.ds_fn}"

    def get_dataset(self) -> Any:
        return self.get_data_in_range(0, self.nb)

    def get_dataset_iterator(self, bs: int = 512, split: tuple[int, int] = (1, 0)) -> Iterator[Any]:
        first, end = (self.nb * part // split[0] for part in (split[1], split[1] + 1))
        return (self.get_data_in_range(row, min(row + bs, end)) for row in range(first, end, bs))

    def get_data_in_range(self, start: int, end: int) -> Any:
        if self._is_dense:
            return np.ascontiguousarray(self._xb[start:end], self.dtype)
        return as_matrix(self._xb[start:end])

    def get_dataset_metadata(self) -> Any:
        return as_matrix(as_csr(np.fromfile(self._context.beside_paths["tags"], np.int32)))

    def get_query_train(self, maxn: int = 10**6) -> NDArray[np.float32]:
        if self._context.sample_queries is None:
            raise InvalidOutput("The entry asked for sample queries, and the dataset has none")
        return np.array(self._context.sample_queries[:maxn], np.float32)


def as_matrix(rows: Any) -> Any:
    """The harness hands out SciPy's older class, which has `getrow` and another `*`."""
    from scipy.sparse import csr_matrix  # dense rows need no SciPy

    return csr_matrix(rows)

"""Calls an entry of big-ann-benchmarks as its harness does. It runs under that image's Python."""

import importlib
import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from nearproof.entries.adapted import NOT_FINITE, filled, padded
from nearproof.entries.harnessed_data import DATA, Datasets, HarnessDataset, as_matrix
from nearproof.neighbours.guest.context import Context
from nearproof.sandbox.guest.portable import WORKER

_SETTINGS_FILE = "settings-v1.json"


class _Caller:
    package: ClassVar[Path]
    """The copy of the checkout, which a subclass names."""

    def __init__(self, dim: int, context: Context, **settings: Any) -> None:
        self._context, self._settings = context, {"dim": dim, **settings}
        self._data, self._datasets = context.scratch_dir / DATA, Datasets()
        self._dtype: Any = None
        self._data.mkdir(exist_ok=True)
        if not Path.cwd().samefile(context.scratch_dir):
            if os.path.lexists(DATA):  # the harness mounts its own over it
                Path(DATA).rename(f"{DATA}-{os.urandom(4).hex()}")
            Path(DATA).symlink_to(self._data)
        self._supply_modules()

    def _supply_modules(self) -> None:
        """The checkout's `benchmark`, with a `datasets` of ours."""
        benchmark, datasets = ModuleType("benchmark"), ModuleType("benchmark.datasets")
        vars(benchmark).update(__path__=[str(self.package / "benchmark")], datasets=datasets)
        facts = {"DATASETS": self._datasets, "BASEDIR": f"{DATA}/", "CONTEXT": self._context}
        vars(datasets).update(facts, __getattr__=_from_its_helpers)
        sys.modules.update({module.__name__: module for module in (benchmark, datasets)})
        sys.path[:0] = [str(self.package), str(Path.cwd())]
        if WORKER in sys.path:  # an exported entry's image has a nearproof of its own
            sys.path.remove(WORKER)
            for name in [name for name in sys.modules if name.partition(".")[0] == "nearproof"]:
                del sys.modules[name]

    def _construct(self) -> None:
        settings, context = self._settings, self._context
        metric = "euclidean" if context.metric == "l2" else "ip"
        values = {"@metric": metric, "@dimension": settings["dim"], "@count": context.k}
        entry_class = getattr(importlib.import_module(settings["module"]), settings["constructor"])
        self._entry = entry_class(*filled(settings["arguments"], values | NOT_FINITE))
        self._arguments: list[Any] | None = None

    def _set(self, arguments: list[Any] | None) -> None:
        if arguments and arguments != self._arguments:
            self._entry.set_query_arguments(*filled(arguments, NOT_FINITE))
            self._arguments = arguments

    def search(
        self, xq: Any, k: int, tags: Any = None, arguments: list[Any] | None = None
    ) -> tuple[None, NDArray[np.int64]]:
        self._set(arguments)
        xq = xq.astype(self._dtype, copy=False) if isinstance(xq, np.ndarray) else as_matrix(xq)
        if tags is None:
            self._entry.query(xq, k)
        else:
            self._entry.filtered_query(xq, as_matrix(tags), k)
        # Some keep one array, with room for all the queries.
        return None, padded(self._entry.get_results()[: xq.shape[0]], k)


class Harnessed(_Caller):
    """For the tracks filter, ood and sparse. Its saved index is what the entry wrote in data/."""

    def add(self, xb: Any, tags: Any = None) -> None:
        self._open(xb)
        if not self._has_loaded():
            self._entry.fit(self._settings["dataset"])
        self.is_savable = any(self._written())

    def save(self, folder: Path) -> None:
        for path in list(self._written()):
            target = folder / DATA / path.relative_to(self._data)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, target)
        (folder / _SETTINGS_FILE).write_text(json.dumps(self._settings))

    @classmethod
    def load(cls, folder: Path, xb: Any, context: Context) -> "Harnessed":
        loaded = cls(context=context, **json.loads((folder / _SETTINGS_FILE).read_text()))
        shutil.copytree(folder / DATA, loaded._data, True, None, os.symlink, dirs_exist_ok=True)
        loaded._open(xb)
        if not loaded._has_loaded():
            print("load_index() did not take the files that fit() left, so fit() runs again.")
            shutil.rmtree(loaded._data)
            loaded.add(xb)
        return loaded

    def _open(self, xb: Any) -> None:
        self._dataset = self._datasets.only = HarnessDataset(
            self._settings["dataset"], xb, self._context
        )
        self._dtype = self._dataset.dtype
        self._construct()

    def _has_loaded(self) -> bool:
        return bool(self._entry.load_index(self._settings["dataset"]))

    def _written(self) -> Iterator[Path]:
        ours = {self._context.scratch_dir / path for path in self._dataset.files}
        files = (path for path in self._data.rglob("*") if path.is_symlink() or path.is_file())
        return (path for path in files if path not in ours)


class HarnessedStream(_Caller):
    def __init__(self, dim: int, context: Context, **settings: Any) -> None:
        super().__init__(dim, context, **settings)
        assert context.stream
        self._dtype = context.stream.dtype
        self._construct()
        self._entry.setup(self._dtype, context.stream.max_pts, dim)
        self._set(context.stream.probe.get("arguments"))
        if hasattr(self._entry, "replace"):
            self.replace = lambda xb, ids: self._entry.replace(*self._rows(xb, ids))

    def insert(self, xb: NDArray[Any], ids: NDArray[np.int64]) -> None:
        self._entry.insert(*self._rows(xb, ids))

    def delete(self, ids: NDArray[np.int64]) -> None:
        self._entry.delete(ids.astype(np.uint32))

    def _rows(self, xb: NDArray[Any], ids: NDArray[np.int64]) -> tuple[NDArray[Any], NDArray[Any]]:
        return xb.astype(self._dtype, copy=False), ids.astype(np.uint32)


def _from_its_helpers(name: str) -> Any:
    """The real `benchmark.datasets` imports these, and entries take them from there."""
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(importlib.import_module("benchmark.dataset_io"), name)

"""Calls an adapter of ann-benchmarks or VIBE as its own harness does in batch mode."""

import importlib
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from nearproof.errors import InvalidOutput
from nearproof.neighbours.guest.context import Context

NOT_FINITE = {f"@{word}": float(word) for word in ("NaN", "Infinity", "-Infinity")}


class Adapted:
    package: ClassVar[Path]
    """The copy of the checkout's `ann_benchmarks/` or `vibe/`, which a subclass names."""

    def __init__(
        self,
        dim: int,
        context: Context,
        module: str,
        constructor: str,
        arguments: list[Any],
        metric: str,
    ) -> None:
        spec = ModuleSpec(module.partition(".")[0], None, is_package=True)
        spec.submodule_search_locations = [str(self.package)]
        sys.modules[spec.name] = module_from_spec(spec)
        values = {"@metric": metric, "@dimension": dim, "@count": context.k, **NOT_FINITE}
        adapter_class = getattr(importlib.import_module(module), constructor)
        if not hasattr(adapter_class, "fit"):
            raise InvalidOutput(f"{constructor} has no fit(X), and no task gives sample queries")
        self._adapter = adapter_class(*filled(arguments, values))
        self._arguments: list[Any] | None = None

    def add(self, xb: NDArray[Any]) -> None:
        if not isinstance(xb, np.ndarray):
            raise InvalidOutput("An adapter takes only dense vectors, and these are sparse")
        self._adapter.fit(np.array(xb, np.float32))  # a copy, because many scale it in place

    def search(
        self, xq: NDArray[np.float32], k: int, arguments: list[Any] | None = None
    ) -> tuple[None, NDArray[np.int64]]:
        """An adapter returns no distances, so the host computes them."""
        adapter = self._adapter
        if arguments and arguments != self._arguments:
            adapter.set_query_arguments(*filled(arguments, NOT_FINITE))
            self._arguments = arguments
        if hasattr(adapter, "prepare_batch_query"):
            adapter.prepare_batch_query(xq, k)
            adapter.run_batch_query()
            return None, padded(adapter.get_batch_results(), k)
        if hasattr(adapter, "prepare_query"):
            return None, padded([self._prepared(query, k) for query in xq], k)
        if _has_its_own_batches(adapter):
            adapter.batch_query(xq, k)
            with suppress(ValueError):  # VIBE's faiss cannot stack rows of fewer than k ids
                return None, padded(adapter.get_batch_results(), k)
        # The base class's batch is a pool of threads, which few libraries can take or gain from.
        return None, padded([list(adapter.query(query, k)) for query in xq], k)

    def _prepared(self, query: NDArray[np.float32], k: int) -> list[Any]:
        self._adapter.prepare_query(query, k)
        self._adapter.run_prepared_query()
        return list(self._adapter.get_prepared_query_results())


def _has_its_own_batches(adapter: object) -> bool:
    batch_query = getattr(adapter, "batch_query", None)
    return batch_query is not None and not batch_query.__module__.endswith(".base.module")


def filled(argument: Any, values: dict[str, Any]) -> Any:
    if isinstance(argument, list):
        return [filled(each, values) for each in argument]
    if isinstance(argument, dict):
        return {key: filled(each, values) for key, each in argument.items()}
    return values.get(argument, argument)


def padded(rows: Any, k: int) -> NDArray[np.int64]:
    if isinstance(rows, np.ndarray) and rows.shape[1:] == (k,):
        return rows
    ids = np.full((len(rows), k), -1)
    for place, row in zip(ids, rows, strict=True):
        place[: len(row)] = row
    return ids

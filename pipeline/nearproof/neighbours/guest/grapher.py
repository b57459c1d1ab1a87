"""The program of a graph task's stages."""

from typing import Any

import numpy as np

from nearproof.errors import InvalidOutput
from nearproof.neighbours.guest.searcher import Array, Searcher, answer_arrays, answer_until_end
from nearproof.sandbox.guest.channel import Channel, Message
from nearproof.sandbox.guest.worker import progress_to

_SEARCHED_AT_ONCE = 50_000

IS_HELD = True


def serve(channel: Channel) -> None:
    answer_until_end(channel, Grapher(progress_to(channel)))


class Grapher(Searcher):
    def graph(self, params: dict[str, Any]) -> Message:
        """The answer stays here, and the host asks for it block by block."""
        assert self._xb is not None
        self.found: dict[str, Array] = {}  # frees the previous one first
        shape = len(self._xb), self._context.k
        if callable(getattr(self._index, "graph", None)):
            self.found = _shaped(self._index.graph(shape[1], **params), "graph", shape)
        else:
            self.found = self._by_search(self._xb, shape[1], params)
        return Message("graphed", {"has_distances": "distances" in self.found})

    def rows(self, name: str, start: int, stop: int) -> Message:
        return Message("rows", {}, {"values": self.found[name][start:stop]})

    def block(self, rows: range) -> tuple[Array | None, Array]:
        """The distances and ids of some rows, for a caller in this process."""
        found = {name: array[rows.start : rows.stop] for name, array in self.found.items()}
        return found.get("distances"), found["ids"]

    def _by_search(self, xb: Array, k: int, params: dict[str, Any]) -> dict[str, Array]:
        """Asks for one neighbour more, and drops the row itself or else the farthest."""
        whole: dict[str, Array] = {}
        for start in range(0, len(xb), _SEARCHED_AT_ONCE):
            queries = np.array(xb[start : start + _SEARCHED_AT_ONCE], np.float32)
            result = self._index.search(queries, k + 1, **params)
            found = _shaped(result, "search", (len(queries), k + 1))
            is_self = found["ids"] == np.arange(start, start + len(queries))[:, None]
            kept = np.argsort(is_self, axis=1, kind="stable")[:, :k]
            for name, values in found.items():
                if name not in whole:
                    whole[name] = np.empty((len(xb), k), values.dtype)
                whole[name][start : start + len(queries)] = np.take_along_axis(values, kept, 1)
            self._progress("Searching for each row", start + len(queries), len(xb))
        return whole


def _shaped(result: object, method: str, shape: tuple[int, int]) -> dict[str, Array]:
    arrays = answer_arrays(result, method)
    if (found := arrays["ids"].shape) != shape:
        hint = ": leave out the row itself" * (found == (shape[0], shape[1] + 1))
        raise InvalidOutput(f"{method} returned ids of shape {found}, expected {shape}{hint}")
    return {name: array for name, array in arrays.items() if array.shape == shape}

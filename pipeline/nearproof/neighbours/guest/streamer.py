"""The program of a streaming task's stages. A step's rows come with its request."""

import json
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nearproof.errors import InvalidOutput
from nearproof.neighbours.guest.searcher import Array, Searcher, answer_arrays, answer_until_end
from nearproof.neighbours.guest.stream_facts import StreamFacts
from nearproof.progress import silent
from nearproof.sandbox.guest.channel import Channel, Message
from nearproof.sandbox.guest.worker import progress_to

IS_HELD = True
_DONE = Message("done")


def serve(channel: Channel) -> None:
    answer_until_end(channel, Streamer(progress_to(channel)))


class Streamer(Searcher):
    filling_method = "insert"

    def begin(self, settings: dict[str, Any], facts: dict[str, Any], as_float32: bool) -> Message:
        if not hasattr(self._class, "delete"):
            raise InvalidOutput(f"{self._class.__name__} has no method delete(ids)")
        self._facts, self._dtype = StreamFacts(**facts), np.float32 if as_float32 else None
        self._context = replace(self._context, recall_gate=None, stream=self._facts)
        self._context.make_current()
        self._index = self._class(self._facts.dim, **settings, **self._context_for(self._class))
        return _DONE

    def insert(self, start: int, stop: int, xb: Array) -> Message:
        self._index.insert(np.asarray(xb, self._dtype), np.arange(start, stop))
        return _DONE

    def delete(self, start: int, stop: int) -> Message:
        self._index.delete(np.arange(start, stop))
        return _DONE

    def replace(self, start: int, stop: int, xb: Array) -> Message:
        if not callable(getattr(self._index, "replace", None)):
            self.delete(start, stop)
            return self.insert(start, stop, xb)
        self._index.replace(np.asarray(xb, self._dtype), np.arange(start, stop))
        return _DONE

    def ask(self, params: dict[str, Any], xq: Array) -> Message:
        ids = answer_arrays(self._search([xq], params), "search")["ids"]
        return Message("found", {}, {"ids": ids})

    def set_deadline(self, deadline: float) -> Message:
        self._facts.deadline = deadline
        return _DONE


def by_hand(folder: Path) -> tuple[Any, ...]:
    """For try.py in `nearproof shell`: an empty index, rows, their ids, queries, k and a probe."""
    streamer, requests = Streamer(silent), json.loads((folder / "stage.json").read_bytes())
    facts, arrays = requests["begin"]["facts"], np.load(folder / "arrays.npz")
    facts["deadline"] = time.monotonic() + facts["seconds"]
    streamer.open(**requests["open"])
    streamer.begin(**requests["begin"])
    xb, k = np.asarray(arrays["xb"], streamer._dtype), streamer._context.k
    return streamer._index, xb, arrays["ids"], arrays["xq"], k, facts["probe"]

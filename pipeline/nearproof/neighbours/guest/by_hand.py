"""What try.py uses in `nearproof shell`, to call a class as a run would."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from nearproof.neighbours.guest.packing import unpack
from nearproof.neighbours.guest.searcher import Searcher
from nearproof.progress import silent

FACTS, PACKED = "stage.json", "arrays.npy"


class ByHand(Searcher):
    def __init__(self, folder: Path) -> None:
        super().__init__(silent)
        self._facts = json.loads((folder / FACTS).read_bytes())
        self.open(**self._facts["open"])
        self.xb, self.k = self._xb, self._context.k
        self.queries, *self.beside = unpack(self._facts["queries"], np.load(folder / PACKED))

    def index(self) -> Any:
        """Built, or loaded if the shell was opened with --index-from."""
        if saved := self._facts["saved"]:
            self.load(saved)
        else:
            self.build(self._facts["settings"], False)
        return self._index

    def probes(self) -> list[dict[str, Any]]:
        listed = self._facts["probes"] or self.probes_after_load().fields.get("probes") or [{}]
        chosen = self._facts["chosen"]
        return [probe for n, probe in enumerate(listed, 1) if n in chosen or not chosen]

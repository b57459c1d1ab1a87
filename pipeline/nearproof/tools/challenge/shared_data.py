"""A round's data as a visitor gets it: laid out as here, since files find each other by place."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from nearproof.data.cache import cache_name, remembered, stamp
from nearproof.data.config import config_at
from nearproof.runs.kind import map_paths
from nearproof.tools.challenge.seals import Seal
from nearproof.tools.challenge.site.model import DataFile

MAX_BYTES = 50 << 20
"""Of the files that go into a round's archive. GitHub warns of a larger one."""


@dataclass(frozen=True)
class SharedData:
    home: Path
    sealed: Seal

    def sources(self) -> dict[str, str]:
        """The values of --dataset and the rest, for a run's folder that lies beside the files."""
        each = self.sealed.round

        def moved(text: str) -> str:
            return f"../{self._name(Path(text))}" if Path(text).is_absolute() else text

        return {option: map_paths(each.task, word, moved) for option, word in each.words.items()}

    def files(self) -> Iterator[DataFile]:
        """The smallest first. One that is too large has only its name and hash."""
        left_bytes = MAX_BYTES
        for size, path in sorted((path.stat().st_size, path) for path in self._paths):
            sha256 = remembered("hashes", cache_name("file", stamp(path)), partial(_sha256, path))
            left_bytes -= size
            yield DataFile(self._name(path), sha256, path if left_bytes >= 0 else None)

    @cached_property
    def _given(self) -> list[Path]:
        return [path for _, path in self.sealed.round.paths()]

    @cached_property
    def _paths(self) -> set[Path]:
        return {*self.sealed.files, *filter(None, map(config_at, self._given))}

    @cached_property
    def _elsewhere(self) -> str:
        paths = (Path(os.path.normpath(path)) for path in (*self._paths, *self._given))
        return os.path.commonpath([p.parent for p in paths if not p.is_relative_to(self.home)])

    def _name(self, path: Path) -> str:
        if (path := Path(os.path.normpath(path))).is_relative_to(self.home):
            return str(path.relative_to(self.home))
        return f"elsewhere/{path.relative_to(self._elsewhere)}"


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

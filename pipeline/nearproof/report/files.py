"""A report's three files. They replace those of an earlier report, and nothing else."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from nearproof.data.cache import atomic_write
from nearproof.errors import InputError
from nearproof.report.page import as_html
from nearproof.report.standings import Board
from nearproof.report.tables import as_csv, as_json

_FORMS = {
    "report.html": (as_html, rb"(?s)<!doctype html>\n.*<title>nearproof report</title>"),
    "report.csv": (as_csv, rb"\xef\xbb\xbf(board,task,rank,submission,status,|\r\n\Z)"),
    "report.json": (as_json, rb'{\n  "format_version": \d+,\n  "boards": \['),
}
"""What writes each, and how it begins, as it has in every release."""


def write_report(boards: Sequence[Board], out: Path) -> Iterator[Path]:
    """Yields each file once it is written. If another is in the way of one, none is."""
    for name, (_, beginning) in _FORMS.items():
        if os.path.lexists(path := out / name) and not _begins(path, beginning):
            raise InputError(
                f"{path} is no report of nearproof's, so nothing was written: give another --out"
            )
    for name, (render, _) in _FORMS.items():
        with atomic_write(out / name) as file:
            file.write(render(boards))
        yield out / name


def _begins(path: Path, beginning: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(re.match(beginning, file.read(1024)))

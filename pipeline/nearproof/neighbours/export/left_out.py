"""Tells the user which of a submission's files an export lacks."""

import ast
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from nearproof.runs.export import EXPORTS
from nearproof.runs.snapshot import hidden_paths, is_aside, walk
from nearproof.runs.withheld import listed
from nearproof.spec.submission import MANIFEST


def left_out(source: Path, kept: Collection[Path], explained: Collection[Path] = ()) -> list[str]:
    """Notes. `kept` is relative to the submission's folder, or to that of its one file.

    Beside a single file lies anything, so there only what its code names is worth a note.
    So it is with the files that another note has `explained`.
    """
    root, kept = source if source.is_dir() else source.parent, set(kept)
    named = {word for path in kept if path.suffix == ".py" for word in _names_in(root / path)}
    if source.is_dir():
        files = (
            path for path in walk(root, _is_no_part) if not path.is_dir() and not is_aside(path)
        )
        found = [*(path.relative_to(root) for path in files), *map(Path, hidden_paths(root))]
    else:
        beside = (path for path in root.iterdir() if path.name in named or not _is_no_part(path))
        found = [path.relative_to(root) for path in beside]
    missing = sorted(set(found) - kept - {Path(MANIFEST)})
    needed = [path for path in missing if named & {*path.parts, path.name.removesuffix(".py")}]
    told = {*needed, *explained}
    others = [path for path in missing if source.is_dir() and path not in told]
    notes = {
        "The code names {}, which the export does not have. It will fail if it needs that.": needed,
        "The export leaves out {}.": others,
    }
    return [note.format(listed(paths)) for note, paths in notes.items() if paths]


def _is_no_part(path: Path) -> bool:
    return is_aside(path) or path.resolve() == EXPORTS.resolve()


def _names_in(file: Path) -> Iterator[str]:
    """The modules that it imports, and each part of any text in it that could be a path."""
    with suppress(OSError, SyntaxError, ValueError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield from PurePosixPath(node.value).parts
            elif isinstance(node, ast.alias):
                yield from node.name.split(".")
            elif isinstance(node, ast.ImportFrom):
                yield from (node.module or "").split(".")

"""Imports a submission's file."""

import importlib.util
import sys
import tempfile
from pathlib import Path
from types import ModuleType

from nearproof.sandbox.guest import stored_imports

_ALIAS = "submission"
_folders: set[Path] = set()


def import_file(path: Path) -> ModuleType:
    """Import it so that the files beside it can be imported too, and its objects pickled."""
    stored_imports.install()
    _folders.add(path.parent)
    sys.path.append(str(path.parent))  # last, so that a faiss.py can still import faiss
    name = path.stem
    if "." in name or name in sys.modules or not _resolves_to(name, path):
        # A spawned process imports the module again by its name, so that has to lead to the file.
        name, folder = _ALIAS, tempfile.mkdtemp(prefix=".nearproof-")
        code = f"from {__name__} import load_as\nload_as(__name__, {str(path)!a})\n"
        Path(folder, f"{name}.py").write_text(code)
        sys.path.insert(0, folder)
    return load_as(name, path)


def is_submitted(path: Path) -> bool:
    return not _folders.isdisjoint(path.parents)


def load_as(name: str, path: Path | str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _resolves_to(name: str, path: Path) -> bool:
    found = importlib.util.find_spec(name)
    return found is not None and found.origin == str(path)

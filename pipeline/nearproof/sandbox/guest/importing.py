"""Imports a submission's file."""

import importlib.util
import sys
from pathlib import Path
from types import ModuleType


def import_file(path: Path) -> ModuleType:
    """Import it so that the files beside it can be imported too, and its objects pickled."""
    sys.path.append(str(path.parent))  # last, so that a faiss.py can still import faiss
    name = path.stem
    if not name.isidentifier() or name in sys.modules or not _resolves_to(name, path):
        name = "submission"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _resolves_to(name: str, path: Path) -> bool:
    found = importlib.util.find_spec(name)
    return found is not None and found.origin == str(path)

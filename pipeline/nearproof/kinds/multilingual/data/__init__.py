"""The multilingual task's folder of vectors: its layout, the official download and the demo."""

from pathlib import Path

from nearproof.errors import InputError
from nearproof.kinds.multilingual.data.demo import generate
from nearproof.kinds.multilingual.data.official import fetch
from nearproof.paths import expand_home
from nearproof.progress import Progress

DEMO = "multilingual-demo"
NAMED = {"multilingual": fetch, DEMO: generate}

__all__ = ["DEMO", "NAMED", "fetch", "locate"]


def locate(name_or_path: str, progress: Progress) -> Path:
    """The folder of a dataset. One that has a name is fetched or generated on first use."""
    path = expand_home(name_or_path)
    if (path / "corpus").is_dir():
        return path.resolve()
    if name_or_path in NAMED:
        return NAMED[name_or_path](progress)
    found = "has no corpus/ folder" if path.exists() else "does not exist"
    raise InputError(
        f"{path} {found}. Give {' or '.join(NAMED)}, or a folder that holds corpus/ and "
        "development/, as docs/multilingual.md describes."
    )

"""Hashes the part of nearproof that an entry can import, since its own hash does not cover it."""

import hashlib
import re
from pathlib import Path

from nearproof.paths import PACKAGE, PROJECT

_IMPORTS_US = re.compile(rb"\b(?:from|import)\s+(?:[\w., ]*,\s*)?nearproof\b")


def library_hash(submitted: Path) -> str | None:
    """None for a submission that does not import nearproof."""
    code = (path for path in submitted.rglob("*.py") if path.is_file())
    if not any(_IMPORTS_US.search(path.read_bytes()) for path in code):
        return None
    files = [
        path for name in ("entries", "index", "align") for path in PACKAGE.glob(f"{name}/**/*.py")
    ]
    files += (PROJECT / "pipeline/native").rglob("*.[hc]*")
    digests = sorted(hashlib.sha256(path.read_bytes()).digest() for path in files)
    return hashlib.sha256(b"".join(digests)).hexdigest()

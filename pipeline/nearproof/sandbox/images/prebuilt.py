"""The engine as this host has compiled it, which spares an image the compiler if it loads there."""

import hashlib
from collections.abc import Mapping
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

_NATIVE = "pipeline/native/"


def read_prebuilt(sources: Mapping[str, bytes]) -> dict[str, bytes]:
    """The compiled file by its path in the build context, if it was made from these sources."""
    package = find_spec("nearproof.index")
    assert package and package.submodule_search_locations
    module = PathFinder.find_spec("_native", package.submodule_search_locations)
    if not (module and module.origin):
        return {}
    path = Path(module.origin)
    content = path.read_bytes()
    return {f"pipeline/nearproof/index/{path.name}": content} if stamp(sources) in content else {}


def stamp(sources: Mapping[str, bytes]) -> bytes:
    """What CMakeLists.txt writes into a release build of these sources."""
    listing = "".join(
        f"{hashlib.sha256(content).hexdigest()} {name}\n"
        for name, content in sorted(sources.items())
        if name.startswith(_NATIVE)
    )
    return f"nearproof sources {hashlib.sha256(listing.encode()).hexdigest()}".encode()

"""Run, judge and reproduce vector-search challenge entries."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nearproof.index import Index

__all__ = ["Index", "__version__"]
__version__ = "0.3.0"


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command line starts without numpy.
    if name == "Index":
        from nearproof.index import Index

        return Index
    raise AttributeError(f"module 'nearproof' has no attribute {name!r}")

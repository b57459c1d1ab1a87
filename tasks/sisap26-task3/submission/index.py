"""The default entry is the library Seismic."""

from nearproof.entries.seismic import Seismic

__all__ = ["Seismic"]

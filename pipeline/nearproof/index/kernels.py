"""Which instruction set does the scanning."""

import os

from nearproof.errors import InputError
from nearproof.index import _native


def supported_kernels() -> list[str]:
    """The kernels that this CPU can run, slowest first."""
    return _native.supported_kernels()


def choose_kernel(name: str | None = None) -> str:
    """The named kernel, or the one in NEARPROOF_KERNEL, or the fastest one."""
    supported = supported_kernels()
    name = name or os.environ.get("NEARPROOF_KERNEL")
    if not name:
        return supported[-1]
    if name not in supported:
        raise InputError(f"This CPU has no kernel {name!r}. It can run: {', '.join(supported)}.")
    return name

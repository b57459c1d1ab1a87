"""Counts this machine's GPUs."""

import subprocess

_PATIENCE_S = 30


def count_gpus() -> int:
    """Those that answer. A cluster's nodes often have `nvidia-smi` and no GPU."""
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=_PATIENCE_S)
    except (OSError, subprocess.TimeoutExpired):
        return 0
    return sum(line.startswith(b"GPU ") for line in listing.stdout.splitlines())

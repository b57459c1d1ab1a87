"""Measures memory as Linux counts it. For a new process, whose heap has no free room to hide in."""

import re
from pathlib import Path


def status_bytes(name):
    return 1024 * int(re.search(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


class Peak:
    """The most resident memory gained since it was made, without the pages of mapped files."""

    def __init__(self):
        Path("/proc/self/clear_refs").write_text("5")
        self._before = status_bytes("VmRSS") - status_bytes("RssFile")

    @property
    def bytes(self):
        return status_bytes("VmHWM") - status_bytes("RssFile") - self._before

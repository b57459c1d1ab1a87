"""Sizes and durations as people type them, and as we print them."""

import re
from typing import Annotated

from pydantic import BeforeValidator

from nearproof.errors import InputError

_NUMBER = r"(\d{1,18}(?:\.\d{1,18})?)"
_SIZE = re.compile(rf"{_NUMBER}\s*(?:([kmgt])(?:i?b|i)?|b)?")
_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_SPAN = re.compile(rf"{_NUMBER}\s*(ms|sec|min|[smhd])\s*")
_SMALLEST_BYTES = 1 << 20


def parse_size(value: object) -> int:
    """Bytes in `2g`, `32G`, `32 GB` or `32 GiB`. Units are powers of 1,024, as in Docker."""
    match = _SIZE.fullmatch(str(value).strip().lower())
    if not match:
        raise InputError(f"{value!r} is not a size: write it like 512m, 2g or 32 GiB")
    size = int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))
    if size < _SMALLEST_BYTES:
        raise InputError(f"{value!r} is under 1 MiB: give a unit, like 512m or 32g")
    return size


def parse_duration(value: object) -> float:
    """Seconds in `90`, `90s`, `12 h` or `1h30m`."""
    text = str(value).strip().lower()
    if re.fullmatch(_NUMBER, text):
        text += "s"
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _SPAN.findall(text))
    if _SPAN.sub("", text) or not seconds:
        raise InputError(f"{value!r} is not a duration above zero: write it like 90s, 30m or 12h")
    return seconds


def format_size(size_bytes: float) -> str:
    for unit, power in (("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size_bytes >= 1 << power:
            return f"{size_bytes / (1 << power):.4g} {unit}"
    return f"{size_bytes:.0f} B"


def format_duration(seconds: float) -> str:
    for unit, length, threshold in (("h", 3600, 3600), ("min", 60, 120), ("s", 1, 1)):
        if seconds >= threshold:
            return f"{seconds / length:.3g} {unit}"
    return f"{seconds * 1000:.3g} ms"


Size = Annotated[int, BeforeValidator(parse_size)]
Duration = Annotated[float, BeforeValidator(parse_duration)]

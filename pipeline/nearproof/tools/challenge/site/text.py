"""Other people's text as addresses, links and prose."""

import hashlib
import re
from datetime import UTC, datetime

from markdown_it import MarkdownIt
from markupsafe import Markup, escape

from nearproof.display.console import printable

_MAX_SLUG = 64
_PLAIN = re.compile(r"[a-z0-9]+([._-][a-z0-9]+)*(?<!\.html)")
"""Any name that a challenge's folder allows, unless it could be a page's."""
_WEB_ADDRESS = re.compile(r"https?://[a-z0-9.-]+(:\d+)?(/[\w./~%+-]*)?", re.ASCII | re.IGNORECASE)


def slug(name: str) -> str:
    """Safe in a path, a URL and a command. Names that differ, if only in case, get others."""
    if _PLAIN.fullmatch(name) and len(name) <= _MAX_SLUG:
        return name
    words = "-".join(re.findall(r"[a-z0-9]+", name.lower()))[:_MAX_SLUG].strip("-")
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{words or 'x'}--{digest}"


def is_web_address(text: str) -> bool:
    return bool(_WEB_ADDRESS.fullmatch(text))


def moment(time: datetime | None) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC" if time else ""


def lines(text: str) -> Markup:
    """For <pre>. Control characters are spelt out, but for those that lay text out."""
    parts = re.split(r"(\r?\n|\t)", text)
    return escape("".join(part if n % 2 else printable(part) for n, part in enumerate(parts)))


def markdown(text: str) -> Markup:
    """Without HTML, and with a link where an image would be loaded."""
    reader = MarkdownIt("commonmark", {"html": False}).enable("table").disable("image")
    return Markup(reader.render(text))

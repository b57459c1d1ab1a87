"""Leaderboards as one HTML page, which has no script and loads nothing."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, tostring

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from nearproof import __version__
from nearproof.display.console import printable
from nearproof.display.plot import COLOURS
from nearproof.report.memory import memory_chart
from nearproof.report.standings import Board
from nearproof.report.tables import OWN_RANKS, overview
from nearproof.report.terminal import probe_rows


def as_html(boards: Sequence[Board]) -> bytes:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(colours=COLOURS, memory_chart=memory_chart, probe_rows=probe_rows)
    facts = {"overview": overview(boards), "own_ranks": OWN_RANKS, "version": __version__}
    return templates.get_template("page.html").render(boards=boards, **facts).encode()


def _shown(value: object) -> object:
    if isinstance(value, Element):
        return Markup(tostring(value, "unicode", "html"))
    return printable(value) if type(value) is str else value

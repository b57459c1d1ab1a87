"""Leaderboards as HTML, which has no script and loads nothing."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, tostring

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from nearproof import __version__
from nearproof.display.console import printable
from nearproof.display.plot import COLOURS, series
from nearproof.report.memory import memory_chart
from nearproof.report.standings import Board
from nearproof.report.tables import OWN_RANKS, SHARED_RANKS, overview
from nearproof.report.terminal import probe_rows


def as_html(boards: Sequence[Board]) -> bytes:
    page = templates().get_template("report.html")
    return page.render(boards=boards, overview=overview(boards)).encode()


def templates(*packages: str) -> Environment:
    """The report's, and those in the templates/ of other packages, which may build on them."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(name) for name in (__package__, *packages)]),
        autoescape=True,
        finalize=_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        colours=COLOURS,
        memory_chart=memory_chart,
        probe_rows=probe_rows,
        series=lambda place: series(place).replace(".", " "),
        own_ranks=OWN_RANKS,
        shared_ranks=SHARED_RANKS,
        version=__version__,
    )
    return environment


def _shown(value: object) -> object:
    if isinstance(value, Element):
        return Markup(tostring(value, "unicode", "html"))
    return printable(value) if type(value) is str else value

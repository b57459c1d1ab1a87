"""Leaderboards as one HTML page, which has no script and loads nothing."""

from collections.abc import Iterator, Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from pydantic import TypeAdapter, ValidationError

from nearproof import __version__
from nearproof.errors import InputError
from nearproof.report import charts
from nearproof.report.markup import Child, tag
from nearproof.report.standings import COLUMNS, Board, Entry, cell, queries_per_s
from nearproof.spec.search import SearchTask

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_NDCG = TypeAdapter(dict[str, dict[str, float]])


def as_html(boards: Sequence[Board]) -> bytes:
    style = Element("style")
    style.text = files(__package__).joinpath("page.css").read_text(encoding="utf-8") + _spotlights()
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", "nearproof report"),
        style,
    )
    links = [tag("a", board.title, href=f"#board-{n}") for n, board in enumerate(boards, 1)]
    body = tag(
        "body",
        tag(
            "header",
            tag("h1", "nearproof ", tag("span", "report")),
            tag("nav", *links) if len(boards) > 1 else None,
        ),
        tag("main", *(_section(number, board) for number, board in enumerate(boards, 1))),
        tag(
            "footer",
            "Runs are ranked together only if their rules, data, limits, runner and machine were "
            f"the same. Made by nearproof {__version__}.",
        ),
    )
    page: bytes = tostring(tag("html", head, body, lang="en"), "utf-8", "html")
    return b"<!doctype html>\n" + page


def _spotlights() -> str:
    """Pointing at an entry, in the table or in a chart, fades the others."""
    return "".join(
        f"section:has(.s{n}:hover) svg .series:not(.s{n}) {{ opacity: .15 }}\n"
        for n in range(charts.COLOURS)
    )


def _section(number: int, board: Board) -> Element:
    facts = (tag("div", tag("dt", name), tag("dd", v)) for name, v in board.conditions.items())
    title = f"{board.task.title}. " if board.task.title else ""
    return tag(
        "section",
        tag("h2", board.title),
        tag("p.lead", title + board.rule.summary),
        tag("dl", *facts),
        tag("div.card.scrolls", _leaderboard(board)),
        tag("div.charts", *_figures(board)),
        _memory(board),
        tag("h3", "Runs"),
        tag("div.card", *(_details(place, entry) for place, entry in enumerate(board.entries))),
        id=f"board-{number}",
    )


def _leaderboard(board: Board) -> Element:
    first, *others = board.rule.columns
    best = max(entry.figures[first] or 0 for entry in board.entries) or 1
    rows = []
    for place, entry in enumerate(board.entries):
        figures = entry.figures
        share = max(0, figures[first] or 0) / best
        cause = None if entry.rank else tag("small", entry.run.record.reason)
        rows.append(
            tag(
                f"tr.{charts.series(place)}" + ".first" * (entry.rank == 1),
                tag("td.rank", str(entry.rank or "\N{EN DASH}")),
                tag("td.entry", _name(entry), cause),
                tag("td", _verdict(entry)),
                tag("td.bar", tag("span", style=f"width: {share:.1%}") if entry.rank else None),
                tag("td.number.decides", cell(first, figures[first])),
                *(tag("td.number", cell(figure, figures[figure])) for figure in others),
            )
        )
    headings = [tag("th.rank", "rank"), tag("th", "submission"), tag("th", "verdict"), tag("th")]
    headings += [tag("th.number", COLUMNS[figure][0]) for figure in board.rule.columns]
    return tag("table.leaderboard", tag("thead", tag("tr", *headings)), tag("tbody", *rows))


def _name(entry: Entry) -> Element:
    return tag("span.label", tag("i.swatch"), tag("bdi", entry.label))


def _verdict(entry: Entry) -> Element:
    tone = "bad" if not entry.rank else "good" if entry.verdict == "passed" else "unsure"
    return tag(f"span.verdict.{tone}", entry.verdict)


def _figure(style: str, title: str, chart: Element, *legend: Child) -> Element:
    caption = tag("figcaption", title)
    return tag(f"figure.card.{style}", caption, chart, tag("p.legend", *legend))


def _key(style: str, words: str) -> Element:
    return tag("span.label", tag(f"i.swatch.{style}"), words)


def _figures(board: Board) -> Iterator[Element]:
    names = [
        tag(f"span.{charts.series(place)}", _name(entry))
        for place, entry in enumerate(board.entries)
        if entry.run.record.probes
    ]
    if isinstance(board.task, SearchTask):
        yield from _search_figures(board, board.task, names)
    ndcg = [_ndcg(entry) for entry in board.entries]
    for pool in sorted({pool for pools in ndcg for pool, scores in pools.items() if scores}):
        chart = charts.language_chart(board, [pools.get(pool, {}) for pools in ndcg])
        yield _figure("languages", f"nDCG per language: {pool}", chart, *names)


def _search_figures(board: Board, task: SearchTask, names: list[Element]) -> Iterator[Element]:
    scoring, regions, gate_name = task.scoring, None, "gate"
    if scoring.rule == "score_first_probe":
        gate_name = "target"
        if scoring.regions:
            regions = charts.region_chart(board, task.k, scoring.regions, scoring.baseline)
    width = 1140 if regions is None else 680
    speed = charts.speed_chart(board, task.k, scoring.recall_gate, gate_name, width)
    if speed is not None:
        keys = _key("front", "Pareto front"), _key("counted", "the probe that counts")
        yield _figure("speed", "Recall against speed", speed, *names, *keys)
        if regions is not None:
            yield _figure(
                "regions", "Regions", regions, "Each run's scored probe. Lower is faster."
            )


def _ndcg(entry: Entry) -> dict[str, dict[str, float]]:
    try:
        return _NDCG.validate_python((entry.run.record.details or {}).get("ndcg", {}))
    except ValidationError:
        raise InputError(f"{entry.run.folder}: details.ndcg is not a table of scores") from None


def _memory(board: Board) -> Element | None:
    panels = [
        tag(f"figure.{charts.series(place)}", tag("figcaption", _name(entry)), chart)
        for place, entry in enumerate(board.entries)
        if (chart := charts.memory_chart(entry.run)) is not None
    ]
    if not panels:
        return None
    keys = _key("anonymous", "anonymous memory"), _key("cache", "with the page cache")
    return _figure("memory", "Memory over time", tag("div.panels", *panels), *keys)


def _details(place: int, entry: Entry) -> Element:
    record = entry.run.record
    rows = [
        tag(
            "tr.first" if probe is entry.run.winner else "tr",
            tag("td.rank", str(probe.number)),
            tag("td.params", charts.describe(probe)),
            tag("td.number", cell("recall", probe.recall)),
            tag("td.number", " to ".join(cell("recall", v) for v in probe.recall_interval or ())),
            tag("td.number", cell("quality", probe.quality)),
            tag("td.number", cell("querytime_s", probe.querytime)),
            tag("td.number", cell("queries_per_s", queries_per_s(probe))),
        )
        for probe in record.probes
    ]
    headings = [tag("th.rank", "probe"), tag("th", "params")]
    headings += [
        tag("th.number", h) for h in ("recall", "95 % interval", "nDCG", "search", "queries/s")
    ]
    for column in reversed(range(len(headings))):
        if not any(row[column].text for row in rows):
            del headings[column]
            for row in rows:
                del row[column]
    facts = {
        "folder": entry.run.folder.resolve().name,
        "started": f"{record.started:%Y-%m-%d %H:%M %Z}",
        "seed": str(record.seed),
        "sha256": record.submission.sha256[:12] if record.submission else None,
        "engine": record.engine,
    }
    table = tag("table", tag("thead", tag("tr", *headings)), tag("tbody", *rows))
    return tag(
        "details",
        tag(f"summary.{charts.series(place)}", _name(entry), tag("span.reason", record.reason)),
        tag("dl", *(tag("div", tag("dt", name), tag("dd", v)) for name, v in facts.items() if v)),
        tag("ul", *(tag("li", note) for note in record.notes)),
        tag("div.scrolls", table) if rows else None,
    )

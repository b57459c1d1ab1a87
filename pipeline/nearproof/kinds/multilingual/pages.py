"""A multilingual run's nDCG and audits, on the terminal and on the page."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from xml.etree.ElementTree import Element

from pydantic import TypeAdapter, ValidationError
from rich.console import Console

from nearproof.display.console import new_table, printable
from nearproof.display.plot import Axis, Chart, Plot, even_ticks, series, tag
from nearproof.errors import InputError
from nearproof.kinds.multilingual.audit import Audit
from nearproof.kinds.multilingual.record import MultilingualRecord
from nearproof.kinds.multilingual.score import Scorecard
from nearproof.runs.ranking import Standing

_NDCG = TypeAdapter(dict[str, dict[str, float]])


def show_transform(console: Console, record: MultilingualRecord) -> None:
    if not record.audit:
        return
    if record.details:
        pools = Scorecard.model_validate(record.details).ndcg
        table = new_table("nDCG", *map(printable, pools))
        for code in sorted({code for scores in pools.values() for code in scores}):
            cells = (f"{scores[code]:.4f}" if code in scores else "" for scores in pools.values())
            table.add_row(code, *cells)
        means = (f"{fmean(scores.values()):.4f}" for scores in pools.values())
        table.add_row("mean", *means, style="bold")
        console.print("", table)
    audit = Audit.model_validate(record.audit)
    checks = ", ".join(name if holds else f"{name} FAILED" for name, holds in audit.checks.items())
    console.print()
    console.print(f"Integrity audit: {audit.integrity.replace('_', ' ')} ({checks}).")
    organiser = "none was given with --audit" if audit.organiser == "not_run" else audit.organiser
    console.print(f"Organiser's audit: {organiser}.")
    for finding in audit.findings:
        console.print(printable(finding), style="red", soft_wrap=True)


def charts(task: object, standings: Sequence[Standing]) -> Iterator[Chart]:
    ndcg = list(map(_ndcg, standings))
    for pool in sorted({pool for pools in ndcg for pool, scores in pools.items() if scores}):
        chart = language_chart(standings, [pools.get(pool, {}) for pools in ndcg])
        yield Chart("languages", f"nDCG per language: {pool}", chart)


def _ndcg(entry: Standing) -> dict[str, dict[str, float]]:
    assert isinstance(entry.run.record, MultilingualRecord)
    try:
        return _NDCG.validate_python((entry.run.record.details or {}).get("ndcg", {}))
    except ValidationError:
        raise InputError(f"{entry.run.folder}: details.ndcg is not a table of scores") from None


def language_chart(standings: Sequence[Standing], ndcg: Sequence[dict[str, float]]) -> Element:
    """`ndcg` holds each entry's scores on one pool, by language."""
    codes = sorted({code for scores in ndcg for code in scores})
    values = [value for scores in ndcg for value in scores.values() if 0 <= value <= 1] or [0]
    low, high = max(0, min(values) - 0.04), min(1, max(values) + 0.04)
    places = range(len(codes))
    x = Axis("language of the query", -0.5, len(codes) - 0.5, places, lambda n: codes[int(n)])
    plot = Plot(x, Axis("nDCG", low, high, even_ticks(low, high, 7)), 560, 300)
    marks = []
    for place, (entry, scores) in enumerate(zip(standings, ndcg, strict=True)):
        shift = 0.6 * ((place + 0.5) / len(ndcg) - 0.5)
        own = []
        for code, value in scores.items():
            at = codes.index(code) + shift
            own.append(plot.line("stem", [(at, low), (at, value)]))
            own.append(plot.dot("probe", (at, value), 4.5, f"{entry.label}, {code}: {value:.4f}"))
        marks.append(tag(f"g.{series(place)}", *own))
    return plot.draw("nDCG for each language", *marks)

"""A finished run on the terminal: its probes, its stages, its limits, and last its verdict."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Table

from nearproof.display.console import new_table, printable, show_notes
from nearproof.runs.folder import INDEX
from nearproof.runs.kind import find_kind
from nearproof.runs.ranking import cell
from nearproof.runs.record import RUN_FILE, RunRecord
from nearproof.sandbox.outcome import LimitRecord, StageRecord
from nearproof.spec.units import format_duration, format_size

LIMITS: dict[str, tuple[str, Callable[[float], str]]] = {
    "memory_bytes": ("memory", format_size),
    "swap_bytes": ("swap", lambda size: format_size(size) if size else "none"),
    "cpus": ("CPUs", "{:g}".format),
    "pids": ("processes", "{:,.0f}".format),
    "storage_bytes": ("storage", format_size),
    "timeout_s": ("time", format_duration),
    "no_network": ("network", lambda holds: "none" if holds else "open"),
    "read_only_root": ("root folder", lambda holds: "read-only" if holds else "writable"),
    "no_capabilities": ("capabilities", lambda holds: "none" if holds else "kept"),
    "private_mounts": ("host's files", lambda holds: "hidden" if holds else "visible"),
}


def show_run(console: Console, record: RunRecord, out: Path) -> None:
    console.print(printable(heading(record)), style="bold")
    if record.probes:
        console.print("", _probe_table(record))
    find_kind(record.rules["kind"]).show(console, record)
    if record.stages:
        console.print("", _stage_table(record.stages))
        console.print()
        _show_limits(console, record.stages[-1].limits)
    show_notes(console, record.notes)

    show_ending(console, record)
    if not record.is_final:
        hint = f"To carry on, repeat the command with --resume --out {shlex.quote(str(out))}"
        console.print(printable(hint), soft_wrap=True)
    places = {"Record": out / RUN_FILE}
    if files := [probe.file for probe in record.probes if probe.file]:
        places["Results"] = (out / files[0]).parent
    if record.stages:
        places["Log"] = out / record.stages[-1].log
    if record.index_kept:
        places["Index"] = out / INDEX
    for label, path in places.items():
        console.print(f"{label + ':':9}{printable(str(path))}", soft_wrap=True)


def show_ending(console: Console, record: RunRecord) -> None:
    passed = record.status == "ok"
    word = "PASSED" if passed else record.status.replace("_", " ").upper()
    console.print()
    style = "bold green" if passed else "bold red"
    console.print(f"{word}: {printable(record.reason)}", style=style, soft_wrap=True)
    if passed and (unranked := record.why_unranked()):
        console.print(printable(unranked), style="bold yellow", soft_wrap=True)
    for line in filter(None, record.summary()):
        console.print(printable(line[0].upper() + line[1:]), soft_wrap=True)


def limit_table(limits: Mapping[str, LimitRecord]) -> Table:
    table = new_table("limit", "asked for", "found", "enforced")
    for name, (label, show) in LIMITS.items():
        limit = limits[name]
        found = "no limit" if limit.found is None else show(limit.found)
        enforced, style = ("yes", "") if limit.enforced else ("NO", "yellow")
        table.add_row(label, show(limit.asked), found, enforced, style=style)
    return table


def _show_limits(console: Console, limits: Mapping[str, LimitRecord]) -> None:
    listed = [(label, show, limits[name]) for name, (label, show) in LIMITS.items()]
    held = [f"{label} {show(limit.asked)}" for label, show, limit in listed if limit.enforced]
    missed = [label for label, _, limit in listed if limit.is_missed]
    spared = [f"{label} {show(False)}" for label, show, limit in listed if limit.asked is False]
    console.print(f"Enforced: {', '.join(held)}.", soft_wrap=True)
    if spared:
        console.print(f"As under `docker run`: {', '.join(spared)}.", soft_wrap=True)
    if missed:
        console.print(f"NOT enforced: {', '.join(missed)}.", style="yellow", soft_wrap=True)


def heading(record: RunRecord) -> str:
    heading = record.task
    if record.submission:
        heading += f": {record.submission.name}"
    if data := record.data:
        heading += f" on {data.label} ({data.rows:,} x {data.dim:,}, {data.queries:,} queries)"
    return f"{heading}, {record.runner} runner"


def probe_rows(record: RunRecord, on_page: bool) -> list[dict[str, str]]:
    """Each probe's cells by heading, without the columns that are empty for all."""
    rows = []
    for probe in record.probes:
        rows.append({"recall": cell("recall", probe.recall), **record.probe_cells(probe, on_page)})
        rows[-1].setdefault("queries/s", cell("queries_per_s", probe.queries_per_s))
    return [{name: row[name] for name in row if any(r[name] for r in rows)} for row in rows]


def _probe_table(record: RunRecord) -> Table:
    rows, table = probe_rows(record, on_page=False), new_table()
    table.add_column("probe", justify="right")
    table.add_column("params", overflow="fold")
    for name in rows[0]:
        table.add_column(name, justify="right", no_wrap=True)
    table.add_column("", no_wrap=True)
    is_marginal = "marginal" in record.doubts()
    mark, style = f"< {'marginal ' * is_marginal}winner", "bold green"
    if record.status != "ok":
        mark, style = "< counted", "bold"
    for probe, row in zip(record.probes, rows, strict=True):
        won = probe.number == record.winner
        cells = str(probe.number), printable(probe.label[:120]), *row.values()
        table.add_row(*cells, mark * won, style=style * won)
    return table


def _stage_table(stages: Sequence[StageRecord]) -> Table:
    table = new_table("stage")
    for name in ("wall", "CPU", "peak memory", "anonymous", "page cache", "stored"):
        table.add_column(name, justify="right")
    for stage in stages:
        peaks = stage.peak_memory_bytes, stage.peak_anonymous_bytes, stage.peak_cache_bytes
        sizes = map(format_size, (*peaks, stage.stored_bytes))
        times = map(format_duration, (stage.wall_s, stage.cpu_s))
        table.add_row(stage.name, *times, *sizes)
    return table

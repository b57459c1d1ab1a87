"""A finished run on the terminal: its probes, its stages, its limits, and last its verdict."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Table

from nearproof.report.display import new_table, params_text, printable
from nearproof.run.record import RUN_FILE, ProbeRecord, RunRecord
from nearproof.runner.outcome import LimitRecord, StageRecord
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
    console.print(printable(_heading(record)), style="bold")
    if record.probes:
        console.print("", _probe_table(record))
    if record.audit:
        from nearproof.report.multilingual import show_transform  # only that task needs scipy

        show_transform(console, record)
    if record.stages:
        console.print("", _stage_table(record.stages))
        console.print()
        _show_limits(console, record.stages[-1].limits)
    for note in record.notes:
        console.print(f"Note: {printable(note)}", style="yellow", soft_wrap=True)

    passed = record.status == "ok"
    word = "PASSED" if passed else record.status.replace("_", " ").upper()
    console.print()
    style = "bold green" if passed else "bold red"
    console.print(f"{word}: {printable(record.reason)}", style=style, soft_wrap=True)
    if figures := _figures(record):
        console.print(printable(figures), soft_wrap=True)
    if record.recheck and record.recheck.outcome == "confirmed":
        console.print(f"Rechecked: {record.recheck.reason}", soft_wrap=True)
    if not record.is_final:
        hint = f"To carry on, repeat the command with --resume --out {printable(str(out))}"
        console.print(hint, soft_wrap=True)
    places = {"Record": out / RUN_FILE}
    if files := [probe.file for probe in record.probes if probe.file]:
        places["Results"] = (out / files[0]).parent
    if record.stages:
        places["Log"] = out / record.stages[-1].log
    for label, path in places.items():
        console.print(f"{label + ':':9}{printable(str(path))}", soft_wrap=True)


def limit_table(limits: Mapping[str, LimitRecord]) -> Table:
    table = new_table("limit", "asked for", "found", "enforced")
    for name, (label, show) in LIMITS.items():
        limit = limits[name]
        found = "no limit" if limit.found is None else show(limit.found)
        enforced, style = ("yes", "") if limit.enforced else ("NO", "yellow")
        table.add_row(label, show(limit.asked), found, enforced, style=style)
    return table


def _show_limits(console: Console, limits: Mapping[str, LimitRecord]) -> None:
    held, missed = [], []
    for name, (label, show) in LIMITS.items():
        if limits[name].enforced:
            held.append(f"{label} {show(limits[name].asked)}")
        else:
            missed.append(label)
    console.print(f"Enforced: {', '.join(held)}.", soft_wrap=True)
    if missed:
        console.print(f"NOT enforced: {', '.join(missed)}.", style="yellow", soft_wrap=True)


def _heading(record: RunRecord) -> str:
    heading = record.task
    if record.submission:
        heading += f": {record.submission.name}"
    if data := record.data:
        heading += f" on {data.label} ({data.rows:,} x {data.dim:,}, {data.queries:,} queries)"
    return f"{heading}, {record.runner} runner"


def _figures(record: RunRecord) -> str:
    figures = [
        template.format(value)
        for template, value in (
            ("score {:.2f}", record.score),
            ("tier {}", record.tier),
            ("region: {}", record.region),
            ("quality {:.4f}", record.quality),
            ("reward {:.4f}", record.reward),
            ("built in {}", record.buildtime and format_duration(record.buildtime)),
            ("{:.3g} ms for a single query", record.single_query_ms),
        )
        if value is not None
    ]
    text = ", ".join(figures)
    return text[:1].upper() + text[1:]


def _probe_table(record: RunRecord) -> Table:
    columns: dict[str, Callable[[ProbeRecord], str | None]] = {
        "recall": lambda p: _fixed(p.recall),
        "tie-aware": lambda p: _fixed(p.recall_tie_aware),
        "quality": lambda p: _fixed(p.quality),
        "claimed time" if record.self_timed else "time": lambda p: _duration(p.querytime),
        "whole command": lambda p: _duration(p.host_querytime) if record.self_timed else None,
        "queries/s": lambda p: f"{1000 / p.latency_ms:,.0f}" if p.latency_ms else None,
    }
    columns = {name: cell for name, cell in columns.items() if any(map(cell, record.probes))}
    table = new_table()
    table.add_column("probe", justify="right")
    table.add_column("params", overflow="fold")
    for name in columns:
        table.add_column(name, justify="right", no_wrap=True)
    table.add_column("", no_wrap=True)
    for probe in record.probes:
        won = probe.number == record.winner
        mark = "< marginal winner" if record.marginal else "< winner"
        if record.status != "ok":
            mark = "< counted"
        params = params_text(probe.params)
        table.add_row(
            str(probe.number),
            printable(params[:120] or "defaults"),
            *(cell(probe) for cell in columns.values()),
            mark if won else "",
            style=("bold green" if record.status == "ok" else "bold") if won else "",
        )
    return table


def _duration(seconds: float | None) -> str | None:
    return format_duration(seconds) if seconds else None


def _fixed(value: float | None) -> str | None:
    return None if value is None else f"{value:.4f}"


def _stage_table(stages: Sequence[StageRecord]) -> Table:
    table = new_table("stage")
    for name in ("wall", "CPU", "peak memory", "anonymous", "page cache", "stored"):
        table.add_column(name, justify="right")
    for stage in stages:
        sizes = (
            stage.peak_memory_bytes,
            stage.peak_anonymous_bytes,
            stage.peak_cache_bytes,
            stage.stored_bytes,
        )
        times = map(format_duration, (stage.wall_s, stage.cpu_s))
        table.add_row(stage.name, *times, *map(format_size, sizes))
    return table

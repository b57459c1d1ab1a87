"""A projection from `nearproof plan`, for a terminal and as JSON."""

import json
from dataclasses import asdict

from rich.console import Console
from rich.text import Text

from nearproof.display.console import new_table, printable
from nearproof.spec.units import format_duration, format_size
from nearproof.tools.plan.outlook import Outlook

_LABELS = {
    "build_memory_bytes": "memory, building",
    "search_memory_bytes": "memory, searching",
    "index_bytes": "saved index",
    "disk_bytes": "disk here, with results",
    "build_s": "time to build",
    "search_s": "time for all probes",
    "probe_at_gate_s": "time of the probe at the gate",
    "memory_bytes": "memory",
    "change_s": "time to insert and delete",
    "least_s": "time in all, at its least effort",
}


def outlook_json(outlook: Outlook) -> str:
    needs = {n.name: {"projected": n.projected, "limit": n.limit} for n in outlook.needs}
    fields = asdict(outlook) | {"needs": needs, "fits": outlook.fits}
    return json.dumps({"format_version": 1, **fields}, indent=2)


def show_outlook(console: Console, outlook: Outlook) -> None:
    console.print(
        f"{printable(outlook.task)} at {outlook.rows:,} rows, with {outlook.queries:,} queries and "
        f"{outlook.threads} threads\nA projection from {printable(outlook.trial)}\n"
    )
    table = new_table("", "projected", "limit", "")
    for need in outlook.needs:
        spell = format_size if need.name.endswith("_bytes") else format_duration
        limit = "" if need.limit is None else spell(need.limit)
        verdict = Text("fits", "green") if need.fits else Text("DOES NOT FIT", "bold red")
        table.add_row(_LABELS[need.name], spell(need.projected), limit, verdict if limit else "")
    console.print(table, "")
    for note in outlook.notes:
        console.print(f"Note: {printable(note)}")
    if not outlook.reaches_gate:
        missed = "The trial, with any compression that the full size needs, did not reach the gate."
        console.print(missed, style="bold red")

"""The console, and progress on it: a live bar on a terminal, a plain line per step elsewhere."""

import io
import json
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from rich import box
from rich import progress as bars
from rich.console import Console
from rich.table import Table

from nearproof.progress import Progress

_PLAIN_INTERVAL_S = 30
_PLAIN_STEPS = 200


def printable(text: str) -> str:
    """Someone else's text, with escapes and other control characters spelt out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def params_text(params: Mapping[str, object]) -> str:
    """An entry that writes its own files has one text for all of them, under `params`."""
    if list(params) == ["params"] and isinstance(params["params"], str):
        return params["params"]
    return " ".join(f"{key}={json.dumps(value)}" for key, value in params.items())


def make_console(stderr: bool = False) -> Console:
    """A console that reads no markup into text, and does not wrap a log at 80 columns."""
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if isinstance(console.file, io.TextIOWrapper):
        console.file.reconfigure(errors="backslashreplace")
    if not console.is_terminal:
        console.width = 200
    return console


def show_error(error: Exception) -> None:
    print("\n".join(map(printable, f"Error: {error}".split("\n"))), file=sys.stderr)


def show_notes(console: Console, notes: Iterable[str]) -> None:
    for note in notes:
        console.print(f"Note: {printable(note)}", style="yellow", soft_wrap=True)


def new_table(*headers: str) -> Table:
    return Table(*headers, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)


@contextmanager
def show_progress() -> Iterator[Progress]:
    console = make_console(stderr=True)
    if not console.is_terminal:
        yield _Lines(console)
        return
    columns = (
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
        bars.TimeRemainingColumn(),
    )
    # Redrawn seldom, because it shares the machine with what is being timed.
    with bars.Progress(*columns, console=console, transient=True, refresh_per_second=4) as bar:

        def report(what: str, done: float, total: float | None) -> None:
            what = printable(what)
            if not bar.tasks or bar.tasks[0].description != what:
                for task_id in bar.task_ids:
                    bar.remove_task(task_id)
                bar.add_task(what, total=total)
            bar.update(bar.task_ids[0], completed=done, total=total)

        yield report


class _Lines:
    """Prints each step when it first appears, and otherwise now and then."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._seen: set[str] = set()
        self._started = self._printed = time.monotonic()

    def __call__(self, what: str, done: float, total: float | None) -> None:
        now = time.monotonic()
        if what not in self._seen and len(self._seen) < _PLAIN_STEPS:
            self._seen.add(what)
        elif now < self._printed + _PLAIN_INTERVAL_S:
            return
        self._printed = now
        share = f" {done / total:.0%}" if total and done else ""
        self._console.print(f"[{now - self._started:6.1f} s] {printable(what)}{share}")

"""`nearproof challenge`."""

import shlex
import signal
import sys
from importlib.util import find_spec
from pathlib import Path

import click

from nearproof.cli.options import FOLDER, RUNNER_NAMES, option

_FOLDER = click.argument("folder", type=FOLDER)


@click.group()
def challenge() -> None:
    """Host a whole challenge from one folder."""


@challenge.command()
@_FOLDER
def init(folder: Path) -> None:
    """Write a small challenge that works as it is."""
    from nearproof.display.console import printable
    from nearproof.tools.challenge.starter import write_example

    for path in write_example(folder):
        click.echo(printable(f"Wrote {path}"))
    click.echo(printable(f"Next: nearproof challenge judge {shlex.quote(str(folder))}"))


@challenge.command()
@_FOLDER
@click.option("--runner", type=RUNNER_NAMES, default="docker", help="local has no sandbox.")
@option("--cluster", "ADDRESS", "Run on the workers of this Dask scheduler.")
def judge(folder: Path, runner: str, cluster: str | None) -> None:
    """Receive the teams' new entries, and run all that has no verdict yet.

    The exit status is 0 even if entries fail. It is 2 if a file needs your attention, and 3 if the
    machine kept an entry from being judged.
    """
    from nearproof.display.console import printable, show_error, show_progress
    from nearproof.tools.challenge import judging
    from nearproof.tools.challenge.file import load_challenge

    if cluster and not find_spec("distributed"):
        raise click.UsageError("--cluster needs Dask: pip install 'nearproof[cluster]'")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    statuses = []
    with show_progress() as progress:
        for news in judging.judge(load_challenge(folder), runner, cluster, progress):
            if isinstance(news, str):
                print(printable(news), flush=True)
            else:
                show_error(news)
            statuses.append(getattr(news, "exit_status", 0))
    click.echo("" if statuses else "Nothing is new.\n", nl=False)
    sys.exit(max(statuses, default=0))


@challenge.command()
@_FOLDER
@option("--out", "DIR", "The site's folder. Default: FOLDER/site.", FOLDER)
def publish(folder: Path, out: Path | None) -> None:
    """Write the static site, with the rules, the boards and a page for each entry."""
    from nearproof.display.console import make_console, printable, show_notes, show_progress
    from nearproof.tools.challenge.file import load_challenge
    from nearproof.tools.challenge.publishing import site_of
    from nearproof.tools.challenge.site.pages import write_site

    out = out or folder / "site"
    with show_progress() as progress:
        site = site_of(load_challenge(folder), progress)
    show_notes(make_console(), write_site(site, out))
    click.echo(printable(f"Site: {out / 'index.html'}"))

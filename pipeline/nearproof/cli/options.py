"""The options that several commands have, and what they become."""

import signal
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from nearproof.sandbox.engines import RUNNERS, choose_runner

if TYPE_CHECKING:
    from nearproof.runs.job import Request
    from nearproof.sandbox.runner import Runner
    from nearproof.spec.limits import Overrides

F = TypeVar("F", bound=Callable[..., Any])
PATH, FOLDER = click.Path(path_type=Path), click.Path(file_okay=False, path_type=Path)
RUNNER_NAMES, SHARE = click.Choice(list(RUNNERS)), click.FloatRange(0, 1)


def option(flag: str, metavar: str, help: str, type: Any = str, **more: Any) -> Callable[[F], F]:
    """`flag` may be followed by the name of its parameter. A `metavar` of "" makes a switch."""
    more |= {"metavar": metavar, "type": type} if metavar else {"is_flag": True}
    return click.option(*flag.split(), help=help, show_default="default" in more, **more)


dataset = option("--dataset", "NAME|PATH[:KEY]", "Base vectors. Default: a small demo.")
queries = option("--queries", "PATH[:KEY]", "Queries, if the dataset has none.")
truth = option("--truth", "PATH[:KEY]", "Ground truth. Computed if missing, or if this is `exact`.")
tier = option("--tier", "NAME|PATH", "A score tier, or your score_config.json.")
memory = option("--memory", "SIZE", "Replace the task's memory limit, like 2g.")
cpus = option("--cpus", "N", "Replace its CPU limit.", click.FloatRange(0, min_open=True))
rehearse = option("--rehearse", "", "Scale the memory limit by the share of the official rows.")
strict = option("--strict", "", "Hold an entry's own result files to the letter of the rules.")
as_json = option("--json as_json", "", "Print the result as JSON.")
_EDITIONS = click.Choice(["2024", "2025"])
flavour_option = option(
    "--flavour", "YEAR", "Write the metadata of SISAP 2024 or 2025.", _EDITIONS, default="2024"
)
_RUNNER = click.option("--runner", type=RUNNER_NAMES, help="Default: the first that is here.")
_TIMEOUT = option("--timeout", "TIME", "Replace each stage's time limit, like 90s.")
_SEED = option("--seed", "N", "For the submission.", click.IntRange(0, 2**31 - 1), default=0)


def job_options(command: F) -> F:
    """Those of every command that starts a submission."""
    options = dataset, queries, truth, _RUNNER, memory, cpus, _TIMEOUT, rehearse, tier, _SEED
    return reduce(lambda decorated, add: add(decorated), reversed(options), command)


def overrides(
    memory: str | None, cpus: float | None, timeout: str | None, rehearse: bool
) -> "Overrides":
    from nearproof.spec.limits import Overrides
    from nearproof.spec.units import parse_duration, parse_size

    memory_bytes = None if memory is None else parse_size(memory)
    timeout_s = None if timeout is None else parse_duration(timeout)
    return Overrides(cpus, memory_bytes, timeout_s, rehearse)


def start(
    runner: str | None,
    memory: str | None,
    cpus: float | None,
    timeout: str | None,
    rehearse: bool,
    **fields: Any,
) -> tuple["Request", "Runner"]:
    """Takes the values of `job_options`, and any other fields of a request."""
    from nearproof.runs.job import Request

    limits = overrides(memory, cpus, timeout, rehearse)
    # Like Ctrl-C, so that the containers are removed and run.json says what happened.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    chosen = choose_runner(runner)
    if runner is None and chosen.name == "local":
        click.echo("No container engine is here, so this run is local, with no sandbox.", err=True)
    return Request(overrides=limits, **fields), chosen

"""The options of every command that starts a submission, and what they become."""

import signal
from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from nearproof.run.job import Request
    from nearproof.runner.base import Runner

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = (
    click.option(
        "--dataset", metavar="NAME|PATH[:KEY]", help="Base vectors. Default: a small demo."
    ),
    click.option("--queries", metavar="PATH[:KEY]", help="Queries, if the dataset has none."),
    click.option(
        "--truth",
        metavar="PATH[:KEY]",
        help="Ground truth. Computed if there is none, or if this is `exact`.",
    ),
    click.option(
        "--runner",
        type=click.Choice(["docker", "local"]),
        help="Default: docker, or local where no engine answers.",
    ),
    click.option("--memory", metavar="SIZE", help="Replace the task's memory limit, like 2g."),
    click.option(
        "--cpus",
        type=click.FloatRange(0, min_open=True),
        metavar="N",
        help="Replace its CPU limit.",
    ),
    click.option("--timeout", metavar="TIME", help="Replace each stage's time limit, like 90s."),
    click.option("--rehearse", is_flag=True, help="Shrink the memory limit with the dataset."),
    click.option("--tier", metavar="NAME|PATH", help="A score tier, or your score_config.json."),
    click.option(
        "--seed",
        type=click.IntRange(0, 2**31 - 1),
        default=0,
        metavar="N",
        help="For the submission.",
    ),
)

flavour_option = click.option(
    "--flavour",
    type=click.Choice(["2024", "2025"]),
    default="2024",
    show_default=True,
    help="Which SISAP edition's metadata the result files carry.",
)


def job_options(command: F) -> F:
    return reduce(lambda decorated, option: option(decorated), reversed(_OPTIONS), command)


def start(
    runner: str | None,
    memory: str | None,
    cpus: float | None,
    timeout: str | None,
    rehearse: bool,
    **fields: Any,
) -> tuple["Request", "Runner"]:
    """Takes the values of `job_options`, and any other fields of a request."""
    from nearproof.run.job import Request
    from nearproof.runner.choose import choose_runner
    from nearproof.spec.limits import Overrides
    from nearproof.spec.units import parse_duration, parse_size

    overrides = Overrides(
        cpus=cpus,
        memory_bytes=None if memory is None else parse_size(memory),
        timeout_s=None if timeout is None else parse_duration(timeout),
        rehearse=rehearse,
    )
    # Like Ctrl-C, so that the containers are removed and run.json says what happened.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    chosen = choose_runner(runner)
    if runner is None and chosen.name == "local":
        click.echo("No Docker engine answers, so this run is local, with no sandbox.", err=True)
    return Request(overrides=overrides, **fields), chosen

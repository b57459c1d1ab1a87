"""The options that several commands have, and what they become."""

import shlex
import signal
from collections.abc import Callable, Iterable
from functools import partial, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
from click.core import ParameterSource

from nearproof.sandbox.engines import RUNNERS

if TYPE_CHECKING:
    from nearproof.runs.job import Request
    from nearproof.sandbox.runner import Runner

F = TypeVar("F", bound=Callable[..., Any])
PATH, FOLDER = click.Path(path_type=Path), click.Path(file_okay=False, path_type=Path)
RUNNER_NAMES, SHARE = click.Choice(list(RUNNERS)), click.FloatRange(0, 1)


class _Submission(click.Path):
    """A path, or a `GitSource`, whose URL a path would spoil."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from nearproof.spec.git import submission_of

        found = submission_of(value)
        return super().convert(found, param, ctx) if isinstance(found, Path) else found


SUBMISSION = _Submission(path_type=Path)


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
_GLUE_HELP = "A file, patch or folder of them, to lay over a git+URL. May be repeated."
glue = option("--glue", "PATH", _GLUE_HELP, PATH, multiple=True)
_SUBMISSION_HELP = "A .py file, a folder, git+URL@COMMIT or a baseline's name. Default: ours."
_PROBE_HELP = "Run only the Nth set of search parameters (not faiss's nprobe). May be repeated."
probes = option("--probe probes", "N", _PROBE_HELP, click.IntRange(1, 30), multiple=True)
keep_index = option("--keep-index", "", "Keep the saved index, for --index-from.")
index_from = option("--index-from", "RUN", "Search the index that this run kept.", PATH)
_REQUIREMENT_HELP = "One more package for pip to install. May be repeated."
_REQUIREMENT = option("--requirement requirements", "SPEC", _REQUIREMENT_HELP, multiple=True)
_ALGORITHM = option(
    "--algorithm", "NAME[:N]", "An entry of an adapter's config file, and its Nth build."
)
_RUNNER = click.option("--runner", type=RUNNER_NAMES, help="Default: the first that is here.")
_TIMEOUT = option("--timeout", "TIME", "Replace each stage's time limit, like 90s.")
_SEED = option("--seed", "N", "For the submission.", click.IntRange(0, 2**31 - 1), default=0)
_OF_ONE_BUILD = ("out", "resume", "keep_index", "index_from")


def job_options(command: F) -> F:
    """Those of every command that starts a submission."""
    options = dataset, queries, truth, _RUNNER, memory, cpus, _TIMEOUT, rehearse, tier, _SEED
    return reduce(lambda decorated, add: add(decorated), reversed(options), command)


def submission(command: F) -> F:
    return option("--submission", "PATH", _SUBMISSION_HELP, SUBMISSION)(glue(command))


def amending(command: F) -> F:
    return _REQUIREMENT(_ALGORITHM(command))


def offer_index(run: Path) -> None:
    """Print the command in hand, changed to search that run's index."""
    from nearproof.display.console import printable

    context = click.get_current_context()
    words = ["nearproof", str(context.info_name), context.params["task"]]
    for each in context.command.params:
        is_given = context.get_parameter_source(str(each.name)) is ParameterSource.COMMANDLINE
        if is_given and isinstance(each, click.Option) and each.name not in _OF_ONE_BUILD:
            value = context.params[str(each.name)]
            if each.is_flag:
                words += each.opts if value else each.secondary_opts
            else:
                words += (w for v in (value if each.multiple else [value]) for w in (*each.opts, v))
    command = printable(shlex.join(map(str, [*words, "--index-from", run])))
    click.echo(f"To search this index again, with edited code or other probes:\n  {command}")


def named_runner(name: str | None, requests: Iterable["Request"]) -> "Runner":
    from nearproof.runs.fallback import runner_for

    # Like Ctrl-C, so that the containers are removed and run.json says what happened.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    return runner_for(name, requests, partial(click.echo, err=True))


def request_of(
    memory: str | None, cpus: float | None, timeout: str | None, rehearse: bool, **fields: Any
) -> "Request":
    from nearproof.runs.job import Request
    from nearproof.spec.git import submission_of
    from nearproof.spec.limits import Overrides

    fields["submission"] = submission_of(fields.get("submission"), fields.pop("glue", ()))
    return Request(overrides=Overrides.parse(cpus, memory, timeout, rehearse), **fields)


def start(runner: str | None, **given: Any) -> tuple["Request", "Runner"]:
    """Takes the values of `job_options`, and any other fields of a request."""
    from nearproof.display.console import show_progress
    from nearproof.runs.job import pinned

    request = request_of(**given)
    chosen = named_runner(runner, [request])
    with show_progress() as progress:
        return pinned(request, progress), chosen

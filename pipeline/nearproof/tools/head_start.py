"""What the first `make run-task` does while the engine compiles. It is not for users."""

from contextlib import suppress

import click
from docker.errors import DockerException

from nearproof.display.console import show_progress
from nearproof.errors import NearproofError
from nearproof.sandbox.engines.connection import connect
from nearproof.sandbox.engines.traits import read_traits
from nearproof.sandbox.images.build import build_first_layers


@click.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.option("--runner", default="docker")
@click.argument("others", nargs=-1, type=click.UNPROCESSED)
def main(runner: str, others: tuple[str, ...]) -> None:
    """Takes the options of the run that follows, which meets any fault again and reports it."""
    if runner == "docker":
        with suppress(NearproofError, DockerException, OSError), show_progress() as progress:
            client = connect()
            if read_traits(client).shares_our_kernel:
                build_first_layers(client, progress)


if __name__ == "__main__":
    main()

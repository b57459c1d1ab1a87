"""The table of commands, and how an error becomes a message and an exit status."""

import pkgutil
import traceback
from typing import Any

import click

from nearproof import __version__
from nearproof.errors import INTERRUPTED, MachineError, NearproofError

COMMANDS = (
    "init",
    "plan",
    "run",
    "shell",
    "tune",
    "explain",
    "compare",
    "export",
    "fit",
    "report",
    "reproduce",
    "challenge",
    "validate",
    "score",
    "data",
    "tasks",
    "doctor",
)
"""Each is the function of that name in the module of that name, here in cli/."""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = pkgutil.resolve_name(f"nearproof.cli.{cmd_name}:{cmd_name}")
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except (NearproofError, OSError) as error:
            from nearproof.display.console import show_error

            show_error(error)
            ctx.exit(getattr(error, "exit_status", MachineError.exit_status))
        except Exception:
            # Python's own status 1 would read as a verdict on the submission.
            traceback.print_exc()
            ctx.exit(MachineError.exit_status)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="nearproof")
def main() -> None:
    """Run vector-search challenge entries under their real limits, and judge them.

    Exit status: 0 passed, 1 judged and failed, 2 bad usage or input, 3 the machine is at fault.
    """

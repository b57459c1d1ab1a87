"""The `nearproof` command. Each subcommand is a thin module that imports its work when it runs."""

from nearproof.cli.main import main

__all__ = ["main"]

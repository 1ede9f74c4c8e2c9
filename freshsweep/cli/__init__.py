"""The command line."""

from freshsweep.cli.commands import app, main

__all__ = ["app", "main"]

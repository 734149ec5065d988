"""The `farm` command. Only this package prints or exits."""

from farm.cli.commands import main

__all__ = ["main"]

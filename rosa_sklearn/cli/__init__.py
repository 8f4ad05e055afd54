"""The command line."""

from rosa_sklearn.cli._commands import main

__all__ = ["main"]

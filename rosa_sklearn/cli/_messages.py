"""Diagnostics on standard error, and the escaping of users' text for a terminal."""

import sys

from tqdm import tqdm


def escape_control_characters(text: str) -> str:
    """Return `text` as one printable line, so that a file name cannot control the terminal."""
    line = " ".join(text.split())
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)


def print_diagnostic(text: str) -> None:
    """Print one line on standard error, above any progress bar."""
    tqdm.write(escape_control_characters(text), file=sys.stderr, nolock=True)

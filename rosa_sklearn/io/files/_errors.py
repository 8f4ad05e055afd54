"""The errors of the readers, and the checks that several text formats share."""

import json
import re
from collections.abc import Callable

CHECK_COUNTS = "Check that the file is complete and that its counts are correct"
EXPORT_AS_CIF = "Export the structure as a CIF"


class FileError(ValueError):
    """A file or record is unreadable. The message gives the cause and a remedy."""


class NoTextError(FileError):
    """The file is empty or binary."""


class SizeLimitError(ValueError):
    """A file exceeds the caller's `max_bytes`. Unlike a FileError, this is never skipped."""


def catch_read_error[T](format_name: str, read: Callable[..., T], *args: object) -> T | FileError:
    """Return `read(*args)`, or a FileError that explains why it failed."""
    try:
        return read(*args)
    except Exception as error:
        return translate_error(error, format_name)


def translate_error(error: Exception, format_name: str) -> FileError:
    """Convert a library's error, which may have any type. Re-raise one that is not the file's."""
    if isinstance(error, ImportError | MemoryError | SizeLimitError | Warning):
        raise error
    if isinstance(error, FileError):
        return error
    translated = FileError(_explain_library_error(error, format_name))
    translated.__cause__ = error
    return translated


def _explain_library_error(error: Exception, format_name: str) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"the file cannot be opened ({error.strerror.lower()}). Check its permissions"
    cause = f"the file is corrupt, or not a valid {format_name} file"
    if isinstance(error, json.JSONDecodeError):
        cause += f": syntax error at line {error.lineno}, column {error.colno}"
    elif isinstance(error, KeyError) and re.fullmatch(r"'[A-Z]\S{0,5}'", str(error)):
        cause = f"{error} is not the symbol of a chemical element"
    elif token := re.search(
        r"(?:convert string(?: to float:)?|base 10:) ('[^']{1,40}')", str(error)
    ):
        cause = f"expected a number, but found {token[1]}"
    elif isinstance(error.__cause__ or error, IndexError | StopIteration | EOFError):
        cause += ": it is truncated, or a line lacks a value"
    return f"{cause}. Correct the file, or export it again"


def quote_line(line: str) -> str:
    """Return the line in quotes, truncated for an error message."""
    return repr(" ".join(line[:400].split())[:80])


def reject_lines(pattern: str, text: str, cause: str, remedy: str) -> None:
    """Raise if a line matches `pattern`. For content that a library would silently ignore."""
    if match := re.search(f"(?mi)^(?:{pattern}).*", text):
        raise FileError(f"{cause}: {quote_line(match[0])}. {remedy}")


def check_count(noun: str, actual: int, declared: int) -> None:
    """Raise if the file is truncated, or the library's reader skipped lines."""
    if actual != declared:
        raise FileError(
            f"the file declares {declared:,} {noun}, but {actual:,} can be read. {CHECK_COUNTS}"
        )


def check_declared_atom_count(pattern: str, text: str) -> None:
    """Raise if the file declares more atoms than it has lines, before a library allocates them."""
    counts = [sum(map(int, group.split())) for group in re.findall(f"(?mi){pattern}", text)]
    if (count := max(counts, default=0)) > text.count("\n"):
        raise FileError(
            f"the file declares {count:,} atoms, but has too few lines for them. {CHECK_COUNTS}"
        )

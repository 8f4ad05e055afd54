"""The members of zip and tar archives. They are read in memory, and never extracted to disk."""

import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import lzma
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rosa_sklearn.io.files._errors import FileError
from rosa_sklearn.io.files._formats import ARCHIVE_SUFFIXES
from rosa_sklearn.io.files._source import Source

type Entries = Iterator[tuple[str, int, Callable[[], Any]]]  # name, size, function that opens it

_ARCHIVE_ERRORS = zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError


def is_archive(source: Source) -> bool:
    return source.name.lower().endswith(ARCHIVE_SUFFIXES)


def iter_members(archive: Source, is_selected: Callable[[Path], bool]) -> Iterator[Source]:
    """Yield the selected members in stored order. The size limits apply to their sum."""
    iter_entries = _iter_zip if archive.name.lower().endswith(".zip") else _iter_tar
    total_size = 0
    try:
        for name, size, open_entry in iter_entries(archive):
            parts = [part for part in name.replace("\\", "/").split("/") if part.strip(".")]
            if any(part.startswith(".") or part == "__MACOSX" for part in parts):
                continue
            member = replace(archive, path=archive.path.joinpath(*parts))
            if not is_selected(member.path):
                continue
            archive.check_size(total_size + size)
            with open_entry() as file:
                member.content = file.read()
            total_size += _measure_decompressed_size(member) if member.is_compressed else size
            archive.check_size(total_size)
            yield member
    except _ARCHIVE_ERRORS as error:
        raise FileError(f"the archive is corrupt or truncated ({error}). Copy it again") from error


def _measure_decompressed_size(member: Source) -> int:
    size = 0
    with suppress(FileError):  # reading the member reports it, and the others stay readable
        for block in member.iter_bytes():
            size += len(block)
    return size


def _iter_zip(archive: Source) -> Entries:
    with archive.open_seekable() as file, zipfile.ZipFile(file) as zip_file:
        for entry in zip_file.infolist():
            if entry.flag_bits & 1:
                raise FileError("the archive is encrypted. Extract it first")
            if not entry.is_dir():
                yield entry.filename, entry.file_size, partial(zip_file.open, entry)


def _iter_tar(archive: Source) -> Entries:
    file = _BlockStream(archive.iter_bytes())
    # With `stream`, tarfile does not cache the entries. Its type stubs lack that parameter.
    with tarfile.open(fileobj=file, mode="r|", stream=True) as tar_file:  # type: ignore[call-overload]
        for entry in tar_file:
            if entry.isfile():
                yield entry.name, entry.size, partial(tar_file.extractfile, entry)


class _BlockStream:
    """The `read` method that tarfile's stream mode needs, over size-checked blocks."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks

    def read(self, size: int) -> bytes:
        return next(self._blocks, b"")

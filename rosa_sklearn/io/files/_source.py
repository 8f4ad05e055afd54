"""The input and output of every reader: a file's decompressed content, and its frames."""

import os
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from compression import bz2, gzip, lzma, zstd
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO, StringIO
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
from ase import Atoms

from rosa_sklearn.io.files._errors import FileError, NoTextError, SizeLimitError

type Frame = tuple[Any, dict[str, Any]]  # a structure and its labels
# A reader yields a FileError for a bad record if the records after it are still readable.
type Frames = Iterator[Frame | FileError]

MAX_FILE_BYTES = 2 * 10**9
_MAX_COMPRESSION_RATIO = 200  # real files have 3 to 30
_RATIO_EXEMPT_BYTES = 8 * 10**6  # the ratio is not checked below this size
_READ_BYTES = 1 << 16
_TEXT_BLOCK_BYTES = 1 << 20
_ENCODINGS = ["utf-8", "cp1252", "latin-1"]  # the last accepts any bytes
_UTF16_BYTE_ORDER_MARKS = b"\xff\xfe", b"\xfe\xff"
# Importing ASE's opener takes longer than reading a small CIF.
_DECOMPRESSORS: dict[str, Callable] = {
    ".gz": gzip.open,
    ".tgz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".lzma": lzma.open,
    ".zst": zstd.open,
}


@dataclass
class Source:
    """A file on disk or, if `content` is set, a member of an archive."""

    path: Path
    allow_missing_atoms: bool = False
    max_bytes: int | None = None
    content: bytes | None = None

    @cached_property
    def name(self) -> str:
        """The file name without its compression suffix."""
        return strip_compression_suffix(self.path)

    @property
    def is_compressed(self) -> bool:
        return self.name != self.path.name

    @cached_property
    def text(self) -> str:
        return "".join(self._iter_text_blocks())

    @cached_property
    def head(self) -> str:
        """About the first megabyte of the text, which is enough to identify the format."""
        with closing(self._iter_text_blocks()) as blocks:
            return next(blocks)

    def iter_lines(self) -> Iterator[str]:
        """Yield the lines with their newlines, in bounded memory."""
        for block in self._iter_text_blocks():
            # A block of blank lines counts as one, or a file of them would take seconds to reject.
            yield from StringIO("\n" if block.isspace() else block)

    def iter_bytes(self) -> Iterator[bytes]:
        """Yield the decompressed content in blocks, within the size limits."""
        decompress = _DECOMPRESSORS.get(self.path.suffix.lower())
        with self._open_stored() as file:
            stream, size = decompress(file) if decompress else file, 0
            try:
                while block := stream.read(_READ_BYTES):
                    size += len(block)
                    self.check_size(size, file.tell() if decompress else size)
                    yield block
            except (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
                raise FileError(
                    "the file is truncated, or not compressed as its suffix indicates. "
                    "Copy it again, or rename it"
                ) from error

    @contextmanager
    def open_seekable(self) -> Iterator[IO[bytes]]:
        """Open the decompressed content for random access."""
        with TemporaryFile() if self.is_compressed else self._open_stored() as file:
            if self.is_compressed:
                file.writelines(self.iter_bytes())
            size = file.seek(0, os.SEEK_END)
            self.check_size(size, size)
            file.seek(0)
            yield file

    def check_size(self, size: int, compressed_size: int | None = None) -> None:
        """Raise if `size` decompressed bytes exceed a limit. They default to the whole file's."""
        if self.max_bytes is not None and size > self.max_bytes:
            raise SizeLimitError(
                f"{self.path.name} exceeds max_bytes={self.max_bytes:,} when decompressed."
            )
        if size > MAX_FILE_BYTES:
            raise FileError(f"the content is over {MAX_FILE_BYTES:,} bytes. Split the file")
        if size > _RATIO_EXEMPT_BYTES:
            if compressed_size is None:
                compressed_size = len(self.content or b"") or self.path.stat().st_size
            if size > _MAX_COMPRESSION_RATIO * compressed_size:
                raise FileError(
                    f"the file decompresses to over {_MAX_COMPRESSION_RATIO} times its size, so "
                    "it is mostly repetition. If that is intended, decompress it first"
                )

    def check_missing_atoms(self, description: str) -> dict[str, str]:
        """Raise for declared atoms without a position or, if allowed, return them as a label."""
        if not description:
            return {}
        if not self.allow_missing_atoms:
            raise FileError(
                f"the file gives no position for {description}. Add these atoms, or read the "
                "structure without them: allow_missing_atoms=True in Python, "
                "--allow-missing-atoms on the command line"
            )
        return {"missing_atoms": description}

    def _open_stored(self) -> IO[bytes]:
        return self.path.open("rb") if self.content is None else BytesIO(self.content)

    def _iter_text_blocks(self) -> Generator[str]:
        """Yield blocks of complete lines, with newlines and spaces normalized."""
        from bs4.dammit import UnicodeDammit

        index = -1
        for index, block in enumerate(self._iter_line_aligned_bytes()):
            # A byte-order mark takes precedence. Without one, these are tried in order.
            text = UnicodeDammit(block, user_encodings=_ENCODINGS).unicode_markup or ""
            if index == 0 and (not text or "\0" in text[:16]):
                raise NoTextError("the file contains no text. Save it as plain text in UTF-8")
            text = text.replace("\r\n", "\n").replace("\r", "\n")
            yield text.replace("\xa0", " ").replace("\0", " ")
        if index < 0:
            raise NoTextError("the file is empty. Save or download it again")

    def _iter_line_aligned_bytes(self) -> Iterator[bytes]:
        buffer = bytearray()
        for block in self.iter_bytes():
            buffer += block
            # UTF-16 cannot be split at a newline byte, so it stays one block.
            is_splittable = b"\n" in block and not buffer.startswith(_UTF16_BYTE_ORDER_MARKS)
            if len(buffer) >= _TEXT_BLOCK_BYTES and is_splittable:
                end = buffer.rindex(b"\n") + 1
                yield bytes(buffer[:end])
                del buffer[:end]
        if buffer:
            yield bytes(buffer)


def strip_compression_suffix(path: Path) -> str:
    suffix = path.suffix.lower()
    if suffix == ".tgz":
        return path.stem + ".tar"
    return path.stem if suffix in _DECOMPRESSORS else path.name


def escape_surrogates(value: object) -> str:
    """Return `value` as text that Arrow can store. A file name need not be valid UTF-8."""
    return str(value).encode(errors="backslashreplace").decode()


def make_frame(atoms: Atoms) -> Frame:
    # ASE moves labels with names such as "energy" into a calculator.
    return atoms, {**getattr(atoms.calc, "results", {}), **unwrap_single_values(atoms.info)}


def make_charged_frames(images: Iterable[Atoms], charge: float) -> Iterator[Frame]:
    """Yield the steps of a calculation, each with the run's total charge."""
    for atoms in images:
        frame = make_frame(atoms)
        if charge:
            atoms.info["charge"] = charge
        yield frame


def unwrap_single_values(labels: Mapping[str, Any]) -> dict[str, Any]:
    """Replace each numeric array of one element by that element."""
    unwrapped = dict(labels)
    for key, value in labels.items():
        if isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in "biuf":
            unwrapped[key] = value.item()
        elif isinstance(value, list) and len(value) == 1 and isinstance(value[0], int | float):
            unwrapped[key] = value[0]
    return unwrapped

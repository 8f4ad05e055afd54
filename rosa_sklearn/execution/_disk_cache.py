"""Records on disk, in a format that needs no lock and contains only numbers.

Records are distributed by key over 64 pairs of append-only files:

- ``NN.rows``: each record's little-endian float64 values, then a CRC-32 of its key and values;
- ``NN.keys``: one line per record, with its key in hexadecimal and its offset in ``NN.rows``.
  Where records vary in length, the line ends with the length in bytes.

A killed process, a full disk or a collision of two writers can thus corrupt one entry but no
other, and the checksum turns a corrupt entry into a cache miss.
"""

import os
import zlib
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

_FORMAT = "rows-v1"
_SHARD_COUNT = 64  # so that looking up one record reads little of the index
_CHECKSUM_BYTES = 4


class CacheNamespace(NamedTuple):
    """The records of one job."""

    job_key: str
    record_bytes: int | None  # None if the length varies


class RecordStore:
    """The directory of one namespace."""

    def __init__(self, directory: Path, record_bytes: int | None) -> None:
        self._shards = [
            _Shard(directory / f"{index:02}", record_bytes) for index in range(_SHARD_COUNT)
        ]

    def get(self, key: bytes) -> bytes | None:
        """Return the record, whichever process wrote it, or None if there is no intact copy."""
        return self._shards[key[0] % _SHARD_COUNT].get(key)

    def put(self, key: bytes, record: bytes) -> None:
        self._shards[key[0] % _SHARD_COUNT].put(key, record)


@lru_cache(maxsize=32)
def open_record_store(root: Path, namespace: CacheNamespace) -> RecordStore:
    """Return the namespace's store under `root`, reusing the part of its index already read."""
    return RecordStore(root / _FORMAT / namespace.job_key, namespace.record_bytes)


class _Shard:
    def __init__(self, stem: Path, record_bytes: int | None) -> None:
        self._keys_path, self._rows_path = stem.with_suffix(".keys"), stem.with_suffix(".rows")
        self._record_bytes = record_bytes
        self._offsets: dict[bytes, int] = {}
        self._lengths: dict[bytes, int] = {}
        self._indexed_bytes, self._last_line, self._size_and_mtime = 0, b"", (0, 0)

    def get(self, key: bytes) -> bytes | None:
        if (record := self._read_record(key)) is None:
            with suppress(OSError):
                self._index_new_keys()
                record = self._read_record(key)
        return record

    def put(self, key: bytes, record: bytes) -> None:
        if not self._keys_path.exists():
            self._keys_path.parent.mkdir(parents=True, exist_ok=True)
        offset = _append_bytes(self._rows_path, record + _compute_checksum(key, record))
        length = f" {len(record)}" if self._record_bytes is None else ""
        # The leading newline separates this line from a truncated one before it.
        _append_bytes(self._keys_path, f"\n{key.hex()} {offset}{length}\n".encode())

    def _read_record(self, key: bytes) -> bytes | None:
        if key not in self._offsets:
            return None
        with suppress(OSError, OverflowError), self._rows_path.open("rb", buffering=0) as file:
            # A corrupt length must not allocate more memory than the file's size.
            length = self._record_bytes or min(self._lengths.get(key, 0), file.seek(0, os.SEEK_END))
            file.seek(self._offsets[key])
            entry = file.read(length + _CHECKSUM_BYTES)
            record = entry[:length]
            if entry[length:] == _compute_checksum(key, record):
                return record
        return None

    def _index_new_keys(self) -> None:
        status = self._keys_path.stat()
        if (size_and_mtime := (status.st_size, status.st_mtime_ns)) == self._size_and_mtime:
            return
        with self._keys_path.open("rb") as file:
            # If the last indexed line has moved, the file was deleted and written again.
            file.seek(self._indexed_bytes - len(self._last_line))
            if file.read(len(self._last_line)) != self._last_line:
                file.seek(0)
            *lines, partial_line = file.read().split(b"\n")
            end = file.tell() - len(partial_line)
        for line in filter(None, lines):
            with suppress(ValueError):  # a corrupt line
                hex_key, offset, *length = line.decode().split()
                key = bytes.fromhex(hex_key)
                self._offsets[key] = int(offset)
                if length:
                    self._lengths[key] = abs(int(length[0]))
        self._indexed_bytes, self._size_and_mtime = end, size_and_mtime
        if lines or not end:
            self._last_line = b"".join(line + b"\n" for line in lines[-2:])


def _append_bytes(path: Path, data: bytes) -> int:
    """Append in one write, which is atomic among concurrent writers, and return the offset."""
    with path.open("ab") as file:
        file.write(data)
        file.flush()
        return os.lseek(file.fileno(), 0, os.SEEK_CUR) - len(data)


def _compute_checksum(key: bytes, record: bytes) -> bytes:
    return zlib.crc32(record, zlib.crc32(key)).to_bytes(_CHECKSUM_BYTES, "little")

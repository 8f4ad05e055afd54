"""Plain values in a ZIP archive: one JSON document, and a member for each array or booster."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO
from typing import Any, BinaryIO
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np

_SCALAR_TYPES = frozenset({str, int, float})
_TYPE_KEY = "@"  # the key with the type of a JSON object
# An archive may decompress to this many bytes, plus this multiple of its own size.
_BASE_SIZE_LIMIT, _MAX_COMPRESSION_RATIO = 2**28, 100


@dataclass
class StoredObject:
    """A serialized object: the stored name of its class, and its state as plain values."""

    name: str
    state: dict[str, Any]


class ArchiveReader:
    """Reads the members of an archive, with a limit on their total decompressed size."""

    def __init__(self, file: BinaryIO) -> None:
        self._remaining_bytes = _BASE_SIZE_LIMIT + _MAX_COMPRESSION_RATIO * file.seek(0, 2)
        self._archive = ZipFile(file)

    def read_bytes(self, name: str) -> bytes:
        member = self._archive.getinfo(name)
        self._remaining_bytes -= member.file_size
        if self._remaining_bytes < 0:
            raise ValueError(
                f"the file decompresses to over {_MAX_COMPRESSION_RATIO} times its size"
            )
        if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # others have no output limit
            raise ValueError(f"{name} is compressed by a method other than Deflate")
        with self._archive.open(member) as content:
            return content.read(member.file_size)

    def enter_archive(self, name: str) -> None:
        """Read from now on from a member that is itself an archive."""
        self._archive = ZipFile(BytesIO(self.read_bytes(name)))

    def read_array(self, name: str) -> np.ndarray:
        return np.lib.format.read_array(BytesIO(self.read_bytes(name)), allow_pickle=False)

    def read_value(self, name: str) -> Any:
        """Return what `write_value` wrote."""
        return json.loads(self.read_bytes(name), object_hook=self._decode_json)

    def _decode_json(self, entry: dict[str, Any]) -> Any:
        match entry.pop(_TYPE_KEY, None):
            case None:
                return entry
            case "float":
                return float(entry["value"])
            case "scalar":
                return np.dtype(entry["dtype"]).type(entry["value"])
            case "tuple":
                return tuple(entry["items"])
            case "dict":
                return dict(entry["items"])
            case "objects":
                return make_object_array(entry["items"], entry["shape"])
            case "array":
                return self.read_array(entry["member"])
            case "bytes":
                return self.read_bytes(entry["member"])
            case name:
                return StoredObject(name, entry)


def write_value(archive: ZipFile, name: str, value: Any) -> None:
    """Write numbers, text, arrays, bytes and `StoredObject` objects, in lists, tuples and dicts."""
    members: dict[bytes, str] = {}

    def write_member(content: bytes, suffix: str) -> str:
        if content not in members:
            members[content] = f"data/{len(members)}.{suffix}"
            archive.writestr(members[content], content)
        return members[content]

    archive.writestr(name, json.dumps(_encode_json(value, write_member), allow_nan=False))


def _encode_json(value: Any, write_member: Callable[[bytes, str], str]) -> Any:
    match value:
        case np.number() | np.bool_():
            return {
                _TYPE_KEY: "scalar",
                "dtype": value.dtype.name,
                "value": _encode_json(value.item(), write_member),
            }
        case float() if not math.isfinite(value):
            return {_TYPE_KEY: "float", "value": str(value)}
        case list():
            return [_encode_json(item, write_member) for item in value]
        case tuple():
            return {_TYPE_KEY: "tuple", "items": _encode_json(list(value), write_member)}
        case dict() if all(isinstance(key, str) and key != _TYPE_KEY for key in value):
            return {key: _encode_json(item, write_member) for key, item in value.items()}
        case dict():
            return {
                _TYPE_KEY: "dict",
                "items": _encode_json(list(map(list, value.items())), write_member),
            }
        case np.ndarray() if value.dtype == object:
            items = _encode_json(list(value.flat), write_member)
            return {_TYPE_KEY: "objects", "shape": value.shape, "items": items}
        case np.ndarray():
            np.save(buffer := BytesIO(), value, allow_pickle=False)
            return {_TYPE_KEY: "array", "member": write_member(buffer.getvalue(), "npy")}
        case bytes():
            return {_TYPE_KEY: "bytes", "member": write_member(value, "ubj")}
        case StoredObject(name, state):
            return {_TYPE_KEY: name, **_encode_json(state, write_member)}
    return value


def map_container(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply `function` to the items of a list, tuple, dict or object array; pass others through.

    `function` must return strings and numbers unchanged.
    """
    if isinstance(value, list | tuple):
        if _SCALAR_TYPES.issuperset(map(type, value)):  # such as one label for each training row
            return type(value)(value)
        return type(value)(map(function, value))
    if isinstance(value, dict):
        return {function(key): function(item) for key, item in value.items()}
    if isinstance(value, np.ndarray) and value.dtype == object:
        return make_object_array(list(map(function, value.flat)), value.shape)
    return value


def make_object_array(items: list[Any], shape: Any) -> np.ndarray:
    # np.array would unpack each forest into a sequence of trees.
    return np.fromiter(items, object, len(items)).reshape(shape)

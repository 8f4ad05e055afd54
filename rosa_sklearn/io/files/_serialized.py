"""The files in which ASE, pymatgen, matminer, JARVIS and pandas serialize their objects."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from rosa_sklearn.io._dicts import split_trajectory
from rosa_sklearn.io.files._errors import FileError
from rosa_sklearn.io.files._records import (
    EXPECTED_CONTENT,
    STRUCTURE_FIELDS,
    Record,
    is_serialized_structure,
    parse_json,
    read_record,
)
from rosa_sklearn.io.files._source import Frame, Frames, Source, make_frame, unwrap_single_values

_LIST_FIELDS = "data", "entries"  # of the Materials Project's API, and of Alexandria


def read_trajectory(source: Source) -> Frames:
    from ase.io.trajectory import TrajectoryReader

    with source.open_seekable() as file, TrajectoryReader(file) as trajectory:
        yield from map(make_frame, trajectory)


def read_database(source: Source) -> Frames:
    return _read_database_copy(source.iter_bytes(), ".db")


def _read_database_copy(blocks: Iterable[bytes], suffix: str) -> Iterator[Frame]:
    from ase.db import connect

    # SQLite needs an uncompressed file on disk, and ASE may write to the file that it opens.
    with TemporaryDirectory() as directory:
        copy = Path(directory, "copy" + suffix)
        with copy.open("wb") as file:
            file.writelines(blocks)
        for row in connect(copy).select():
            atoms, results = make_frame(row.toatoms())
            # SchNetPack stores its labels in `data`, as arrays of one element.
            data = unwrap_single_values(row.data) if isinstance(row.data, Mapping) else {}
            labels = {key: value for key, value in data.items() if np.isscalar(value)}
            labels |= row.key_value_pairs
            atoms.info.update(labels)  # one of them may be the total charge
            yield atoms, {"id": row.id, **results, **labels}


def read_json(source: Source) -> Frames:
    data = parse_json(source.text)
    if isinstance(data, dict) and "nextid" in data:
        for atoms, labels in _read_database_copy([source.text.encode()], ".json"):
            if data["ids"] == [1]:  # every file of one structure has this id
                del labels["id"]
            yield atoms, labels
    else:
        yield from _read_records(data, source)


def read_yaml(source: Source) -> Frames:
    from ruamel.yaml import YAML

    tokens = json.JSONEncoder(default=str).iterencode(YAML(typ="safe").load(source.text))
    # Nested aliases let a few lines expand to gigabytes.
    json_text = "".join(islice(tokens, 10 * len(source.text)))
    if next(tokens, None) is not None:
        raise FileError("the YAML aliases expand too much. Save the file without aliases")
    return _read_records(parse_json(json_text), source)


def _read_records(data: Any, source: Source) -> Frames:
    for index, record in enumerate(_list_records(data)):
        yield read_record(record, f"record {index}", source)


def _list_records(data: Any) -> list[Record]:
    """Return the rows of any layout that pymatgen, matminer, JARVIS and pandas write."""
    if isinstance(data, list):
        return [_make_record(entry) for entry in data]
    if not isinstance(data, dict):
        raise FileError(f"no structure was found. {EXPECTED_CONTENT}")
    if "coords_are_displacement" in data:
        return _list_records(split_trajectory(data))
    if data.keys() >= {"columns", "data"}:
        rows = [dict(zip(data["columns"], row, strict=True)) for row in data["data"]]
        index = data.get("index", range(len(rows)))
        return [{"id": name, **row} for name, row in zip(index, rows, strict=True)]
    named_values = [data[name] for name in STRUCTURE_FIELDS if name in data]
    if any(map(is_serialized_structure, [data, *named_values])):
        return [_make_record(data)]
    for column in named_values:
        if isinstance(column, dict):  # pandas' default layout, column by column
            return [{"id": name, **{key: data[key].get(name) for key in data}} for name in column]
    for name in _LIST_FIELDS:
        if isinstance(data.get(name), list):
            return _list_records(data[name])
    return [{"id": name, **_make_record(entry)} for name, entry in data.items()]


def _make_record(entry: Any) -> Record:
    if isinstance(entry, dict) and not is_serialized_structure(entry):
        return {key: value for key, value in entry.items() if not key.startswith("@")}
    return {"structure": entry}

"""Atomic file writes, and result tables as CSV or Parquet."""

import io
import pickle
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from rosa_sklearn.io.files._source import escape_surrogates

TABLE_SUFFIXES = (".csv", ".parquet")
_FORMULA_START = re.compile(r"\s*[=+\-@]|[\t\r]")


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, whose file replaces `path` if the block raises no exception."""
    path = path.expanduser()
    if path.exists() and not path.is_file():
        raise ValueError(f"Cannot write {path}: the path is a directory or a device.")
    path = path.resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path.name}: there is no directory {path.parent}.")
    with TemporaryDirectory(prefix=".unfinished-", dir=path.parent) as directory:
        temporary_path = Path(directory, path.name)
        yield temporary_path
        if temporary_path.exists():
            if path.exists():
                temporary_path.chmod(path.stat().st_mode)
            temporary_path.replace(path)


def join_columns(inputs: pd.DataFrame, results: pd.DataFrame, suffix: str) -> pd.DataFrame:
    """Join on the index. An input column gains `suffix` if a result column has its name."""
    new_names = {name: f"{name}{suffix}" for name in inputs if name in results}
    return inputs.rename(columns=new_names).join(results)


def write_table(table: pd.DataFrame, path: Path | None) -> None:
    """Write the table in the format of `path`'s suffix or, for None, as CSV to standard output."""
    with open_table_writer(path) as write_chunk:
        write_chunk(table)


@contextmanager
def open_table_writer(path: Path | None) -> Iterator[Callable[[pd.DataFrame], None]]:
    """Yield a function that appends rows to the table at `path`, as `write_table` writes it.

    The chunks may differ in columns and types. The header needs their union, so they are spooled
    to a temporary file, and the table is written on exit.
    """
    is_csv = path is None or path.suffix.lower() == ".csv"
    with ExitStack() as stack:
        temporary_path = None if path is None else stack.enter_context(write_atomically(path))
        # Beside the output, because the system's temporary directory may be in memory.
        directory = None if temporary_path is None else temporary_path.parent
        spool = _ChunkSpool(stack.enter_context(TemporaryFile(dir=directory)))
        yield lambda table: spool.append(_convert_to_arrow(table, is_csv))
        if not spool.column_names:
            return
        if temporary_path is None:
            sys.stdout.flush()
            _write_csv(spool, sys.stdout.buffer)
            sys.stdout.buffer.flush()
        elif is_csv:
            _write_csv(spool, stack.enter_context(temporary_path.open("wb")))
        else:
            _write_parquet(spool, stack.enter_context(temporary_path.open("wb")))


def format_csv(table: pd.DataFrame) -> str:
    buffer = io.BytesIO()
    _write_csv([_convert_to_arrow(table, is_csv=True)], buffer)
    return buffer.getvalue().decode()


class _ChunkSpool:
    """A sequence of tables, of which only the last is in memory. It tracks their columns' union."""

    def __init__(self, file: IO[bytes]) -> None:
        self.column_names: list[str] = []
        self.column_types: dict[str, set[pa.DataType]] = {}
        self._file = file
        self._spooled_count = 0
        self._last: pa.Table | None = None

    def append(self, chunk: pa.Table) -> None:
        if self._last is not None:
            pickle.dump(self._last, self._file)
            self._spooled_count += 1
        self._last = chunk
        names = chunk.column_names
        for index, (name, column) in enumerate(zip(names, chunk.columns, strict=True)):
            if name not in self.column_types:  # a new column follows its neighbour in this chunk
                position = self.column_names.index(names[index - 1]) + 1 if index else 0
                self.column_names.insert(position, name)
                self.column_types[name] = set()
            if column.null_count < len(column):
                self.column_types[name].add(column.type)

    def __iter__(self) -> Iterator[pa.Table]:
        self._file.seek(0)
        for _ in range(self._spooled_count):
            yield self._align_columns(pickle.load(self._file))
        yield self._align_columns(self._last)

    def _align_columns(self, chunk: pa.Table) -> pa.Table:
        columns = dict(zip(chunk.column_names, chunk.columns, strict=True))
        nulls = pa.nulls(len(chunk))
        return pa.table({name: columns.get(name, nulls) for name in self.column_names})


def _write_csv(chunks: Iterable[pa.Table], file: IO[bytes]) -> None:
    """Write with pyarrow, since pandas' writer is several times slower."""
    for index, chunk in enumerate(chunks):
        pyarrow.csv.write_csv(chunk, file, pyarrow.csv.WriteOptions(include_header=index == 0))


def _write_parquet(spool: _ChunkSpool, file: IO[bytes]) -> None:
    from pyarrow.parquet import ParquetWriter

    types = {name: _find_common_type(spool.column_types[name]) for name in spool.column_names}
    schema = pa.schema(types)
    with ParquetWriter(file, schema) as writer:
        for chunk in spool:
            columns = [
                pa.nulls(len(column), field.type)
                if column.null_count == len(column)
                else column.cast(field.type, safe=False)
                for column, field in zip(chunk.columns, schema, strict=True)
            ]
            writer.write_table(pa.table(columns, schema=schema))


def _find_common_type(types: set[pa.DataType]) -> pa.DataType:
    if len(types) == 1:
        return next(iter(types))
    if all(pa.types.is_integer(entry) or pa.types.is_floating(entry) for entry in types):
        return pa.float64()
    return pa.large_string()


def _convert_to_arrow(table: pd.DataFrame, is_csv: bool) -> pa.Table:
    """Convert every non-numeric column to text. Parquet keeps its booleans."""
    convert = _escape_csv_formula if is_csv else escape_surrogates
    table = table.rename(columns=convert)
    for name in table.select_dtypes(exclude=["number"] if is_csv else ["number", "bool"]):
        table[name] = table[name].map(convert, na_action="ignore")
    return pa.Table.from_pandas(table, preserve_index=False)


def _escape_csv_formula(value: Any) -> str:
    """Prefix text that a spreadsheet would evaluate as a formula."""
    text = escape_surrogates(value)
    return f"'{text}" if isinstance(value, str) and _FORMULA_START.match(value) else text

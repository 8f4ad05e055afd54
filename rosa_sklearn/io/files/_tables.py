"""CSV, Parquet and JSON Lines tables with a column of structures, read in bounded memory."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from itertools import batched, islice

import pandas as pd

from rosa_sklearn.io.files._errors import FileError
from rosa_sklearn.io.files._records import (
    Record,
    decode_objects,
    explain_missing_structure,
    is_serialized_structure,
    parse_json,
    read_record,
)
from rosa_sklearn.io.files._source import MAX_FILE_BYTES, Frames, Source
from rosa_sklearn.io.labels._cells import has_decimal_commas, is_id_column_name, parse_column

# Yields each record's location, such as "line 3", with the record or its error.
type RecordReader = Callable[[Source], Iterator[tuple[str, Record | FileError]]]

_SAMPLE_ROWS = 20  # the first rows must show which column holds the structures
_CSV_BATCH_ROWS = 2000
_PARQUET_BATCH_ROWS = 256
_LEADING_ZERO = re.compile(r"0\d")


def read_table(iter_records: RecordReader, source: Source) -> Frames:
    if not has_structures(iter_records, source):
        sample = [record for _, record in islice(iter_records(source), _SAMPLE_ROWS)]
        if sample and isinstance(sample[0], FileError):
            raise sample[0]
        values = [value for row in sample if isinstance(row, dict) for value in row.values()]
        raise FileError(explain_missing_structure(values))
    for location, record in iter_records(source):
        yield record if isinstance(record, FileError) else read_record(record, location, source)


def has_structures(iter_records: RecordReader, source: Source) -> bool:
    """Return whether one of the table's first rows holds a structure."""
    if iter_records is iter_csv_records:  # without parsing the labels
        return _find_csv_layout(source) is not None
    return any(
        isinstance(record, dict) and any(map(is_serialized_structure, record.values()))
        for _, record in islice(iter_records(source), _SAMPLE_ROWS)
    )


def iter_json_lines_records(source: Source) -> Iterator[tuple[str, Record | FileError]]:
    for line_number, line in enumerate(source.iter_lines(), start=1):
        if line.isspace():
            continue
        location = f"line {line_number}"
        try:
            value = parse_json(line)
        except json.JSONDecodeError as error:
            cause = f"{location} has a JSON syntax error at column {error.colno}"
            yield location, FileError(f"{cause}. Correct or remove that line")
            continue
        is_record = isinstance(value, dict) and not is_serialized_structure(value)
        yield location, value if is_record else {"structure": value}


def iter_parquet_records(source: Source) -> Iterator[tuple[str, Record]]:
    from pyarrow.parquet import ParquetFile

    with source.open_seekable() as file, ParquetFile(file, buffer_size=1 << 20) as table:
        groups = map(table.metadata.row_group, range(table.metadata.num_row_groups))
        source.check_size(sum(group.total_byte_size for group in groups))
        row_index = size = 0
        for batch in table.iter_batches(_PARQUET_BATCH_ROWS, use_threads=False):
            size += batch.nbytes  # dictionary encoding expands beyond the declared size
            source.check_size(size)
            for row in batch.to_pylist():
                yield f"row {row_index}", {name: decode_objects(row[name]) for name in row}
                row_index += 1


def iter_csv_records(source: Source) -> Iterator[tuple[str, Record | FileError]]:
    if (layout := _find_csv_layout(source)) is None:
        sample = islice(_iter_csv_rows(source, ","), _SAMPLE_ROWS)
        raise FileError(explain_missing_structure([cell for _, row in sample for cell in row]))
    delimiter, header_line, header = layout
    if duplicates := {name for name in header if name and header.count(name) > 1}:
        raise FileError(f"several columns are named {sorted(duplicates)}. Rename them")
    rows = (
        (line_number, row)
        for line_number, row in _iter_csv_rows(source, delimiter)
        if line_number > header_line and row != header
    )
    for batch in batched(rows, _CSV_BATCH_ROWS, strict=False):
        yield from _parse_csv_batch(dict(batch), header, delimiter, source)


def _iter_csv_rows(source: Source, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each non-empty row with the number of the line on which it starts."""
    csv.field_size_limit(MAX_FILE_BYTES)  # the default is too small for a large cell's CIF
    reader = csv.reader(source.iter_lines(), delimiter=delimiter, skipinitialspace=True)
    line_number = 1
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield line_number, cells
        line_number = reader.line_num + 1


def _find_csv_layout(source: Source) -> tuple[str, int, list[str]] | None:
    """Return the delimiter and the header's line and cells, if a column holds structures."""
    layouts = []
    for delimiter in ",;\t":
        rows: list[tuple[int, list[str]]] = []
        for line_number, row in islice(_iter_csv_rows(source, delimiter), _SAMPLE_ROWS):
            # A bare tag is a column name, or a line of a CIF split by the wrong delimiter.
            if any(len(cell) > 80 and is_serialized_structure(cell) for cell in row):
                # A title above the header fills only its first cell.
                layouts += [
                    (delimiter, number, cells)
                    for number, cells in rows
                    if any(cells[1:]) or len(cells) == len(row) == 1
                    if len(cells) >= len(row) or not cells[0].startswith("#")
                ][:1]
                break
            rows.append((line_number, row))
    return max(layouts, key=lambda layout: len(layout[2]), default=None)


def _parse_csv_batch(
    rows: dict[int, list[str]], header: list[str], delimiter: str, source: Source
) -> Iterator[tuple[str, Record | FileError]]:
    width = len(header)
    valid_rows = {
        line_number: row[:width] + [""] * (width - len(row))
        for line_number, row in rows.items()
        if not any(row[width:])
    }
    cells = pd.DataFrame(list(valid_rows.values()), list(valid_rows), range(width), object)
    names = {index: name for index, name in enumerate(header) if name or index == 0}
    label_indices = [
        index
        for index, name in names.items()
        if name and not is_id_column_name(name)
        if not any(map(is_serialized_structure, cells[index]))
    ]
    decimal_commas = has_decimal_commas(cells[label_indices].to_numpy().ravel(), delimiter)
    columns = {}
    for index, name in names.items():
        column = cells[index].rename(name)
        if index in label_indices:
            column = parse_column(column, decimal_commas, _LEADING_ZERO.match, source.path)
        columns[name] = column.astype(object).where(column.notna() & column.ne(""), None).to_dict()
    for line_number in rows:
        location = f"the row at line {line_number}"
        if line_number in valid_rows:
            yield location, {name: column[line_number] for name, column in columns.items()}
        else:
            remedy = "Put quotes around a cell that contains the delimiter"
            yield location, FileError(f"{location} has more cells than the header. {remedy}")

"""A label table from a CSV file or a workbook."""

import csv
import io
import warnings
from collections.abc import Callable
from contextlib import closing
from itertools import chain
from pathlib import Path

import pandas as pd

from rosa_sklearn.io.files._source import Source, strip_compression_suffix
from rosa_sklearn.io.labels._cells import has_decimal_commas, is_number_or_missing, parse_column

type Rows = dict[int, list[str]]  # the cells of each line number
type IdPredicate = Callable[[str], bool]


def read_label_file(path: Path, is_id: IdPredicate) -> pd.DataFrame:
    """Read a CSV file or a workbook. Ids remain text, and numeric columns are converted."""
    try:
        if path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods"):
            return _build_table(path, _read_sheet(path, is_id), False, is_id)
        # The correct delimiter is the one that isolates the structures' ids.
        text = Source(path).text
        candidates = {delimiter: _split_rows(text, delimiter) for delimiter in ",;\t|"}
        delimiter = max(candidates, key=lambda key: _score_rows(candidates[key], is_id))
        rows = candidates[delimiter]
        decimal_commas = has_decimal_commas(chain.from_iterable(rows.values()), delimiter)
        return _build_table(path, rows, decimal_commas, is_id)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"Cannot read the label table {path}: {error}.") from error


def _read_sheet(path: Path, is_id: IdPredicate) -> Rows:
    """Return the only sheet that contains the structures' ids, or else the first sheet."""
    from python_calamine import CalamineError

    try:
        workbook = pd.read_excel(
            path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    except CalamineError as error:
        raise ValueError("the file is corrupt, or not a workbook. Save it again") from error
    sheets = {
        name: dict(enumerate(([str(cell).strip() for cell in row] for row in sheet.values), 1))
        for name, sheet in workbook.items()
    }
    names = [name for name, rows in sheets.items() if _score_rows(rows, is_id)[0]]
    if len(names) > 1:
        raise ValueError(f"the sheets {names} all name structures. Save the correct one by itself")
    name = names[0] if names else next(iter(sheets))
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        _reject_uncalculated_formulas(path, name)
    return sheets[name]


def _reject_uncalculated_formulas(path: Path, sheet: str) -> None:
    """A script can write a formula but not its value, which is then stored as empty or 0."""
    from openpyxl import load_workbook

    with warnings.catch_warnings(action="ignore"):  # about unsupported styles and extensions
        with closing(load_workbook(path, read_only=True)) as workbook:
            cells = chain.from_iterable(workbook[sheet].rows)
            coordinates = {cell.coordinate for cell in cells if cell.data_type == "f"}
            is_uncalculated = workbook.calculation and workbook.calculation.fullCalcOnLoad
        if not coordinates:
            return
        with closing(load_workbook(path, read_only=True, data_only=True)) as workbook:
            cells = chain.from_iterable(workbook[sheet].rows)
            results = [cell for cell in cells if getattr(cell, "coordinate", "") in coordinates]
    are_all_zero = is_uncalculated and not any(cell.value for cell in results)
    for cell in results:
        if cell.data_type == "n" and (cell.value is None or are_all_zero):
            raise ValueError(
                f"cell {cell.coordinate} of the sheet {sheet!r} holds a formula with no stored "
                "value. Open the workbook in a spreadsheet program, recalculate and save it"
            )


def _split_rows(text: str, delimiter: str) -> Rows:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    return {line: [cell.strip() for cell in row] for line, row in enumerate(reader, start=1)}


def _score_rows(rows: Rows, is_id: IdPredicate) -> tuple[int, int]:
    """Return the number of multi-cell rows that contain an id, and of all multi-cell rows."""
    multi_cell_rows = [row for row in rows.values() if len(row) > 1]
    return sum(any(map(is_id, row)) for row in multi_cell_rows), len(multi_cell_rows)


def _build_table(path: Path, rows: Rows, decimal_commas: bool, is_id: IdPredicate) -> pd.DataFrame:
    rows = _drop_blank_and_comment_rows(rows, is_id)
    header_line, header, is_headerless = _find_header(path, rows, is_id)
    width = max(index for index, name in enumerate(header) if name) + 1
    body = {line: row for line, row in rows.items() if line > header_line and row != header}
    if not body:
        raise ValueError("the table has no rows below its column names. Add the labels")
    for line, row in body.items():
        if any(row[width:]):
            raise ValueError(
                f"line {line} has more cells than line {header_line}, {header}, has column names. "
                "Name every column, and put quotes around a cell that contains the delimiter"
            )
    padded_rows = [(row + [""] * width)[:width] for row in body.values()]
    names = [name or f"column_{index + 1}" for index, name in enumerate(header[:width])]
    cells = pd.DataFrame(padded_rows, index=list(body), columns=names, dtype=object)
    table = pd.DataFrame(
        {
            name: parse_column(cells[name], decimal_commas, is_id, path)
            for name, header_cell in zip(names, header, strict=False)
            if header_cell or cells[name].ne("").any()
        }
    )
    table.attrs["id_column"] = "id" if is_headerless else None
    return table


def _drop_blank_and_comment_rows(rows: Rows, is_id: IdPredicate) -> Rows:
    """Leading lines that start with # are comments, unless the last of them is the header."""
    rows = {line: row for line, row in rows.items() if any(row)}
    first_line = next((line for line, row in rows.items() if not row[0].startswith("#")), None)
    if first_line is None:
        return rows
    if any(is_id(cell) or (cell and is_number_or_missing(cell)) for cell in rows[first_line]):
        return rows
    return {line: row for line, row in rows.items() if line >= first_line}


def _find_header(path: Path, rows: Rows, is_id: IdPredicate) -> tuple[int, list[str], bool]:
    """Return the header's line number, the column names, and whether the names are generated."""
    # A title fills only the first cell of its row.
    lines = (line for line, row in rows.items() if any(row[1:]) or (row[1:] and is_id(row[0])))
    if (line := next(lines, None)) is None:
        raise ValueError(
            "the table needs an id and a label column, separated by commas, semicolons or tabs"
        )
    header = rows[line]
    # CGCNN and ALIGNN write an id and its numbers on each line, with no header.
    starts_with_id = is_id(header[0]) or strip_compression_suffix(path).lower() == "id_prop.csv"
    if starts_with_id and all(map(is_number_or_missing, header[1:])):
        if any(len(row) != len(header) for row in rows.values()):
            raise ValueError("the lines differ in their number of cells. Add column names")
        count = max(index for row in rows.values() for index, cell in enumerate(row) if cell)
        names = ["label"] if count == 1 else [f"label_{index + 1}" for index in range(count)]
        return line - 1, ["id", *names], True
    if any(map(is_id, header)):
        raise ValueError(f"line {line} should name the columns, but holds {header}. Add the names")
    if duplicates := {name for name in header if name and header.count(name) > 1}:
        raise ValueError(f"several columns are named {sorted(duplicates)}. Rename them")
    return line, header, False

"""Parsing the cells of a table, as spreadsheets format them."""

import re
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

import pandas as pd

from rosa_sklearn.io.files._errors import FileError

_MISSING_VALUES = {"", "-", "–", "—", "?", "n/a", "#n/a", "nan", "null", "none"}  # "Na" is sodium
_MISSING_VALUES |= {"#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!", "#error!"}
_THOUSANDS_ONLY = " \u00a0\u202f\u2009'’"  # these are never decimal separators
_TO_ASCII = str.maketrans("−–－．０１２３４５６７８９", "---.0123456789")
_NUMBER = re.compile(r"[-+−.,\d]+([eE][-+]?\d+)?")
_AMBIGUOUS_NUMBER = r"[-+−–]?[1-9]\d{0,2}[.,]\d{3}"  # a thousands or a decimal separator
_ID_COLUMN_NAME = re.compile(
    r"(?i:(.*[\W_])?(j?id|uid|identifier)|file([\W_]?(name|path))?|path)|.*[a-z](Id|ID)"
)


def is_id_column_name(name: object) -> bool:
    """Return whether the name is one such as id, material_id, SampleID or filename."""
    return bool(_ID_COLUMN_NAME.fullmatch(str(name).strip()))


def has_decimal_commas(cells: Iterable[str], delimiter: str) -> bool:
    """Infer the decimal separator from the unambiguous numbers, or else from the delimiter."""
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
    separators = [re.findall("[.,]", n) for n in numbers if not re.fullmatch(_AMBIGUOUS_NUMBER, n)]
    decimal = {found[-1] for found in separators if found and found.count(found[-1]) == 1}
    return "." not in decimal and ("," in decimal or delimiter == ";")


def is_number_or_missing(cell: str) -> bool:
    return cell.lower() in _MISSING_VALUES or cell == "NA" or bool(_NUMBER.fullmatch(cell))


def parse_column(
    cells: pd.Series, decimal_commas: bool, is_id: Callable[[str], object], path: Path
) -> pd.Series:
    """Convert a column of text, indexed by line number, to numbers or booleans if possible."""
    present = cells[~cells.str.lower().isin(_MISSING_VALUES) & (cells != "NA")]
    if len(present) and present.str.lower().isin(["true", "false"]).all():
        return present.str.lower().eq("true").reindex(cells.index)
    normalized = present.str.translate(_TO_ASCII).str.removesuffix("%").str.strip()
    normalized = _remove_thousands_separators(normalized)
    numbers = pd.to_numeric(normalized.str.replace(",", "."), errors="coerce")
    if (is_percent := present.str.endswith("%")).any():  # the value that the spreadsheet stores
        numbers = numbers.mask(is_percent, numbers / 100)
    if any(is_id(cell) and cell != f"{n:.15g}" for cell, n in zip(present, numbers, strict=True)):
        return cells  # ids such as "007" or "1e5" are not numbers
    if numbers.isna().any():
        if numbers.notna().mean() >= 0.5:
            line_number = numbers.isna().idxmax()
            warnings.warn(
                f"In {path}, the column {cells.name!r} is read as text, because line {line_number} "
                f"holds {cells[line_number]!r}. Make that a plain number, or leave the cell empty.",
                stacklevel=2,
            )
        return present.reindex(cells.index)
    # The character that is not the file's decimal separator may separate thousands.
    decimal, other = ",." if decimal_commas else ".,"
    suspects = present[normalized.str.contains(other, regex=False)]
    has_both = normalized.str.contains(decimal, regex=False).any()
    if len(suspects) and (has_both or suspects.str.fullmatch(_AMBIGUOUS_NUMBER).all()):
        raise FileError(
            f"in {suspects.iloc[0]!r} on line {suspects.index[0]}, the {other!r} may separate "
            f"decimals or thousands. Save the column {cells.name!r} without thousands separators, "
            "or with another number of decimals"
        )
    return numbers.reindex(cells.index)


def _remove_thousands_separators(cells: pd.Series) -> pd.Series:
    """Remove a separator that some cell proves to be one, as 1,200.75 or 1,200,000 does."""
    for thousands, decimal in (_THOUSANDS_ONLY, ".,"), (",", "."), (".", ","):
        pattern = rf"[+-]?[1-9]\d{{0,2}}([{thousands}]\d{{3}})+([{decimal}]\d*)?"
        is_grouped = cells.str.fullmatch(pattern)
        if not cells[is_grouped].str.fullmatch(_AMBIGUOUS_NUMBER).all():
            return cells.mask(is_grouped, cells.str.replace(f"[{thousands}]", "", regex=True))
    return cells

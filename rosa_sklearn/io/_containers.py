"""Converting any container of structures to a list, and naming a row in an error message."""

import reprlib
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from os import PathLike
from types import GeneratorType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from rosa_sklearn.io._convert import (
    extract_geometry,
    is_structure_object,
    reject_composition_input,
)

# Every member of a FeatureUnion receives the same generator, which the first one exhausts.
_generator_items: WeakKeyDictionary[GeneratorType, list] = WeakKeyDictionary()


def check_container(X: Any) -> None:
    """Raise if `X` cannot be a column of structures, without iterating over it."""
    reject_composition_input(X)
    if isinstance(X, str | bytes | PathLike):
        raise TypeError(
            f"Expected a list of structures, but got the one path {str(X)!r}. "
            "Pass [path], or read_structures(path)['structure']."
        )
    if is_structure_object(X) or (isinstance(X, Mapping) and {"sites", "positions"} & set(X)):
        raise TypeError(
            f"Expected a list of structures, but got a lone {type(X).__name__}"
            f"{_format_details(X)}. Pass [structure]."
        )
    if isinstance(X, Mapping | Set) or not isinstance(X, Iterable):
        raise TypeError(f"Expected a list of structures, but got {type(X).__name__}.")
    shape = getattr(X, "shape", (0,))
    if len(shape) != 1 and shape[1:] != (1,):
        remedy = (
            f"Select it from {reprlib.repr(list(X.columns))}, or use a ColumnTransformer."
            if hasattr(X, "columns")
            else "NumPy turns structures of equal size into a table of atoms, so pass a list."
        )
        raise ValueError(f"Expected one column of structures, but got shape {shape}. {remedy}")


def list_rows(X: Any) -> list:
    """Return the container's items, without validating them."""
    check_container(X)
    if hasattr(X, "to_series") and hasattr(X, "columns"):  # a polars DataFrame
        X = X.to_series()
    if hasattr(X, "to_list"):
        items = X.to_list()
    elif hasattr(X, "shape"):
        items = np.asarray(X, dtype=object).ravel().tolist()
    elif isinstance(X, Iterator):
        # A simulation may yield the same object repeatedly, and move its atoms in between.
        items = [snapshot_structure(_unwrap_row(row)) for row in X]
        if isinstance(X, GeneratorType):
            items = _generator_items.setdefault(X, items)
    else:
        items = [_unwrap_row(row) for row in X]
    if not items:
        message = "Expected at least one structure, but got none."
        if isinstance(X, Iterator):
            message += " An iterator can be read only once, so pass a list."
        raise ValueError(message)
    return items


def snapshot_structure(item: Any) -> Any:
    """Return the item as a Geometry or, if invalid, unchanged, for a later step to report."""
    with suppress(ValueError, TypeError, OSError):
        return extract_geometry(item)
    return item


def format_row_label(X: Any, row: int, item: Any) -> str:
    """Return a label such as ``Row 3 (index 'mp-149', Si2)``."""
    details = []
    if hasattr(X, "iloc") and str(label := X.index[[row]].tolist()[0]) != str(row):
        details.append(f"index {label!r}")
    if isinstance(item, str | PathLike):
        details.append(repr(str(item)[:200]))
    return f"Row {row}{_format_details(item, details)}"


def _format_details(item: Any, details: Iterable[str] = ()) -> str:
    """Return `details` and the item's formula in parentheses, if there are any."""
    item = snapshot_structure(item)
    if is_structure_object(item):
        formula = item.formula if hasattr(item, "formula") else item.get_chemical_formula()
        details = [*details, formula.replace(" ", "") or "empty"]
    return f" ({', '.join(details)})" if details else ""


def _unwrap_row(row: Any) -> Any:
    has_one_column = isinstance(row, list | tuple | np.ndarray) and len(row) == 1
    return row[0] if has_one_column else row

"""Parsing (structure, index) pairs, and mapping a site index to the entries of a `Geometry`."""

from collections.abc import Iterable, Mapping, Set
from numbers import Real
from os import PathLike
from typing import Any

import numpy as np
from ase import Atoms

from rosa_sklearn.io import extract_geometry, is_structure_object, list_rows, read_structures
from rosa_sklearn.structures import Geometry

_POSITION_TOLERANCE = 1e-6  # Å
_INPUT_HINT = "Pass (structure, index) pairs, or a table with those two columns."


def check_pairs(X: Any) -> None:
    """Raise an error if `X` cannot hold (structure, index) pairs, without consuming it."""
    if hasattr(X, "columns") and len(X.columns) != 2:
        raise ValueError(f"X must have two columns; got {list(X.columns)}. {_INPUT_HINT}")
    is_single = is_structure_object(X) or isinstance(X, str | bytes | PathLike | Mapping | Set)
    if is_single or not (isinstance(X, Iterable) or hasattr(X, "columns")):
        raise TypeError(f"X must be a list of sites; got one {type(X).__name__}. {_INPUT_HINT}")


def split_pairs(X: Any) -> tuple[Any, list]:
    """Return the structures, as a list or as a Series with X's index, and the site indices."""
    check_pairs(X)
    if hasattr(X, "columns"):
        first, second = (X[name] for name in sorted(X.columns, key=lambda n: n != "structure"))
        return first if hasattr(X, "iloc") else list_rows(first), second.to_list()
    structures, indices = [], []
    for row, pair in enumerate(X):
        if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
            raise TypeError(f"Row {row} must be a pair; got {type(pair).__name__}. {_INPUT_HINT}")
        structures.append(pair[0] if hasattr(X, "__len__") else copy_yielded_structure(pair[0]))
        indices.append(pair[1])
    return structures, indices


def copy_yielded_structure(structure: Any) -> Any:
    """Copy an iterator's item: a simulation may yield one object repeatedly, and mutate it."""
    return structure.copy() if hasattr(structure, "copy") else structure


def load_if_path(structure: Any) -> Any:
    """Return the structure object in a file, or `structure` itself if it is no path."""
    if isinstance(structure, str | PathLike):
        return read_structures(structure)["structure"].iloc[0]
    return structure


def list_site_entries(structure: Any) -> list[list[int]]:
    """Return, for each site of the input, the indices of its entries in the `Geometry`.

    A shared site has one entry for each element, and an empty site has none.
    """
    geometry = extract_geometry(structure)
    positions, is_ordered = geometry.positions, (geometry.occupancies == 1).all()
    if not is_ordered:
        structure = load_if_path(structure)
    has_site_list = is_structure_object(structure) and not isinstance(structure, Geometry)
    if is_ordered and (not has_site_list or len(structure) == len(positions)):
        return [[entry] for entry in range(len(positions))]
    if has_site_list:
        sites = structure.positions if isinstance(structure, Atoms) else structure.cart_coords
    else:
        sites = positions[np.append(True, np.diff(positions, axis=0).any(axis=1))]
    return [
        np.flatnonzero(abs(positions - site).max(axis=1) < _POSITION_TOLERANCE).tolist()
        for site in sites
    ]


def get_site_entries(entries_by_site: list[list[int]], index: Any) -> list[int]:
    """Return ``entries_by_site[index]``, or raise ValueError for an invalid index."""
    if isinstance(index, bool) or not isinstance(index, Real) or not float(index).is_integer():
        value = index.item() if isinstance(index, np.generic) else index
        raise ValueError(f"the site index is {value!r}, not an integer")
    # A negative index is rejected, since −1 often denotes a missing value.
    if not 0 <= (site := int(float(index))) < len(entries_by_site):
        last = len(entries_by_site) - 1
        raise ValueError(f"there is no site {site}: the indices run from 0 to {last}")
    if not entries_by_site[site]:
        raise ValueError(f"site {site} is empty")
    return entries_by_site[site]

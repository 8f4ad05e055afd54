"""Converting any supported item to a Geometry."""

import hashlib
import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

from ase import Atoms
from ase.data import chemical_symbols
from ase.formula import Formula

from rosa_sklearn.io._dicts import build_structure
from rosa_sklearn.io._objects import convert_ase, convert_pymatgen
from rosa_sklearn.io.files._errors import FileError
from rosa_sklearn.io.files._formats import read_frames
from rosa_sklearn.io.files._source import Source
from rosa_sklearn.structures import Geometry, validate_geometry

_ELEMENT = "|".join(chemical_symbols[1:])
_FORMULA = re.compile(rf"[(\[\s]*(?:{_ELEMENT})(?:{_ELEMENT}|[-+·\d₀-₉.()\[\]\s])*")


def to_validated_geometry(item: Any, *, detect_vacuum: bool = True) -> Geometry:
    """Return one structure as validated arrays.

    Parameters
    ----------
    item : Structure, Molecule, Atoms, dict, path or Geometry
        It is never modified.
    detect_vacuum : bool, default=True
        Whether directions in which vacuum separates the structure from its images become
        non-periodic, with the atoms unwrapped along them. If false, `pbc` and the periodic vectors
        stay as given.

    Returns
    -------
    Geometry
        The cell's rows for non-periodic directions are unit vectors, orthogonal to all other rows.

    Examples
    --------
    >>> nitrogen = Atoms("N2", [(0, 0, 0), (0, 0, 1.1)], cell=(12, 12, 12), pbc=True)
    >>> to_validated_geometry(nitrogen).pbc
    array([False, False, False])
    >>> to_validated_geometry(Atoms("N2"))  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    ValueError: atoms 0 (N) and 1 (N) overlap: ...
    """
    return validate_geometry(extract_geometry(item), detect_vacuum=detect_vacuum)


def is_structure_object(item: Any) -> bool:
    """Return whether the item is a structure in memory, without importing pymatgen."""
    return isinstance(item, Atoms | Geometry) or hasattr(type(item), "cart_coords")


def reject_composition_input(item: Any) -> None:
    """Raise for a composition, which many other libraries' featurizers accept."""
    reason = (
        "The descriptors need the atoms' positions, which a formula lacks. "
        "Give a structure, or a file such as a CIF"
    )
    is_composition = isinstance(item, Mapping) and hasattr(item, "reduced_formula")
    if is_composition or isinstance(item, Formula):
        raise TypeError(f"the {type(item).__name__} {item} is only a formula. {reason}")
    if isinstance(item, str) and _FORMULA.fullmatch(item) and not Path(item).exists():
        raise ValueError(f"{item!r} is only a formula, and there is no such file. {reason}")


def extract_geometry(item: Any) -> Geometry:
    """Return the item's arrays, unvalidated. They are copies, unless the item is a Geometry."""
    if isinstance(item, Geometry):
        return item
    if isinstance(item, Atoms):
        return convert_ase(item)
    if is_structure_object(item):
        return convert_pymatgen(item)
    reject_composition_input(item)
    if isinstance(item, str | PathLike):
        return _read_geometry(Path(item).expanduser())
    if isinstance(item, Mapping):
        return extract_geometry(build_structure(item))
    raise TypeError(
        "expected a pymatgen Structure or Molecule, ASE Atoms, the dict of one of these or a "
        f"file path, but got {type(item).__name__}"
    )


def _read_geometry(path: Path) -> Geometry:
    if not path.is_file():
        raise ValueError(
            "a string is taken as the path of a structure file, and there is no such file. "
            "For a directory or a pattern, use read_structures"
        )
    with path.open("rb") as file:
        return _parse_file(path, hashlib.file_digest(file, "sha256").digest())


@lru_cache(maxsize=100_000)
def _parse_file(path: Path, content_digest: bytes) -> Geometry:
    """Parse each content once, since every featurizer requests it again in every fold."""
    frames = []
    for frame in islice(read_frames(Source(path)), 2):
        if isinstance(frame, FileError):
            raise ValueError(f"the file cannot be read: {frame}") from frame
        frames.append(frame)
    if len(frames) > 1:
        raise ValueError("the file holds several structures; use read_structures")
    return extract_geometry(frames[0][0])

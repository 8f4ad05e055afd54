"""XYZ and extended XYZ files. This module splits the frames, and ASE parses their rows."""

import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, chemical_symbols, covalent_radii

from rosa_sklearn.io._charges import sum_partial_charges
from rosa_sklearn.io.files._errors import CHECK_COUNTS, FileError, catch_read_error, quote_line
from rosa_sklearn.io.files._source import Frame, Frames, Source, make_frame
from rosa_sklearn.io.files._xyz_comment import parse_comment

_EXPONENT = re.compile(r"(\.\d*+)(?:\*\^|[dD])(?=[-+]?\d+(?!\S))")  # Mathematica's and Fortran's
_NUMBER = r"[-+−]?[\d.,]+(?:(?:[eEdD]|\*\^)[-+]?\d+)?"
_ATOM_ROW = re.compile(rf"\w+(\s+{_NUMBER}){{3}}(?!\S)")
_VECTOR_ROW = re.compile(rf"{_NUMBER}(\s+{_NUMBER}){{2}}\s*$")
_NUMBERED_SYMBOL = re.compile(r"(\n[ \t]*[A-Z][A-Za-z]?)\d+(?=\s)")  # as in Fe1
_ATOMIC_NUMBER = re.compile(r"\n[ \t]*(\d+)(?=\s)")
# An element in capitals that is also the name of a light atom in a protein or a force field.
_AMBIGUOUS_SYMBOL = re.compile(r"\n[ \t]*(C[ADEFMNOS]|H[EFGOS]|N[ABDEHOP]|O[GS]|SG)(?=\s)")
_MAX_BOND_RATIO = 1.2  # to the sum of the covalent radii
_CHARGE_KEY = re.compile(r"(?i)((total|tot|net|formal)_)?charge|chrg")
_CHARGE_IN_TEXT = re.compile(r"(?i)(?:\bcharge\s*:|\| q =)\s*([-+]?\d+)(?![.\w])")  # q in tmQM
_CHARGE_AND_MULTIPLICITY = re.compile(r"\s*([-+]?[0-4])[ ,\t]+([1-9])\s*")
_QM9_LABELS = ["A_GHz", "B_GHz", "C_GHz", "mu_debye", "alpha_bohr3", "homo_Ha", "lumo_Ha", "gap_Ha"]
_QM9_LABELS += ["r2_bohr2", "zpve_Ha", "U0_Ha", "U_Ha", "H_Ha", "G_Ha", "Cv_cal_mol_K"]


def read_xyz(source: Source) -> Frames:
    for count, comment, rows in _split_frames(source.iter_lines()):
        yield catch_read_error("XYZ", _parse_frame, count, comment, "\n" + "".join(rows))


def _split_frames(lines: Iterator[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Yield each frame's atom count, comment and rows. ASE would stop at a blank line."""
    frame: tuple[int, str, list[str]] | None = None  # complete once the next one starts
    line_number = 0
    for raw_line in lines:
        line_number += 1
        if not (line := raw_line.strip()):
            continue
        if line.isdecimal():
            if frame:
                yield frame
            count, comment = int(line), next(lines, "").removesuffix("\n")
            rows = list(islice(lines, count))
            if len(rows) < count or any(map(str.isspace, rows)):
                raise FileError(
                    f"the frame at line {line_number} has fewer than its {count:,} atoms. "
                    f"{CHECK_COUNTS}"
                )
            frame = count, comment, rows
            line_number += count + 1
        elif frame and line.startswith("VEC"):
            frame[2].append(raw_line)
        # Programs add notes below a frame, but no atom or cell vector may be lost among them.
        elif frame is None or _ATOM_ROW.match(line) or _is_cell_vector(line, frame[1]):
            raise FileError(
                f"line {line_number} should be a number of atoms, but is {quote_line(line)}. "
                "Start each frame with its count and one comment line"
            )
    if frame:
        yield frame


def _is_cell_vector(line: str, comment: str) -> bool:
    return bool(_VECTOR_ROW.match(line)) and not comment.startswith("gdb")  # QM9 lists frequencies


def _parse_frame(count: int, comment: str, rows: str) -> Frame:
    """Parse one frame. `rows` starts with a newline."""
    from ase.io import extxyz

    info = parse_comment(comment)
    if "Properties" not in info:
        rows = _normalize_symbols(rows, comment)
    if "d" in rows or "D" in rows or "^" in rows:
        rows = _EXPONENT.sub(r"\1e", rows)
    stream = io.StringIO(f"{count}\n{comment}{rows}")
    atoms, labels = make_frame(next(extxyz.read_xyz(stream, 0, lambda _: info)))
    if names := set(_AMBIGUOUS_SYMBOL.findall(rows)):
        _reject_atom_names(atoms, names)
    if comment.startswith("gdb") and len(values := comment.split()[2:]) == len(_QM9_LABELS):
        labels |= zip(_QM9_LABELS, map(float, values), strict=True)
    for key, value in _find_charge_and_multiplicity(atoms, labels, comment).items():
        if value:
            atoms.info.setdefault(key, value)
    if atoms.has("occupancy") and atoms.arrays["occupancy"].ndim == 1:
        del atoms[atoms.arrays["occupancy"] == 0]
        # ASE's .traj and .db files drop the array, but keep `info`.
        contents = zip(atoms.symbols, atoms.arrays["occupancy"].tolist(), strict=True)
        atoms.info["occupancy"] = {str(index): dict([pair]) for index, pair in enumerate(contents)}
    return atoms, labels


def _normalize_symbols(rows: str, comment: str) -> str:
    """Replace atomic numbers, numbered labels and D by element symbols."""
    rows = re.sub(r"\n[ \t]*D(?=\s)", "\nH", _NUMBERED_SYMBOL.sub(r"\1", rows))
    numbers = set(map(int, _ATOMIC_NUMBER.findall(rows)))
    if not numbers:
        return rows
    # LAMMPS numbers its atom types from 1, and helium is rarely meant.
    if "Timestep" in comment or numbers >= {1, 2} or not numbers <= set(range(1, 119)):
        raise FileError(
            "the first column appears to hold atom types, not atomic numbers. Write element symbols"
        )
    return _ATOMIC_NUMBER.sub(lambda match: "\n" + chemical_symbols[int(match[1])], rows)


def _reject_atom_names(atoms: Atoms, names: set[str]) -> None:
    """Accept CA as calcium only if the geometry rules out a carbon atom, and so on."""
    from scipy.spatial import KDTree

    light_numbers = atoms.numbers.copy()
    for name in names:
        light_numbers[atoms.numbers == atomic_numbers[name.title()]] = atomic_numbers[name[0]]
    suspects = np.flatnonzero(light_numbers != atoms.numbers)
    radii = covalent_radii[light_numbers]
    distances, neighbours = KDTree(atoms.positions).query(atoms.positions[suspects], k=[2])
    neighbour_radii = radii.take(neighbours[:, 0], mode="clip")
    is_bonded = distances[:, 0] < _MAX_BOND_RATIO * (radii[suspects] + neighbour_radii)
    # A trace of a protein's α carbons has no bonds, and no cell.
    is_trace = names == {"CA"} and len(suspects) == len(atoms) and not atoms.pbc.any()
    if is_trace or is_bonded.any():
        symbol = atoms.symbols[suspects[is_bonded.argmax()]]
        raise FileError(
            f"{symbol.upper()!r} may be the element {symbol} or the name of a {symbol[0]} atom. "
            f"Write the element's symbol, {symbol!r} or {symbol[0]!r}"
        )


def _find_charge_and_multiplicity(
    atoms: Atoms, labels: dict[str, Any], comment: str
) -> dict[str, Any]:
    for key, value in labels.items():
        if _CHARGE_KEY.fullmatch(key) and np.isscalar(value):
            return {"charge": value}
    if match := _CHARGE_IN_TEXT.search(comment):
        return {"charge": int(match[1])}
    if match := _CHARGE_AND_MULTIPLICITY.fullmatch(comment):
        charge, multiplicity = map(int, match.groups())
        is_consistent = (atoms.numbers.sum() - charge + multiplicity) % 2
        return {"charge": charge, "spin_multiplicity": multiplicity} if is_consistent else {}
    if np.ndim(charges := labels.get("charges", 0)) == 1:
        total = sum_partial_charges(atoms, charges)
        if total.is_integer():
            return {"charge": int(total)}
    return {}

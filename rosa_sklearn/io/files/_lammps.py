"""LAMMPS data files and dumps. ASE parses them, after their elements are determined here."""

import io
import re

import numpy as np
from ase.data import atomic_masses, atomic_numbers, chemical_symbols

from rosa_sklearn.io.files._errors import (
    FileError,
    check_count,
    check_declared_atom_count,
    reject_lines,
)
from rosa_sklearn.io.files._source import Frames, Source

_WRONG_UNITS = "the lengths are not in Å", "Write the file in metal or real units"
_NAME_ELEMENTS = "Write the dump with an element column, and name the elements in dump_modify"
_MASSES = atomic_masses[1:99]  # up to californium
_MASS_TOLERANCES = 0.005 + 0.0005 * _MASSES  # tables of atomic weights differ this much
_SYMBOL = re.compile(r"([A-Z][a-z]?)([-+_\d]\S*)?(?!\S)")  # as in Fe, Fe2+ or O_shell


def read_data(source: Source) -> Frames:
    from ase.io.lammpsdata import read_lammps_data

    text = source.text
    check_declared_atom_count(r"^[ \t]*(\d+) +atoms", text)
    reject_lines(r"\A.*\bunits = (?!metal|real)", text, *_WRONG_UNITS)
    masses, names = _parse_section(text, "Masses"), _parse_section(text, "Atom Type Labels")
    if not masses and not names:  # ASE would interpret the types as atomic numbers
        raise FileError("the file has no Masses section to determine the elements from. Add one")
    atom_style = None
    if not re.search(r"(?m)^[ \t]*Atoms[ \t]*#[ \t]*\w", text):
        atom_style = _infer_atom_style(text, len(masses or names))
    # Each type is read as its own number. ASE's sort would not reorder the type labels.
    identity = {atom_type: atom_type for atom_type in masses | names}
    atoms = read_lammps_data(io.StringIO(text), identity, not names, atom_style=atom_style)
    types = atoms.numbers.copy()
    are_placeholders = all(float(mass) == 1 for mass, _ in masses.values())
    for atom_type in np.unique(types).tolist():
        mass, comment = masses.get(atom_type, ("", ""))
        name = names[atom_type][0] if atom_type in names else comment
        number = _find_named_element(name, mass) or _find_element_by_mass(mass, are_placeholders)
        atoms.numbers[types == atom_type] = number
    yield atoms, {}


def _parse_section(text: str, title: str) -> dict[int, tuple[str, str]]:
    """Return the value and the comment of each atom type in a section."""
    section = re.search(rf"(?m)^[ \t]*{title}\b.*((?:\n[ \t]*(?:[\d#].*)?$)+)", text)
    rows = re.findall(r"\n[ \t]*(\d+)[ \t]+([^\s#]+)[ \t#]*(.*)", section[1]) if section else []
    return {int(atom_type): (value, comment) for atom_type, value, comment in rows}


def _infer_atom_style(text: str, type_count: int) -> str | None:
    """Distinguish `id type q x y z` from `id molecule type x y z`. ASE infers the other styles."""
    section = re.search(r"(?m)^[ \t]*Atoms\b.*\s*?((?:\n[ \t]*\d.*)+)", text)
    rows = [row.partition("#")[0].split() for row in section[1].split("\n")[1:]] if section else []
    if not rows or len(rows[0]) not in (6, 9):
        return None
    types = {str(atom_type) for atom_type in range(1, type_count + 1)}
    return "molecular" if all(row[2] in types or row[2][0].isalpha() for row in rows) else "charge"


def _find_named_element(name: str, mass: str) -> int | None:
    """Return the atomic number that a comment or a type label states, if it states one."""
    match = _SYMBOL.match(name)
    if not match or not (number := atomic_numbers.get(match[1])):
        return None
    if not mass:
        return number
    # Force fields name types such as Os and Ho for an ether's oxygen and a hydroxyl's hydrogen.
    initial = atomic_numbers.get(name[0])
    if initial and abs(float(mass) - atomic_masses[initial]) < _MASS_TOLERANCES[initial - 1]:
        return initial
    # With a suffix, it may be a united atom such as C3 for CH₃.
    return None if match[2] and abs(float(mass) - atomic_masses[number]) > 0.6 else number


def _find_element_by_mass(text: str, is_placeholder: bool) -> int:
    """Return the atomic number. The nearest mass, which ASE takes, would make nitrogen of CH₂."""
    remedy = "Name the element in a comment in the Masses section, as in '1 55.845 # Fe'"
    if not text:
        raise FileError(f"an atom type has neither a mass nor an element's name. {remedy}")
    mass = float(text)
    decimals = len(f"{mass:.6f}".rstrip("0").partition(".")[2])
    errors = np.abs(_MASSES - mass)
    tolerances = (
        _MASS_TOLERANCES if is_placeholder else np.maximum(_MASS_TOLERANCES, 0.5 / 10**decimals)
    )
    candidates = np.flatnonzero(errors <= tolerances) + 1
    if not len(candidates):
        raise FileError(f"no element has the mass {text}. {remedy}")
    if len(candidates) > 1 and decimals < 2:
        symbols = " or ".join(chemical_symbols[number] for number in candidates)
        raise FileError(f"the rounded mass {text} may be {symbols}. {remedy}")
    return int(errors.argmin()) + 1


def read_dump(source: Source) -> Frames:
    from ase.io.lammpsrun import read_lammps_dump_text

    text = source.text
    cause = "the dump has no element column"
    reject_lines(r"ITEM: ATOMS(?!.* element\b)", text, cause, _NAME_ELEMENTS)
    reject_lines(r"ITEM: UNITS\s+(?!metal|real)\w", text, *_WRONG_UNITS)
    check_declared_atom_count(r"NUMBER OF ATOMS\s+(\d+)", text)
    images = read_lammps_dump_text(io.StringIO(text), slice(None))
    check_count("frames", len(images), text.count("ITEM: ATOMS"))
    if images and set(images[0].symbols) == {"C"} and _count_types(text, len(images[0])) > 1:
        raise FileError(f"every atom type is named C, which is LAMMPS's default. {_NAME_ELEMENTS}")
    for atoms in images:
        yield atoms.copy(), {}  # without the calculator, whose energy of 0 is a placeholder


def _count_types(dump: str, atom_count: int) -> int:
    """Return the number of atom types in the first frame."""
    lines = dump.partition("ITEM: ATOMS")[2].split("\n", atom_count + 1)[: atom_count + 1]
    header, *rows = map(str.split, lines)
    return len({dict(zip(header, row, strict=False)).get("type") for row in rows})

"""MDL molfiles and SDF collections. ASE parses the atoms of one record, and nothing else."""

import io
import math
import re
from collections import defaultdict
from itertools import groupby

from ase import Atoms
from ase.data import covalent_radii

from rosa_sklearn.io.files._errors import catch_read_error, check_count, reject_lines
from rosa_sklearn.io.files._source import Frame, Frames, Source

_VALENCES = {"B": 3, "C": 4, "N": 3, "O": 2, "Si": 4, "P": 3, "S": 2}
_MIN_SINGLE_BOND_RATIO = 0.95  # to the sum of the covalent radii
_AROMATIC = 4  # a bond type


def read_molfile(source: Source) -> Frames:
    for is_separator, lines in groupby(source.iter_lines(), lambda line: line.startswith("$$$$")):
        if not is_separator and (record := "".join(lines)).strip():
            yield catch_read_error("MDL molfile", _parse_record, record, source)


def _parse_record(record: str, source: Source) -> Frame:
    from ase.io.sdf import read_sdf

    reject_lines(r"M  V30", record, "only V2000 molfiles are read", "Save the file as V2000")
    cause = "the record is a flat drawing, with no 3D geometry"
    reject_lines(r"\A.*\n.{20}2D", record, cause, "Generate one")
    atoms, lines = read_sdf(io.StringIO(record)), record.split("\n")
    check_count("atoms", len(atoms), int(lines[3][:3]))
    charges, radicals = (_parse_atom_properties(record, key) for key in ("CHG", "RAD"))
    if not charges:  # the older convention: a code on each atom's line
        codes = [int(line[36:39].strip() or 0) for line in lines[4 : 4 + len(atoms)]]
        charges = {atom: 4 - code for atom, code in enumerate(codes, start=1) if code}
        radicals |= {atom: 2 for atom, charge in charges.items() if not charge}
    bond_lines = lines[4 + len(atoms) :][: int(lines[3][3:6])]
    implicit_hydrogens = _describe_implicit_hydrogens(atoms, bond_lines, charges, radicals)
    labels = source.check_missing_atoms(implicit_hydrogens)
    if charge := sum(charges.values()):
        atoms.info["charge"] = charge
    fields = re.findall(r"(?m)^>.*<(.+)>.*\n(.+)", record)
    return atoms, {name: _parse_field(value.strip()) for name, value in fields} | labels


def _parse_atom_properties(record: str, key: str) -> dict[int, int]:
    numbers = " ".join(re.findall(rf"(?m)^M  {key}...(.*)", record)).split()
    return dict(zip(map(int, numbers[::2]), map(int, numbers[1::2]), strict=True))


def _describe_implicit_hydrogens(
    atoms: Atoms, bond_lines: list[str], charges: dict[int, int], radicals: dict[int, int]
) -> str:
    """Name the atoms whose hydrogens are only implied by their bonds. Atoms count from 1."""
    if not bond_lines and len(atoms) > 1:  # some programs write the atoms alone
        return ""
    symbols, radii = ["", *atoms.symbols], [0, *covalent_radii[atoms.numbers]]
    bond_orders: dict[int, float] = defaultdict(float)
    atoms_in_short_bonds, elements_with_hydrogen = set(), set()
    for line in bond_lines:
        first, second, order = int(line[:3]), int(line[3:6]), int(line[6:9])
        length = math.dist(*atoms.positions[[first - 1, second - 1]])
        is_short = length < _MIN_SINGLE_BOND_RATIO * (radii[first] + radii[second])
        for atom, other in (first, second), (second, first):
            bond_orders[atom] += 1.5 if order == _AROMATIC else order
            if symbols[other] == "H":
                elements_with_hydrogen.add(symbols[atom])
            elif order in (1, _AROMATIC) and is_short:
                atoms_in_short_bonds.add(atom)
    unsaturated = []
    for atom, symbol in enumerate(symbols):
        if symbol not in _VALENCES or atom in radicals:
            continue
        # A file with explicit hydrogens may still understate the order of a short bond.
        has_hydrogens = "C" in elements_with_hydrogen if symbol == "C" else elements_with_hydrogen
        if has_hydrogens and atom in atoms_in_short_bonds:
            continue
        charge = charges.get(atom, 0)
        valence_change = {"B": -charge, "C": -abs(charge), "Si": -abs(charge)}.get(symbol, charge)
        if bond_orders[atom] <= _VALENCES[symbol] + valence_change - 1:
            unsaturated.append(f"{atom} ({symbol})")
    return f"the hydrogens of atom {', '.join(unsaturated[:10])}" if unsaturated else ""


def _parse_field(value: str) -> float | str:
    if re.fullmatch(r"0\d+|.*_.*", value):  # an id, although Python would parse it as a number
        return value
    for number_type in int, float:
        try:
            return number_type(value)
        except ValueError:
            continue
    return value

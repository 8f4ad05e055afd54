"""XSF, PDB, CSSR and GEN files. ASE or pymatgen parses them, after the checks made here."""

import io
import re

import numpy as np
from ase import Atoms

from rosa_sklearn.io.files._errors import (
    EXPORT_AS_CIF,
    FileError,
    check_count,
    check_declared_atom_count,
    reject_lines,
)
from rosa_sklearn.io.files._source import Frame, Frames, Source, make_frame

_PDB_ATOM = "(?:ATOM  |HETATM)"


def read_xsf(source: Source) -> Frames:
    from ase.io.xsf import iread_xsf

    check_declared_atom_count(r"(?:PRIMCOORD.*\n|ANIMSTEPS)\s*(\d+)", source.text)
    return map(make_frame, iread_xsf(io.StringIO(source.text)))


def read_pdb(source: Source) -> Frames:
    from ase.io.proteindatabank import read_proteindatabank

    text = source.text
    # Without the element column, only a name such as C1 or Ca is unambiguous: CA is not.
    no_element = _PDB_ATOM + r"(?!.{70} ?[A-Z]|.{6} {0,2}(?-i:[A-Z][a-z]?)[\d ])"
    reject_lines(no_element, text, "an atom has no element in columns 77 and 78", "Add it there")
    partial_occupancy = _PDB_ATOM + r".{48} +0\.(?!00)"
    reject_lines(partial_occupancy, text, "partial occupancy is not read from PDB", EXPORT_AS_CIF)
    cause = "non-crystallographic symmetry is not applied"
    reject_lines(
        r"MTRIX1(?!.{53}1)(?!.{4} +1\.0+ +-?0\.0+ +-?0\.0+ +-?0\.0+)", text, cause, EXPORT_AS_CIF
    )
    cell_record = ""  # applies until the next one, but ASE discards it after each model
    for model in re.split(r"(?m)^END(?:MDL)?\b.*", text):
        if match := re.search("(?m)^CRYST1.*", model):
            lengths = [float(match[0][start : start + 9]) for start in (6, 15, 24)]
            cell_record = "" if set(lengths) <= {0, 1} else match[0]  # these are placeholders
        if not (rows := re.findall(f"(?m)^{_PDB_ATOM}.*", model)):
            continue
        stream = io.StringIO("\n".join([cell_record, *rows]))
        atoms = read_proteindatabank(stream, read_arrays=False)
        charges = re.findall(rf"(?m)^{_PDB_ATOM}.{{72}}(\d)([+-])", model)
        if not cell_record and (charge := sum(int(sign + digit) for digit, sign in charges)):
            atoms.info["charge"] = charge
        # Z follows in column 67, or earlier in files that do not keep to the columns.
        space_group = re.split(r" {3,}", cell_record[54:66].strip())[0]
        if space_group.replace(" ", "") in ("", "P1", "P11"):
            yield atoms, {}
        else:
            yield _apply_pdb_symmetry(atoms, space_group, source)


def _apply_pdb_symmetry(atoms: Atoms, space_group: str, source: Source) -> Frame:
    from rosa_sklearn.io.files.cif._blocks import expand_asymmetric_unit

    fractions = atoms.get_scaled_positions(wrap=False)
    # SCALE maps Cartesian to fractional coordinates, where the axes are not the default ones.
    if len(rows := re.findall(r"(?m)^SCALE[123] +(.*)", source.text)) == 3:
        transform = np.array([row.split()[:4] for row in rows], float)
        fractions = atoms.positions @ transform[:, :3].T + transform[:, 3]
    sites = [(s, s, xyz, 1.0) for s, xyz in zip(atoms.symbols, fractions.tolist(), strict=True)]
    items = {"_space_group_name_H-M_alt": space_group}
    return expand_asymmetric_unit(atoms.cell.cellpar().tolist(), sites, [], items, source)


def read_cssr(source: Source) -> Frames:
    from pymatgen.io.cssr import Cssr

    text = source.text
    cause = "symmetry is not applied to CSSR, and this file lists part of the cell"
    reject_lines(r".*SPGR *=(?! *1 )", text, cause, EXPORT_AS_CIF)
    atom_count, is_cartesian = map(int, text.split("\n")[2].split()[:2])
    if is_cartesian:
        raise FileError(f"only fractional coordinates are read from CSSR. {EXPORT_AS_CIF}")
    structure = Cssr.from_str(text).structure
    check_count("atoms", len(structure), atom_count)
    yield structure, {}


def read_gen(source: Source) -> Frames:
    from ase.io import gen

    text = re.sub(r"(?m)^[ \t]*(#.*)?\n", "", source.text)
    check_declared_atom_count(r"\A\s*(\d+)", text)
    atoms = gen.read_gen(io.StringIO(text))
    check_count("atoms", len(atoms), int(text.split()[0]))
    yield atoms, {}

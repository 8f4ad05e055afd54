"""SHELX and PDB files list an asymmetric unit. pymatgen's space groups give the expected cell."""

import numpy as np
import pytest
from pymatgen.core import Lattice, Structure
from pymatgen.symmetry.groups import SpaceGroup

from rosa_sklearn import read_structures
from rosa_sklearn.io import extract_geometry

POSITION = [0.11, 0.23, 0.37]
MONOCLINIC, HEXAGONAL = (7, 8, 9, 90, 100, 90), (9, 9, 11, 90, 90, 120)
ORTHORHOMBIC = 7, 8, 9, 90, 90, 90


@pytest.fixture
def read_text(tmp_path):
    def read_text(name, text, **options):
        (tmp_path / name).write_text(text)
        [structure] = read_structures(tmp_path / name, **options)["structure"]
        return structure

    return read_text


def make_shelx(lines, cell=MONOCLINIC):
    return f"TITL a\nCELL 0.71 {' '.join(map(str, cell))}\n" + lines.replace("; ", "\n") + "\nEND\n"


def assert_is_orbit(structure, space_group):
    expected = np.array(SpaceGroup(space_group).get_orbit(POSITION))
    steps = (structure.frac_coords[:, None] - expected + 0.5) % 1 - 0.5
    assert len(structure) == len(expected)
    assert np.abs(steps).max(axis=2).min(axis=0).max() < 2e-4


@pytest.mark.parametrize(
    ("symmetry", "space_group", "cell"),
    [
        ("LATT 1", "P-1", MONOCLINIC),
        ("LATT 1; SYMM -X, 0.5+Y, 0.5-Z", "P2_1/c", MONOCLINIC),
        ("latt 7; symm -x,y,1/2-z", "C2/c", MONOCLINIC),
        ("LATT -2; SYMM -X,-Y,Z; SYMM -X,Y,-Z; SYMM X,-Y,-Z", "I222", ORTHORHOMBIC),
        ("LATT -4; SYMM -X,-Y,Z; SYMM -X,Y,-Z; SYMM X,-Y,-Z", "F222", ORTHORHOMBIC),
        ("LATT -5; SYMM -X,-Y,Z; SYMM -X,Y,Z; SYMM X,-Y,Z", "Amm2", ORTHORHOMBIC),
        ("LATT 3; SYMM -Y,X-Y,Z; SYMM -X+Y,-X,Z", "R-3", HEXAGONAL),
        ("LATT -1; SYMM -Y,X-Y,0.33333+Z; SYMM -X+Y,-X,0.66667+Z", "P3_1", HEXAGONAL),
    ],
)
def test_shelx_symmetry(read_text, symmetry, space_group, cell):
    atom = "CA1 1 0.11 10.23 0.37 11.0 0.01 0.01 =;   0.01 0 0 0"
    lines = f"{symmetry}; SFAC C; REM x =; OMIT 1 2 3 4; {atom}; HKLF 4; Q1 1 .5 .5 .1 11 .05 1"
    structure = read_text("a.ins", make_shelx(lines, cell))
    assert structure.chemical_system == "C"
    assert_is_orbit(structure, space_group)


@pytest.mark.parametrize(
    ("atoms", "formula"),
    [
        ("K1 1 0 0 0 10.5; CL1 2 .2 .3 .3 11", "Cl2K"),
        ("K1 1 0 0 0 1.0; CL1 2 .2 .3 .3 1.0", "Cl2K"),  # as converters write it
        ("K1 1 0 0 0 10.25; CL1 2 .2 .3 .3", "Cl2K0.5"),
        ("FVAR 1.3 0.75; K1 1 .2 .3 .3 21; CL1 2 .2 .3 .3 -21", "Cl0.5K1.5"),
        ("FVAR 1.3 0.75; K1 1 0 0 0 20.5; PART 2 -21; CL1 2 .2 .3 .3 11; PART 0", "Cl0.5K0.75"),
    ],
)
def test_shelx_occupancy_codes(read_text, atoms, formula):
    structure = read_text("a.res", make_shelx(f"LATT 1; SFAC K CL; {atoms}"))
    assert extract_geometry(structure).formula == formula


def test_shelx_cell_is_checked_against_unit(read_text):
    text = make_shelx("ZERR 2 0 0 0 0 0 0; SFAC O H; UNIT 2 4; O1 1 .2 .3 .3 11")
    with pytest.raises(ValueError, match="no position for H4"):
        read_text("a.res", text)
    assert read_text("a.res", text, allow_missing_atoms=True).formula == "O2"


@pytest.mark.parametrize("line", ["MOVE 1 1 1 -1", "+other.ins", "K2 1 0.5"])
def test_unsupported_shelx_line_is_rejected(read_text, line):
    with pytest.raises(ValueError, match=r"MOVE is not applied|neither an atom nor"):
        read_text("a.res", make_shelx(f"LATT 1; SFAC K; {line}; K1 1 .2 .3 .3 11"))


@pytest.mark.parametrize(
    ("symbol", "space_group", "cell"),
    [
        ("P 1 21/c 1", "P2_1/c", MONOCLINIC),
        ("C 2", "C2", MONOCLINIC),
        ("P 21 21 21", "P2_12_12_1", ORTHORHOMBIC),
        ("H 3", "R3", HEXAGONAL),
    ],
)
@pytest.mark.parametrize("has_scale", [False, True])
def test_pdb_symmetry(read_text, symbol, space_group, cell, has_scale):
    # pymatgen puts c along z, and PDB's default puts a along x.
    matrix = Lattice.from_parameters(*cell, vesta=not has_scale).matrix
    text = "CRYST1{:9.3f}{:9.3f}{:9.3f}{:7.2f}{:7.2f}{:7.2f} ".format(*cell) + f"{symbol:11}   4\n"
    if has_scale:
        for index, row in enumerate(np.linalg.inv(matrix).T, start=1):
            text += "SCALE{}    {:10.6f}{:10.6f}{:10.6f}        0.00000\n".format(index, *row)
    text += "HETATM    1 FE   UNK A   1    {:8.3f}{:8.3f}{:8.3f}".format(*(POSITION @ matrix))
    structure = read_text("a.pdb", text + "  1.00  0.00          FE\nEND\n")
    assert isinstance(structure, Structure)
    assert_is_orbit(structure, space_group)

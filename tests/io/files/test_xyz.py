import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms

from rosa_sklearn import read_structures
from rosa_sklearn.io import extract_geometry

COLUMNS = "Properties=species:S:1:pos:R:3"
ROWS = "O 0 0 0\nH 0 0 1"
CELL = [[4, 0, 0], [1, 5, 0], [2, 3, 6]]


@pytest.fixture
def read_frame(tmp_path):
    def read_frame(comment, rows=ROWS):
        (tmp_path / "a.xyz").write_text(f"2\n{comment}\n{rows}\n")
        row = read_structures(tmp_path / "a.xyz").to_dict("records")[0]
        del row["file"]
        return extract_geometry(row.pop("structure")), row

    return read_frame


@pytest.mark.parametrize(
    ("comment", "labels"),
    [
        ("relaxed with ENCUT = 500 eV", {"ENCUT": 500}),
        ("i =   3, time =  1.5, E = -34.25", {"i": 3, "time": 1.5, "E": -34.25}),
        ("Bob's run; E(PBE)=-2.5 name='ice Ih'", {"E(PBE)": -2.5, "name": "ice Ih"}),
        ("===== water =====", {}),
        ("CH2=CH2 or C=C or CC(=O)O", {}),
        ("from https://example.org/entry?id=5", {}),
        ("Lattice=fcc", {"lattice": "fcc"}),
        (f"{COLUMNS} relaxed gap=2", {"relaxed": True, "gap": 2}),
        (f'{COLUMNS} "band gap" = 1.5d-1 metal=F', {"band gap": 0.15, "metal": False}),
        (rf'{COLUMNS} note="a \"b\"\nc" n={{3}} m=[[1, 2], [3, 4]]', {"note": 'a "b"\nc', "n": 3}),
        (f'{COLUMNS} id="0012" code=007 run=1_2', {"id": "0012", "code": "007", "run": "1_2"}),
        ("id=1.10 source_id=12e3", {"id": "1.10", "source_id": "12e3"}),
    ],
)
def test_labels_from_the_comment(read_frame, comment, labels):
    assert read_frame(comment)[1] == {"id": "a", **labels}


@pytest.mark.parametrize("columns", ["", COLUMNS, COLUMNS.upper(), COLUMNS.lower()])
@pytest.mark.parametrize(
    "pair",
    [
        'lattice="4 0 0 1 5 0 2 3 6"',
        'LATTICE = "4.0 0 0 1 5 0 2 3 6d0"',
        "Lattice={4 0 0 1 5 0 2 3 6}",
        "Lattice=[4, 0, 0, 1, 5, 0, 2, 3, 6]",
        f"Lattice={CELL}",
    ],
)
def test_lattice_syntax_variants(read_frame, pair, columns):
    geometry, _ = read_frame(f"{pair} {columns}")
    assert geometry.cell.tolist() == CELL
    assert geometry.pbc.all()


@pytest.mark.parametrize(
    "pair", ['PBC="T T F"', "pbc=[true, true, false]", 'Pbc="1 1 0"', 'pbc="t t f"']
)
def test_pbc_syntax_variants(read_frame, pair):
    geometry, _ = read_frame(f'Lattice="4 5 6" {pair} {COLUMNS}')
    assert geometry.pbc.tolist() == [True, True, False]
    assert geometry.cell.tolist() == np.diag([4, 5, 6]).tolist()


@pytest.mark.parametrize(
    ("comment", "rows", "charge"),
    [
        ("Charge=-1 Multiplicity=1", ROWS, -1),
        ("charge: -1", ROWS, -1),
        ("chrg=-1", ROWS, -1),
        ("CSD_code = ABCDEF | q = -1 | S = 0", ROWS, -1),
        ("-1 1", ROWS, -1),
        ("1 3", ROWS, 1),
        ("1 2", ROWS, 0),  # eight electrons make no doublet, so these numbers mean something else
        (f"{COLUMNS} TOTAL_CHARGE=+2", ROWS, 2),
        (f"{COLUMNS}:charge:R:1", "O 0 0 0 -1.2\nH 0 0 1 0.21", -1),
        (f"{COLUMNS}:Charges:R:1", "O 0 0 0 -1.2\nH 0 0 1 0.2", -1),
        (f"{COLUMNS}:Initial_Charges:R:1", "O 0 0 0 -1\nH 0 0 1 0", -1),
        (f"{COLUMNS}:charge:R:1", "O 0 0 0 -0.4\nH 0 0 1 0.41", 0),
        (f"{COLUMNS}:charge:R:1 charge=0", "O 0 0 0 -1.2\nH 0 0 1 0.2", 0),
        (f'{COLUMNS}:charge:R:1 Lattice="4 4 4"', "O 0 0 0 6.6\nH 0 0 1 0.4", 0),
    ],
)
def test_charge(read_frame, comment, rows, charge):
    assert read_frame(comment, rows)[0].charge == charge


def test_occupancy_column(read_frame):
    geometry, _ = read_frame(f"{COLUMNS}:Occupancy:R:1", "Fe 0 0 0 0.25\nNi 0 0 0 0.75")
    assert geometry.formula == "Fe0.25Ni0.75"


@pytest.mark.parametrize(
    ("comment", "rows"),
    [
        ("", "8 0 0 0\n 1 0 0 1"),
        ("", "o\t0\t0\t0\n1 0 0 0.1D+01"),
        ("", "O1 0 0 0\nH12 0 0 1"),
        ("", "O 0 0 0\nD 0 0 1"),
        ("Properties=z:I:1:Pos:R:3", "8 0 0 0\n1 0 0 1"),
        ("", f"{ROWS}\n\nWritten by a program in 2 steps"),
        ("gdb 1", "O 0 0 0 -0.3\nH 0 0 10.*^-1 0.3\n1600.0\t3800.0\t3900.0\nO\tO\nInChI=1S/H2O"),
    ],
)
def test_row_syntax_variants(read_frame, comment, rows):
    geometry, _ = read_frame(comment, rows)
    assert geometry.numbers.tolist() == [8, 1]
    assert geometry.positions.tolist() == [[0, 0, 0], [0, 0, 1]]


def test_labels_from_a_qm9_comment(read_frame):
    _, labels = read_frame("gdb 3\t" + "\t".join(map(str, range(1, 16))) + "\t")
    assert (labels["A_GHz"], labels["gap_Ha"], labels["Cv_cal_mol_K"]) == (1, 8, 15)


@pytest.mark.parametrize(
    ("comment", "rows", "cause"),
    [
        ("Lattice=4 0 0 0 4 0 0 0 4", ROWS, "must not become a molecule"),
        (f'Lattice="4 0 0 0 4 0 0 0" {COLUMNS}', ROWS, "must not become a molecule"),
        ("Lattice=“4 0 0 0 4 0 0 0 4”", ROWS, "must not become a molecule"),
        ('cell="4 0 0 0 4 0 0 0 4"', ROWS, "must not become a molecule"),
        ("unitcell [{ 4 0 0 }, { 0 4 0 }, { 0 0 4 }]", ROWS, "must not become a molecule"),
        ("box 4 4 4 90 90 90", ROWS, "must not become a molecule"),
        ('Lattice="4 4 4" pbc=xy', ROWS, "not three truth values"),
        ("units=Bohr", ROWS, "in bohr"),
        ("Properties=species:S:1:xyz:R:3", ROWS, "does not describe"),
        (f"{COLUMNS}:a:R:100000000", ROWS, "does not describe"),
        ("Atoms. Timestep: 0", "1 0 0 0\n1 0 0 1", "atom types"),
        ("", "1 0 0 0\n2 0 0 1", "atom types"),
        ("", f"{ROWS}\nH 1 0 0", "line 5 should be a number of atoms"),
        ("", f"{ROWS}\n\n4 0 0\n0 4 0\n0 0 4", "line 6 should be a number of atoms"),
        ("", f"{ROWS}\n100000000\n\nH 0 0 0", "line 5 has fewer than its 100,000,000 atoms"),
        ("", "Qq 0 0 0\nH 0 0 1", "'Qq' is not the symbol of a chemical element"),
    ],
)
def test_invalid_frame_is_rejected(read_frame, comment, rows, cause):
    with pytest.raises(ValueError, match=cause):
        read_frame(comment, rows)


def test_file_written_by_ase_matches_the_ase_reader(tmp_path):
    atoms = Atoms("OH", [[0, 0, 0], [0, 0, 1]], cell=CELL, pbc=[1, 0, 1], magmoms=[1, 0])
    atoms.info = {"a": {"b": [1]}, "c": np.eye(2), "d": "it's [x]", "virial": np.array(CELL)}
    atoms.set_constraint(FixAtoms([0]))
    atoms.calc = SinglePointCalculator(atoms, energy=1, forces=np.eye(3)[:2], stress=np.arange(6))
    atoms.write(tmp_path / "a.xyz")
    actual, expected = read_structures(tmp_path)["structure"][0], ase.io.read(tmp_path / "a.xyz")
    assert actual == expected
    assert actual.constraints[0].index.tolist() == [0]
    for attribute in "info", "arrays":
        np.testing.assert_equal(getattr(actual, attribute), getattr(expected, attribute))
    np.testing.assert_equal(actual.calc.results, expected.calc.results)


@pytest.mark.parametrize(
    "rows",
    [
        "N 0 0 0\nCA 0 0 1.46",
        "CA 0 0 0\nCA 0 0 3.8",
        "C 0 0 0\nHG1 0 0 1.1",
        "CD 0 0 0\nNE 0 0 1.5",
    ],
)
def test_atom_name_in_capitals_is_rejected(read_frame, rows):
    with pytest.raises(ValueError, match="may be the element"):
        read_frame("", rows)


@pytest.mark.parametrize(
    ("rows", "formula"),
    [
        ("CA 0 0 0\nO 0 0 1.82", "CaO"),
        ("NA 0 0 0\nCL 0 0 2.36", "ClNa"),
        ("C 0 0 0\nCL 0 0 1.7", "CCl"),
    ],
)
def test_element_in_capitals_is_read(read_frame, rows, formula):
    assert read_frame("", rows)[0].formula == formula

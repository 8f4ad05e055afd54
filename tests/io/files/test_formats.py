"""Each format returns the structure that was written, or raises with the cause."""

import gzip
import subprocess
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule, mx2
from ase.neighborlist import neighbor_list
from ase.units import Bohr
from monty.serialization import dumpfn
from pymatgen.core import Lattice, Molecule, Structure
from pymatgen.core.trajectory import Trajectory

from rosa_sklearn import read_structures
from rosa_sklearn.io import to_validated_geometry
from tests.io.files.calculation_texts import OUTCAR, PW_INPUT, PW_OUTPUT, VASPRUN

CRYSTAL = Atoms(
    "OCaCOCo",
    scaled_positions=np.array([[0, 1, 2], [5, 4, 1], [2, 7, 6], [8, 2, 5], [6, 8, 8]]) / 10,
    cell=[[4.5, 0.3, 0.2], [1.1, 5, -0.4], [-0.7, 0.9, 5.5]],
    pbc=True,
)
SHEET, MOLECULE = mx2("MoS2", vacuum=8), molecule("CH3CHO")
ANION = Molecule(MOLECULE.symbols[:-1], MOLECULE.positions[:-1], charge=-1)
ALLOY = Structure(Lattice.cubic(3), [{"Fe": 0.25, "Ni": 0.75}, "O"], [[0, 0, 0], [0.5, 0.4, 0.5]])
STEPS = [Atoms(CRYSTAL, cell=CRYSTAL.cell * scale) for scale in (1, 1.1, 1.2)]
PAIR = Atoms("NaCl", [[0, 0, 0], [2, 2, 2]], cell=[4, 4, 5], pbc=True)

ASE_OPTIONS = {
    "a.pwi": {"pseudopotentials": dict.fromkeys(["O", "Ca", "C", "Co", "Mo", "S"], "x.upf")},
    "a.data": {"format": "lammps-data", "masses": True},
    "a.res": {"format": "res"},
    "a.sdf": {"format": "sdf"},
}
DUMP = """ITEM: TIMESTEP
0
ITEM: NUMBER OF ATOMS
2
ITEM: BOX BOUNDS pp pp pp
-1 3
-1 3
0 5
ITEM: ATOMS id type element x y z fx fy fz
2 2 Cl 2 2 2 0 0 0
1 1 Na 0 0 0 0 0 0
"""
CASTEP = f"""%BLOCK LATTICE_ABC
a0
{4 / Bohr} {4 / Bohr} {5 / Bohr}
90 90 90
%ENDBLOCK LATTICE_ABC
%BLOCK POSITIONS_FRAC
Na 0 0 0
Cl 0.5 0.5 0.4
%ENDBLOCK POSITIONS_FRAC
"""
RES = """TITL salt 10.0 80.0 -7.0 0 0 2 (P1) n - 1
CELL 1.54 4 4 5 90 90 90
LATT -1
SFAC Na Cl
Na 1 0.0 0.0 0.0 1.0
Cl 2 0.5 0.5 0.4 1.0
END
"""
PDB_CELL = "CRYST1    4.000    4.000    5.000  90.00  90.00  90.00 P 1           1\n"
PDB_ATOMS = """HETATM    1 NA   MOL     1       0.000   0.000   0.000  1.00  0.00          NA
HETATM    2 CL   MOL     1       2.000   2.000   2.000  1.00  0.00          CL
"""
SDF = """hydroxide
  program 01012000003D

  2  1  0  0  0  0  0  0  0  0999 V2000
    0.0000    0.0000    0.0000 O   0  0  0  0  0  0  0  0  0  0  0  0
    0.9700    0.0000    0.0000 H   0  0  0  0  0  0  0  0  0  0  0  0
  1  2  1  0
M  CHG  1   1  -1
M  END
>  <gap>  (1)
5.5

$$$$
"""


def compute_fingerprint(item):
    """Return values that do not depend on the order of the atoms or the orientation of the cell."""
    geometry = to_validated_geometry(item)
    atoms = Atoms(geometry.numbers, geometry.positions, cell=geometry.cell, pbc=geometry.pbc)
    i, j, distances = neighbor_list("ijd", atoms, 5.0)
    weights = geometry.numbers * geometry.occupancies
    bonds = (weights[i] * weights[j] * (5 - distances) ** 2).sum()
    return geometry.formula, geometry.pbc.sum(), geometry.charge, bonds


def assert_file_contains(path, *expected):
    """Read the file by name, and compressed, by searching its directory."""
    table = read_structures(path)
    compressed = path.with_name(path.name + ".gz")
    compressed.write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()
    for items in table["structure"], read_structures(path.parent)["structure"]:
        assert len(items) == len(expected)
        for item, reference in zip(items, expected, strict=True):
            actual, expected_values = compute_fingerprint(item), compute_fingerprint(reference)
            assert actual == (*expected_values[:-1], pytest.approx(expected_values[-1], rel=2e-3))
    compressed.unlink()
    return [dict(list(row.items())[3:]) for row in table.to_dict("records")]


def write_file(directory, name, text):
    (directory / name).write_text(text)
    return directory / name


@pytest.mark.filterwarnings("ignore:FHI-aims IO is moving")
@pytest.mark.parametrize(
    ("name", "atoms"),
    [
        (name, atoms)
        for names, structures in [
            ("a.cif a.xsf a.pdb a.gen geometry.in a.gjf", [CRYSTAL, SHEET, MOLECULE]),
            ("XDATCAR a.res a.pwi a.data", [CRYSTAL, SHEET]),
            ("a.sdf", [MOLECULE]),
        ]
        for name in names.split()
        for atoms in structures
    ],
    ids=lambda value: str(getattr(value, "symbols", value)),
)
def test_files_of_ase(tmp_path, name, atoms):
    ase.io.write(tmp_path / name, atoms.copy(), **ASE_OPTIONS.get(name, {}))
    assert assert_file_contains(tmp_path / name, atoms) == [{}]


@pytest.mark.parametrize("name", ["a.cif", "a.xsf", "a.pdb", "XDATCAR"])
def test_every_frame_keeps_its_own_cell(tmp_path, name):
    ase.io.write(tmp_path / name, STEPS)
    assert_file_contains(tmp_path / name, *STEPS)


@pytest.mark.parametrize(
    ("name", "item"),
    [
        *[
            (f"a.{suffix}", Structure.from_ase_atoms(CRYSTAL))
            for suffix in ("xsf", "res", "cssr", "yml")
        ],
        ("a.yaml", ALLOY),
        ("a.yaml", ANION),
        ("a.gjf", ANION),
    ],
    ids=lambda value: getattr(value, "formula", value),
)
def test_files_of_pymatgen(tmp_path, name, item):
    item.to(str(tmp_path / name))
    assert_file_contains(tmp_path / name, item)


@pytest.mark.parametrize("as_displacements", [False, True])
def test_pymatgen_trajectory(tmp_path, as_displacements):
    trajectory = Trajectory.from_structures(
        [Structure.from_ase_atoms(atoms) for atoms in STEPS],
        constant_lattice=False,
        frame_properties=[{"step": step} for step in range(3)],
    )
    trajectory.write_Xdatcar(tmp_path / "XDATCAR")
    if as_displacements:
        trajectory.to_displacements()
    assert_file_contains(tmp_path / "XDATCAR", *STEPS)
    dumpfn(trajectory, tmp_path / "a.json")
    assert assert_file_contains(tmp_path / "a.json", *STEPS) == trajectory.frame_properties


@pytest.mark.parametrize(
    ("stored", "item"),
    [
        (Trajectory.from_molecules([ANION]), ANION),
        (Trajectory(ALLOY.species_and_occu, [ALLOY.frac_coords], lattice=ALLOY.lattice), ALLOY),
        (ANION.to_ase_atoms(), ANION),
        (Structure.from_ase_atoms(CRYSTAL).to_ase_atoms(), CRYSTAL),
    ],
    ids=["ions", "alloys", "MSONAtoms ion", "MSONAtoms crystal"],
)
def test_other_objects_of_pymatgen(tmp_path, stored, item):
    dumpfn(stored, tmp_path / "a.json")
    assert_file_contains(tmp_path / "a.json", item)


@pytest.mark.parametrize(
    ("name", "text", "frames", "labels"),
    [
        ("scf.in", PW_INPUT, 1, {}),
        ("scf.out", PW_OUTPUT, 1, {"energy": -7, "free_energy": -7}),
        ("OUTCAR", OUTCAR, 1, {"energy": -7, "free_energy": -7.1}),
        ("vasprun.xml", VASPRUN, 1, {"energy": -7, "free_energy": -7.1}),
        ("a.dump", 2 * DUMP, 2, {}),
        ("a.cell", CASTEP, 1, {}),
        ("a.res", 2 * RES, 2, {"enthalpy": -7, "pressure": 10}),
        ("a.pdb", PDB_CELL + 2 * f"MODEL\n{PDB_ATOMS}ENDMDL\n" + "END\n", 2, {}),
        ("a.pdb", PDB_CELL + PDB_ATOMS.replace("CL\n", "\n").replace("CL", "Cl"), 1, {}),
        ("a.gen", "# salt\n2 S\nNa Cl\n1 1 0 0 0\n2 2 2 2 2\n0 0 0\n4 0 0\n0 4 0\n0 0 5\n", 1, {}),
        ("a.xyz", '2\nlattice="4 0 0 0 4 0 0 0 5" e=1\nNa 0 0 0\nCl 2 2 2\n', 1, {"e": 1}),
        (
            "a.xyz",
            "2\n\nNa 0 0 0\nCl 2 2 2\nVEC1 4 0 0\nVEC2 0 4 0\nVEC3 0 0 5\n",
            1,
            {"comment": ""},
        ),
    ],
    ids=lambda value: str(value)[:12],
)
def test_files_of_other_programs(tmp_path, monkeypatch, name, text, frames, labels):
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("a program was run"))
    actual = assert_file_contains(write_file(tmp_path, name, text), *[PAIR] * frames)
    assert actual == [pytest.approx(labels)] * frames


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.in", PW_INPUT.replace("ntyp = 2", "ntyp = 2, tot_charge = -1")),
        ("a.sdf", SDF),
        ("a.mol", SDF.replace("M  CHG  1   1  -1\n", "").replace("O   0  0", "O   0  5")),
        ("a.pdb", PDB_ATOMS.replace("CL\n", "CL1-\n")),
        ("a.xyz", "2\nhydroxide, charge = -1, singlet\nO 0 0 0\nH 0 0 1\n"),
    ],
    ids=lambda value: value[:5],
)
def test_a_stated_charge_is_kept(tmp_path, name, text):
    assert to_validated_geometry(write_file(tmp_path, name, text)).charge == -1


def test_every_record_of_an_sdf_has_its_fields(tmp_path):
    table = read_structures(write_file(tmp_path, "a.sdf", SDF + SDF.replace("5.5", "6")))
    assert table[["id", "gap"]].values.tolist() == [["a@0", 5.5], ["a@1", 6]]


def make_molfile(atoms, bonds):
    lines = ["name", "  program 01012000003D", "", f"{len(atoms):3}{len(bonds):3}  0  0999 V2000"]
    lines += [f"{a.x:10.4f}{a.y:10.4f}{a.z:10.4f} {a.symbol:3} 0  0" for a in atoms]
    lines += [f"{first + 1:3}{second + 1:3}  1  0" for first, second in bonds]
    return "\n".join([*lines, "M  END\n"])


@pytest.mark.parametrize("name", ["CH3OH", "CH3CH2NH2", "CH3SH", "C6H6", "CH3CHO", "H2O"])
def test_a_molfile_must_have_all_its_hydrogens(tmp_path, name):
    def write_with_single_bonds(atoms):
        pairs = np.argwhere(np.triu(atoms.get_all_distances() < 1.9, 1))
        bonds = [p for p in pairs if 1 not in atoms.numbers[p] or atoms.get_distance(*p) < 1.4]
        return write_file(tmp_path, "a.mol", make_molfile(atoms, bonds))

    atoms = molecule(name)
    assert len(read_structures(write_with_single_bonds(atoms))["structure"][0]) == len(atoms)
    on_carbon = [
        i for i, j in zip(*neighbor_list("ij", atoms, 1.15), strict=True) if atoms.numbers[j] == 6
    ]
    del atoms[on_carbon or [1, 2]]
    path = write_with_single_bonds(atoms)
    with pytest.raises(ValueError, match="no position for the hydrogens of atom"):
        read_structures(path)
    assert "hydrogens" in read_structures(path, allow_missing_atoms=True)["missing_atoms"][0]


@pytest.mark.parametrize("rows", ["C 1.2 0.0 0.0\nO 0 0 0", "C 0 0 0\nO 0 0 1.2"])
def test_gaussian_coordinates_may_be_whole_numbers(tmp_path, rows):
    path = write_file(tmp_path, "a.gjf", f"#p hf\n\nt\n\n0 1\n{rows}\n\n")
    assert_file_contains(path, Atoms("CO", [[0, 0, 0], [1.2, 0, 0]]))


@pytest.mark.parametrize("length", ["1.000", "0.000"])
def test_a_placeholder_cell_of_a_pdb_is_ignored(tmp_path, length):
    text = PDB_CELL.replace("4.000", length).replace("5.000", length) + PDB_ATOMS
    assert not to_validated_geometry(write_file(tmp_path, "a.pdb", text)).pbc.any()


LAMMPS = "x\n\n1 atoms\n1 atom types\n0 4 xlo xhi\n0 4 ylo yhi\n0 4 zlo zhi\n\nAtoms\n\n1 1 0 0 0\n"
CSSR = "4 4 5\n90 90 90 SPGR =  1 P 1\n2 0\n0 salt\n1 Na 0 0 0\n2 Cl 0.5 0.5 0.4\n"
ALIASES = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.pdb", PDB_ATOMS.replace("CL\n", "\n"), "no element"),
        ("a.pdb", PDB_ATOMS.replace("1.00", "0.50"), "partial occupancy"),
        ("a.res", RES + RES[:-4], "declares 2 structures, but 1"),
        ("a.cssr", CSSR.replace("1 P 1", "2 P-1"), "part of the cell"),
        ("a.cssr", CSSR.replace("\n2 0", "\n2 1"), "only fractional"),
        ("a.cssr", CSSR.replace("\n2 0", "\n3 0"), "declares 3 atoms, but 2"),
        ("a.gen", "2 C\nH\n1 1 0 0 0\n", "declares 2 atoms, but 1"),
        ("a.sdf", SDF.replace("3D", "2D"), "flat drawing"),
        ("a.sdf", SDF.replace(" H ", " C "), "hydrogens of atom 2"),
        ("a.cell", CASTEP.replace("0.4\n", "0.4 MIXTURE:( 1 0.5)\n"), "partial occupancy"),
        ("a.gjf", "#P HF units=bohr\n\nx\n\n0 1\nH 0 0 0\nH 0 0 1.4\n\n", "only Å"),
        ("a.in", PW_INPUT.replace("ibrav = 0", "ibrav = 2"), "if and only if ibrav is 0"),
        ("a.data", LAMMPS, "no Masses"),
        ("a.data", LAMMPS + "\nMasses\n\n1 14.027\n", "no element has the mass 14.027"),
        ("a.dump", DUMP.replace(" element", ""), "no element column"),
        ("a.dump", "ITEM: UNITS\nlj\n" + DUMP, "not in Å"),
        ("a.data", "LAMMPS data file, units = electron" + LAMMPS[1:], "not in Å"),
        ("a.dump", DUMP.replace(" Cl ", " C ").replace(" Na ", " C "), "every atom type is"),
        ("a.gjf", "#P HF units = (deg, AU)\n\nx\n\n0 1\nH 0 0 0\nH 0 0 1.4\n\n", "only Å"),
        ("a.gjf", "#P HF\n\nx\n\n0 1\nH 0 0. 0. 1.\nH -1 0. 0. 0.\n\n", "freeze codes"),
        ("a.gjf", "#P HF\n\nx\n\n0 1\nH 1. 0. 0.\nH 1 0.7\n\n", "declares 2 atoms, but 1"),
        ("a.pwo", PW_OUTPUT + "!!   total energy = -1 Ry\n", "hybrid functional"),
        ("vasprun.xml", VASPRUN.replace("<c>Na", "<c>X "), "truncated an element's symbol"),
        ("vasprun.xml", VASPRUN.replace("<c>Na", "<c>r "), "truncated an element's symbol"),
        ("OUTCAR", OUTCAR.replace("  FREE", "  ML FREE"), "two different energies"),
        ("OUTCAR", OUTCAR.replace("-7.1 eV", "-7.1 eV  w/o vdW = -7 eV"), "two different energies"),
        ("OUTCAR", OUTCAR.replace("1   1\n", "1 100000000\n"), "100,000,001 atoms"),
        ("a.dump", DUMP.replace("ATOMS\n2", "ATOMS\n100000000"), "100,000,000 atoms"),
        ("a.data", LAMMPS.replace("1 atoms", "100000000 atoms"), "100,000,000 atoms"),
        ("a.in", PW_INPUT.replace("nat = 2", "nat = 100000000"), "100,000,000 atoms"),
        ("a.pwo", PW_OUTPUT.replace("   2\n", "100000000\n"), "100,000,000 atoms"),
        ("a.xsf", "PRIMCOORD\n100000000 1\n1 0 0 0\n", "100,000,000 atoms"),
        ("a.gen", "100000000 C\nH\n1 1 0 0 0\n", "100,000,000 atoms"),
        ("a.gen", "1 C\nQq\n1 1 0 0 0\n", "'Qq' is not the symbol of a chemical element"),
        ("a.gen", "1 C\nH\n1 1 0,5 0 0\n", "expected a number, but found '0,5'"),
        ("a.json", '{"sites": [\n}', "syntax error at line 2"),
        ("a.json", '{"sites": [{}]}', "in record 0, .*'species' is missing"),
        (
            "a.yaml",
            "sites: !!python/object/apply:builtins.list []\n",
            "not a valid pymatgen YAML file",
        ),
        ("a.yaml", "sites: &a0 []\n" + ALIASES, "aliases expand too much"),
        ("a.out", "a log\n", "not the pw.x output file"),
        ("a.cube", "a density\n", "ase convert"),
    ],
    ids=lambda value: value[:12],
)
def test_invalid_file_is_rejected(tmp_path, name, text, cause):
    with pytest.raises(ValueError, match=cause):
        read_structures(write_file(tmp_path, name, text))


def test_search_skips_unrelated_files_and_copies(tmp_path):
    PAIR.write(tmp_path / "a.cif")
    PAIR.write(tmp_path / "b.xsf")
    for name in "README", "POTCAR", "notes.yaml", "fit.res", "slurm.out", "make_poscar.py":
        write_file(tmp_path, name, "some\nwords\n")
    for name, text in {"a.res": RES, "OUTCAR": OUTCAR, "scf.in": PW_INPUT, "b.gen": ""}.items():
        write_file(tmp_path, name, text)
    write_file(tmp_path, "poscar_gaps.csv", "id,gap\n1,0.5\n2,1.5\n")
    (tmp_path / "program.pdb").write_bytes(np.random.default_rng(0).bytes(999))
    PAIR.write(tmp_path / "POSCAR.old", format="vasp")

    expected = ["OUTCAR", "POSCAR.old", "a.cif", "b.xsf", "scf.in"]
    for source in tmp_path, tmp_path / "*":
        assert [Path(file).name for file in read_structures(source)["file"]] == expected


def test_search_takes_one_output_of_each_run(tmp_path):
    for run in "a", "b":
        (tmp_path / run).mkdir()
        write_file(tmp_path / run, "OUTCAR", OUTCAR)
    write_file(tmp_path / "a", "vasprun.xml", VASPRUN)
    files = [str(tmp_path / "a/vasprun.xml"), str(tmp_path / "b/OUTCAR")]
    assert read_structures(tmp_path)[["id", "file"]].values.T.tolist() == [["a", "b"], files]

    write_file(tmp_path / "a", "CONTCAR", "damaged")
    assert read_structures(tmp_path / "*" / "OUTCAR")["id"].tolist() == ["a", "b"]
    write_file(tmp_path / "b", "OUTCAR", "")
    with pytest.raises(ValueError, match="OUTCAR: the file is empty"):
        read_structures(tmp_path / "*" / "OUTCAR")


def test_a_search_reports_a_truncated_compressed_file(tmp_path):
    (tmp_path / "a.res.gz").write_bytes(gzip.compress(RES.encode())[:-9])
    with pytest.raises(ValueError, match=r"Cannot read .*a\.res\.gz"):
        read_structures(tmp_path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.pdb", PDB_CELL + PDB_ATOMS.replace("HETATM", "ATOM  ")),
        ("a.res", RES),
        ("a.in", PW_INPUT),
    ],
    ids=lambda value: value[:5],
)
def test_text_pasted_from_a_web_page(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.replace(" ", "\xa0").replace("\n", " \r\n").encode())
    assert_file_contains(tmp_path / name, PAIR)


def test_castep_output_gives_its_charge_and_corrected_energy(tmp_path):
    text = (Path(__file__).parents[1] / "samples/formats/single-point.castep").read_text()
    charged = text.replace("\n Unit Cell", " net charge of system    : -1.000\n\n Unit Cell")
    charged = charged.replace("eV\n", "eV\nDispersion corrected final energy* = -101.5 eV\n")
    table = read_structures(write_file(tmp_path, "a.castep", (text + charged).replace("\n", " \n")))
    assert table["energy"].tolist() == [-101.5]
    assert to_validated_geometry(table["structure"][0]).charge == -1
    with pytest.raises(ValueError, match="did not finish"):
        read_structures(write_file(tmp_path, "a.castep", text + charged[:300]))


def test_search_pairs_numbered_vasp_files_of_one_run(tmp_path):
    PAIR.write(tmp_path / "CONTCAR_1", format="vasp")
    for name in "OUTCAR_1", "OUTCAR_2":
        write_file(tmp_path, name, OUTCAR)
    assert read_structures(tmp_path)["id"].tolist() == ["CONTCAR_1", "OUTCAR_2"]

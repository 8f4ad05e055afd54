"""Occupancies, charges and spins reach the Geometry from every input type."""

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, sort
from ase.calculators.singlepoint import SinglePointCalculator
from monty.serialization import dumpfn
from pymatgen.core import Lattice, Molecule, Species, Structure
from pymatgen.core.trajectory import Trajectory
from pymatgen.electronic_structure.core import Magmom

from rosa_sklearn import read_structures
from rosa_sklearn.io import extract_geometry, to_validated_geometry

OXYGEN = [[0, 0, 0], [0, 0, 1.2]]


def make_pair(species=("Cr", "Cr"), **options):
    return Structure(Lattice.cubic(3), species, [[0, 0, 0], [0.5, 0.5, 0.5]], **options)


@pytest.mark.parametrize("reader", [ase.io.read, lambda path: read_structures(path).structure[0]])
def test_occupancies_follow_their_atoms(tmp_path, reader):
    comment = 'Lattice="4 0 0 0 4 0 0 0 4" Properties=species:S:1:pos:R:3:occupancy:R:1'
    (tmp_path / "a.xyz").write_text(f"2\n{comment}\nLi 0 0 0 0.5\nCl 2 2 2 1\n")
    atoms = reader(tmp_path / "a.xyz")
    assert extract_geometry(atoms).formula == "ClLi0.5"
    assert extract_geometry(sort(atoms)).occupancies.tolist() == [1, 0.5]
    assert extract_geometry(atoms.repeat((2, 1, 1))).formula == "Cl2Li"
    assert extract_geometry(atoms[1:]).formula == "Cl"
    with pytest.raises(ValueError, match=r"is 0 for atom 2.*appended"):
        extract_geometry(atoms + Atoms("H"))


@pytest.mark.parametrize("transform", [sort, lambda atoms: atoms.repeat(2)])
def test_stale_occupancies_in_info_are_rejected(transform):
    atoms = bulk("LiCl", "rocksalt", a=5)
    atoms.info["occupancy"] = {"0": {"Li": 0.5}, "1": {"Cl": 1}}
    assert extract_geometry(atoms).formula == "ClLi0.5"
    with pytest.raises(ValueError, match="keyed by atom index"):
        extract_geometry(transform(atoms))


@pytest.mark.parametrize(
    ("atoms", "values", "charge"),
    [
        (bulk("MgO", "rocksalt", a=4.2), [0.3, 7.7], 0),
        (bulk("MgO", "rocksalt", a=4.2), [0, 6], 0),
        (bulk("Al"), [3], 0),
        (Atoms("H2O"), [0, 0, 8], 0),
        (bulk("MgO", "rocksalt", a=4.2), [0.5, 0.5], 1),
        (bulk("MgO", "rocksalt", a=4.2), [2, 0], 2),
        (Atoms("Mg"), [2], 2),
        (Atoms("Na", cell=[12, 12, 12], pbc=True), [1], 1),
    ],
)
def test_electron_counts_are_not_charges(atoms, values, charge):
    assert extract_geometry(Atoms(atoms, charges=values)).charge == charge


@pytest.mark.filterwarnings("ignore:Structure charge")
def test_explicit_charge_beside_oxidation_states(tmp_path):
    vacancy = make_pair(["Mg2+", "O2-"]) * (2, 1, 1)
    vacancy.remove_sites([3])
    assert extract_geometry(vacancy).charge == 0
    with pytest.raises(ValueError, match=r"sum of the oxidation states.*set_charge\(2\)"):
        extract_geometry(vacancy.as_dict())
    for charge in 2, 1, 1.0, 0:
        vacancy.set_charge(charge).to(tmp_path / "a.json")
        for item in vacancy, vacancy.as_dict(), tmp_path / "a.json":
            assert extract_geometry(item).charge == charge
    assert extract_geometry(vacancy.set_charge(2) * 2).charge == 16


def test_rounding_residue_of_oxidation_states_is_not_a_charge():
    assert extract_geometry(make_pair([{"Fe3+": 0.667}, "O2-"]).as_dict()).charge == 0


@pytest.mark.parametrize(
    "structure",
    [
        make_pair([Species("Cr", 0, spin=3), Species("Cr", 0, spin=-3)]),
        make_pair(site_properties={"magmom": [3, -2]}),
        make_pair(site_properties={"magmom": [Magmom([3, 0, 0]), Magmom([-2, 0, 0])]}),
        make_pair(site_properties={"magmom": [Magmom(3), Magmom(2, saxis=(0, 0, -1))]}),
        make_pair(site_properties={"magmom": np.array([[0, 3, 0], [0, -2, 0.0]])}),
    ],
    ids=["species", "numbers", "Magmom", "spin axis", "arrays"],
)
def test_antiferromagnetic_order_is_kept(tmp_path, structure):
    dumpfn(structure, tmp_path / "a.json")
    for item in structure, structure.as_dict(), tmp_path / "a.json":
        assert to_validated_geometry(item).spin_down.tolist() == [False, True]


def test_moments_of_a_trajectory_and_of_a_calculation(tmp_path):
    structure = make_pair(site_properties={"magmom": [3, -2]})
    dumpfn(Trajectory.from_structures([structure]), tmp_path / "a.json")
    atoms = bulk("Cr", cubic=True)
    atoms.calc = SinglePointCalculator(atoms, magmoms=[3, -2])
    atoms.write(tmp_path / "b.extxyz")
    for item in read_structures(tmp_path)["structure"]:
        assert extract_geometry(item).spin_down.tolist() == [False, True]


@pytest.mark.parametrize(("multiplicity", "expected"), [(1, None), (3, 3)])
def test_spin_multiplicity(tmp_path, multiplicity, expected):
    molecule = Molecule("OO", OXYGEN, spin_multiplicity=multiplicity)
    dumpfn(molecule, tmp_path / "a.json")
    dumpfn(molecule.to_ase_atoms(), tmp_path / "b.json")
    rows = f"0 {multiplicity}\nO 0 0 0\nO 0 0 1.2\n"
    (tmp_path / "c.xyz").write_text(f"2\n{rows}")
    (tmp_path / "d.gjf").write_text(f"#p hf\n\ntitle\n\n{rows}\n")
    for item in molecule, molecule.to_ase_atoms(), *read_structures(tmp_path)["structure"]:
        assert to_validated_geometry(item).spin_multiplicity == expected

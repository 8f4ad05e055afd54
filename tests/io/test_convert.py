import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from numpy.testing import assert_allclose, assert_array_equal
from pymatgen.core import IStructure, Lattice, Molecule, Structure

from rosa_sklearn.io import to_validated_geometry
from tests.structures.representations import randomize_representation

SALT = bulk("NaCl", "rocksalt", 5.6)
HYDROXYL = [[0, 0, 0], [0, 0, 1]]


def make_salt(**options):
    return Structure(
        SALT.cell.array, ["Na", "Cl"], SALT.get_scaled_positions(wrap=False), **options
    )


def make_alloy(site):
    return Structure(Lattice.cubic(3), [site, "O"], [[0, 0, 0], [0.5, 0.5, 0.5]])


@pytest.mark.parametrize(
    "item",
    [
        SALT,
        SALT.todict(),
        Atoms(SALT, magmoms=[1, 0], masses=[22, 37], charges=[1, -1]),
        make_salt(),
        make_salt().as_dict(),
        make_salt().to_ase_atoms().as_dict(),
        make_salt(site_properties={"magmom": [1, 0]}),
        make_salt().add_oxidation_state_by_site([2, -1]),
        make_salt().add_oxidation_state_by_site([1, -1]).as_dict(),
        IStructure.from_sites(make_salt()),
    ],
    ids=lambda item: type(item).__name__,
)
def test_every_item_type_gives_the_same_arrays(item):
    geometry = to_validated_geometry(item)
    assert_array_equal(geometry.numbers, [11, 17])
    assert_allclose(geometry.positions, SALT.positions, atol=1e-12)
    assert_allclose(geometry.cell, SALT.cell)
    assert geometry.pbc.all()
    assert_array_equal(geometry.occupancies, 1)
    assert geometry.charge == 0


def test_result_shares_no_memory_with_the_input():
    atoms = SALT.copy()
    geometry = to_validated_geometry(atoms)
    for array in geometry.numbers, geometry.positions, geometry.cell, geometry.pbc:
        array[...] = 0
    assert atoms == SALT


def test_isotope_maps_to_its_element():
    assert_array_equal(to_validated_geometry(Molecule(["O", "D"], HYDROXYL)).numbers, [8, 1])


def test_pymatgen_sheet_keeps_its_pbc():
    sheet = Structure(Lattice(3 * np.eye(3), pbc=(True, False, True)), ["C"], [[0, 0, 0]])
    assert_array_equal(to_validated_geometry(sheet).pbc, [True, False, True])


@pytest.mark.parametrize(
    "item",
    [
        Molecule("OH", HYDROXYL, charge=-1),
        Molecule("OH", HYDROXYL, charge=-1).as_dict(),
        Molecule("OH", HYDROXYL, charge=-1).to_ase_atoms(),
        Atoms("OH", HYDROXYL, info={"charge": -1}),
        Atoms("OH", HYDROXYL, charges=[-1.21, 0.2]),
        Atoms("OH", HYDROXYL, info={"charge": -1}, cell=[12, 12, 12], pbc=True),
        make_salt(charge=-1),
    ],
    ids=lambda item: type(item).__name__,
)
def test_charge_is_kept(item):
    assert to_validated_geometry(item).charge == -1


def test_shared_site_has_an_entry_for_each_element(tmp_path):
    structure = make_alloy({"Fe": 0.25, "Ni": 0.5})
    structure.to(tmp_path / "alloy.cif")
    for item in structure, ase.io.read(tmp_path / "alloy.cif"):
        geometry = to_validated_geometry(item)
        assert geometry.formula == "Fe0.25Ni0.5O"
        assert_allclose(geometry.positions[geometry.numbers != 8], 0)


def test_mixed_valence_is_a_full_site():
    geometry = to_validated_geometry(make_alloy({"Fe2+": 1 / 3, "Fe3+": 2 / 3}))
    assert_array_equal(geometry.occupancies, [1, 1])


def test_split_site_is_not_an_overlap():
    split = Structure(Lattice.cubic(3), [{"O": 0.5}] * 2, [[0, 0, 0], [0.1, 0, 0]])
    assert to_validated_geometry(split).formula == "O"


@pytest.mark.parametrize("seed", range(30))
def test_overlap_agrees_with_ase_distances(seed):
    rng = np.random.default_rng(seed)
    cell = 4 * np.eye(3) + rng.random((3, 3))
    original = Atoms("H16", rng.random((16, 3)) * 4, cell=cell, pbc=rng.random(3) < 0.8)
    atoms = randomize_representation(original, seed, repeat=False)
    if original.get_all_distances(mic=True)[np.triu_indices(16, 1)].min() < 0.5:
        with pytest.raises(ValueError, match="overlap"):
            to_validated_geometry(atoms)
    else:
        assert len(to_validated_geometry(atoms).numbers) == 16


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (Atoms(), "no atoms"),
        (Structure(Lattice.cubic(3), [], []), "no atoms"),
        (Atoms("HX", HYDROXYL), "atom 1 is a dummy"),
        (make_alloy("X"), "atom 0 is a dummy"),
        (Atoms("H2", [[0, 0, 0], [0, np.nan, 1]]), "atom 1 has coordinates that are NaN"),
        (Atoms("H2", [[0, 0, 0], [0, 1e300, 1]]), "atom 1 has coordinates"),
        (Atoms("H", cell=np.diag([3, np.inf, 3]), pbc=True), "cell vector 1"),
        (Atoms("H", pbc=True), "flat"),
        (Atoms("H", cell=[[3, 0, 0], [0, 3, 0], [np.pi, 2**0.5, 0]], pbc=True), "flat"),
        (Atoms("H2", [[0, 0, 0], [2.9, 0, 0]], cell=[3, 3, 3], pbc=True), "0.1 Å apart"),
        (Atoms("H", cell=[0.9, 0.9, 0.9], pbc=True), "density is 1.37"),
        (Atoms("H2", [[0, 0, 0], [200, 200, 200]]), "volume"),
        (Atoms(numbers=np.ones(10_001)), "10,001 atoms"),
        ({"sites": [None] * 10_001}, "10,001 atoms"),  # before any site is built
        (Atoms("H", info={"charge": "plus"}), "not a number"),
        ({**make_salt().as_dict(), "charge": "n/a"}, "not a number"),
        ({"name": "salt"}, "not a pymatgen or ASE structure"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_structures_are_rejected(item, message):
    with pytest.raises(ValueError, match=message):
        to_validated_geometry(item)


def test_file_must_hold_one_structure(tmp_path):
    ase.io.write(tmp_path / "two.extxyz", [molecule("H2O"), molecule("CO")])
    with pytest.raises(ValueError, match="holds several structures"):
        to_validated_geometry(str(tmp_path / "two.extxyz"))

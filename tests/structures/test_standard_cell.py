from dataclasses import replace

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, graphene, molecule, mx2, nanotube
from numpy.testing import assert_allclose, assert_array_equal
from pymatgen.core import Lattice, Structure

from rosa_sklearn.io._convert import to_validated_geometry
from rosa_sklearn.structures import ROUNDED_TRANSLATION_TOLERANCE, build_standard_cell
from tests.structures.representations import list_distances, randomize_representation

TRICLINIC = Atoms(
    "HCNO",
    scaled_positions=[[0, 0, 0], [0.3, 0.1, 0], [0.1, 0.4, 0.1], [0.2, 0.1, 0.5]],
    cell=[4, 5, 6, 80, 70, 100],
    pbc=True,
)
MATERIALS = {
    "diamond": (bulk("Si", cubic=True), 2),
    "bcc": (bulk("Fe", cubic=True), 1),
    "hcp": (bulk("Mg", orthorhombic=True), 2),
    "rhombohedral": (bulk("Bi"), 2),
    "rock salt": (bulk("NaCl", "rocksalt", 5.6, cubic=True), 2),
    "nearly fcc": (Atoms("Cu", cell=[2.5, 2.50002, 2.50005, 60.001, 60, 59.998], pbc=True), 1),
    "triclinic": (TRICLINIC, 4),
    "graphene": (graphene(), 2),
    "MoS2": (mx2(), 3),
    "nanotube": (nanotube(3, 3, length=2), 12),
}


def standardize_structure(item):
    return build_standard_cell(to_validated_geometry(item))


@pytest.mark.parametrize("name", MATERIALS)
def test_every_representation_gives_the_same_cell(name):
    atoms, atom_count = MATERIALS[name]
    reference = standardize_structure(atoms)
    assert len(reference.numbers) == atom_count
    copy_count = len(atoms) // atom_count
    assert_allclose(
        np.repeat(list_distances(reference), copy_count),
        list_distances(to_validated_geometry(atoms)),
    )
    for seed in range(8):
        result = standardize_structure(randomize_representation(atoms, seed))
        assert_allclose(result.cell, reference.cell, atol=1e-9)
        assert_array_equal(result.pbc, np.arange(3) < atoms.pbc.sum())
        assert_allclose(list_distances(result), list_distances(reference))
        fractions = (result.positions @ np.linalg.inv(result.cell))[:, result.pbc]
        assert np.abs(fractions - 0.5).max() < 0.5 + 1e-12


@pytest.mark.parametrize("seed", range(40))
def test_cell_is_pymatgens_niggli_cell(seed):
    rng = np.random.default_rng(seed)
    # Small integers give the ties that Niggli's special conditions resolve.
    cell = rng.integers(-2, 3, (3, 3)) * 1.5 if seed % 2 else rng.normal(size=(3, 3)) * 2
    while abs(np.linalg.det(cell)) < 3:
        cell += 1.5 * np.eye(3)
    result = build_standard_cell(
        to_validated_geometry(Atoms("H", cell=cell, pbc=True), detect_vacuum=False)
    )
    niggli = Lattice(cell).get_niggli_reduced_lattice()
    assert_allclose(result.cell @ result.cell.T, niggli.metric_tensor, atol=1e-8)


def test_left_handed_cell_is_not_mirrored():
    def compute_handedness(geometry):
        bonds = (geometry.positions[1:] - geometry.positions[0]) @ np.linalg.inv(geometry.cell)
        return np.linalg.det((bonds - np.rint(bonds)) @ geometry.cell)

    atoms = TRICLINIC.copy()
    atoms.positions *= 0.6
    atoms.cell[0] *= -1
    assert compute_handedness(standardize_structure(atoms)) == pytest.approx(
        np.linalg.det(atoms.positions[1:])
    )


@pytest.mark.parametrize(("displacement", "atom_count"), [(5e-4, 2), (2e-3, 216)])
def test_only_displacements_within_the_tolerance_are_merged(displacement, atom_count):
    atoms = bulk("Si", cubic=True).repeat(3)
    atoms.positions[100, 0] += displacement
    results = [
        standardize_structure(randomize_representation(atoms, seed, repeat=False))
        for seed in range(3)
    ]
    assert [len(result.numbers) for result in results] == [atom_count] * 3
    assert_allclose(list_distances(results[0], 3), list_distances(results[1], 3), rtol=1e-10)


@pytest.mark.parametrize(("second_occupancy", "entry_count"), [(0.25, 2), (0.75, 4)])
def test_sites_merge_only_if_their_occupancies_agree(second_occupancy, entry_count):
    sites = [{"Fe": occupancy, "Ni": 1 - occupancy} for occupancy in (0.25, second_occupancy)]
    alloy = Structure(Lattice.cubic(2.9), sites, [[0, 0, 0], [0.5, 0.5, 0.5]]) * (2, 1, 1)
    result = standardize_structure(alloy)
    assert len(result.numbers) == entry_count
    assert result.occupancies.sum() / np.linalg.det(result.cell) == pytest.approx(2 / 2.9**3)


def test_supercell_with_rounded_coordinates_is_reduced_at_the_looser_tolerance():
    crystal = TRICLINIC.copy()
    crystal.rattle(0.05, seed=0)
    supercell = crystal.repeat((6, 1, 3))
    supercell.set_scaled_positions(supercell.get_scaled_positions().round(4))
    geometry = to_validated_geometry(supercell)
    assert len(build_standard_cell(geometry).numbers) > len(crystal)
    result = build_standard_cell(geometry, tolerance=ROUNDED_TRANSLATION_TOLERANCE)
    assert_allclose(result.cell, standardize_structure(crystal).cell, atol=1e-9)
    assert_allclose(
        list_distances(result, 4), list_distances(standardize_structure(crystal), 4), atol=2e-3
    )


def test_charge_is_divided_among_the_copies():
    geometry = replace(to_validated_geometry(bulk("Cu", cubic=True)), charge=2.0)
    assert build_standard_cell(geometry).charge == 0.5


def test_molecule_is_only_centred():
    atoms = molecule("CH3OH")
    assert_allclose(
        standardize_structure(atoms).positions, atoms.positions - atoms.positions.mean(axis=0)
    )

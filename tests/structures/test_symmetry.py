from dataclasses import replace

import moyopy
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, graphene, molecule, mx2
from ase.cluster import Octahedron
from ase.spacegroup import crystal
from numpy.testing import assert_allclose, assert_array_equal

from rosa_sklearn.io import to_validated_geometry
from rosa_sklearn.structures import find_symmetry
from tests.structures.representations import randomize_representation


def assert_exact_group(symmetry, geometry):
    """Check that the operations map the atoms and the metric to themselves, and are closed."""
    rotations, translations, permutations, shifts = symmetry
    fractions = geometry.positions @ np.linalg.inv(geometry.cell)
    images = fractions @ rotations + translations[:, None]
    assert_allclose(images, fractions[permutations] + shifts, atol=1e-8)
    assert (geometry.numbers[permutations] == geometry.numbers).all()
    assert not shifts[..., ~geometry.pbc].any()
    cartesian = np.linalg.inv(geometry.cell) @ rotations @ geometry.cell
    assert_allclose(cartesian @ cartesian.mT - np.eye(3), 0, atol=1e-8)

    assert_array_equal(rotations[0], np.eye(3))
    assert_array_equal(permutations[0], np.arange(len(fractions)))
    operations = np.hstack([rotations.reshape(-1, 9), permutations])
    keys = {row.tobytes() for row in operations}
    assert len(keys) == symmetry.order
    for rotation, permutation in zip(rotations, permutations, strict=True):
        products = np.hstack([(rotations @ rotation).reshape(-1, 9), permutation[permutations]])
        assert {row.tobytes() for row in products} == keys


@pytest.mark.parametrize(
    ("number", "cell"),
    [
        (1, [4, 5, 6, 80, 70, 100]),
        (2, [4, 5, 6, 80, 70, 100]),
        (15, [9, 6, 7, 90, 105, 90]),
        (62, [9, 8, 7, 90, 90, 90]),
        (70, [12, 13, 14, 90, 90, 90]),
        (141, [12, 12, 14, 90, 90, 90]),
        (152, [8, 8, 7, 90, 90, 120]),
        (167, [12, 12, 17, 90, 90, 120]),
        (194, [12, 12, 11, 90, 90, 120]),
        (198, [9, 9, 9, 90, 90, 90]),
        (227, [20, 20, 20, 90, 90, 90]),
        (230, [16, 16, 16, 90, 90, 90]),
    ],
)
def test_operations_match_moyopy(number, cell):
    sites = [[0.06, 0.21, 0.34], [0.43, 0.14, 0.28]]
    atoms = crystal("CO", sites, spacegroup=number, cellpar=cell, primitive_cell=True)
    geometry = to_validated_geometry(randomize_representation(atoms, number, repeat=False))
    symmetry = find_symmetry(geometry)

    fractions = geometry.positions @ np.linalg.inv(geometry.cell)
    arrays = geometry.cell, fractions % 1, geometry.numbers
    dataset = moyopy.MoyoDataset(moyopy.Cell(*(array.tolist() for array in arrays)))
    assert dataset.number == number
    expected = np.array(dataset.operations.rotations).mT  # moyopy rotates column vectors
    assert sorted(symmetry.rotations.tolist()) == sorted(expected.tolist())
    assert_exact_group(symmetry, geometry)


@pytest.mark.parametrize(
    ("atoms", "order"),
    [
        (bulk("Fe"), 48),
        (bulk("Cu", cubic=True), 192),
        (graphene(), 24),
        (mx2(), 12),
        (Atoms("CN", [[0, 0, 1], [1.2, 0, 1]], cell=[2.6, 0, 0], pbc=[True, False, False]), 8),
        (molecule("H2O"), 4),
        (Octahedron("Cu", 3), 48),
    ],
    ids=["bcc", "conventional fcc", "graphene", "MoS2", "wire", "water", "particle"],
)
def test_group_has_the_known_order(atoms, order):
    geometry = to_validated_geometry(atoms)
    symmetry = find_symmetry(geometry)
    assert symmetry.order == order
    assert_exact_group(symmetry, geometry)


def test_operations_preserve_the_spins():
    geometry = to_validated_geometry(bulk("Cr", cubic=True))
    antiferromagnet = replace(geometry, spin_down=np.array([False, True]))
    assert find_symmetry(geometry).order == 96
    assert find_symmetry(antiferromagnet).permutations.tolist() == [[0, 1]] * 48


def test_noisy_cells_give_an_exact_group_independent_of_the_input():
    orders = []
    for seed, amplitude in enumerate(np.geomspace(2e-5, 2e-3, 24)):
        atoms = crystal("SrTiO", [[0, 0, 0], [0.5] * 3, [0.5, 0.5, 0]], spacegroup=221, cellpar=3.9)
        atoms.rattle(amplitude, seed=seed)
        atoms.cell += np.random.default_rng(seed).normal(0, amplitude, (3, 3))
        geometry = to_validated_geometry(atoms)
        symmetry = find_symmetry(geometry)
        symmetric = symmetry.symmetrize_geometry(geometry)
        assert_exact_group(symmetry, symmetric)
        assert_allclose(symmetric.positions, geometry.positions, atol=3e-3)
        assert_allclose(symmetric.cell, geometry.cell, atol=3e-3)
        assert find_symmetry(to_validated_geometry(atoms[::-1])).order == symmetry.order
        orders.append(symmetry.order)
    assert (orders[0], orders[-1]) == (48, 1)
    assert len(set(orders)) > 3


def test_selected_subgroup_is_exact():
    geometry = to_validated_geometry(bulk("Si"))
    symmetry = find_symmetry(geometry)
    proper = symmetry.select_operations(np.linalg.det(symmetry.rotations) > 0)
    assert proper.order == 24
    assert_exact_group(proper, geometry)


def test_large_supercell_gets_the_site_symmetry():
    geometry = to_validated_geometry(bulk("Si", cubic=True).repeat(3))
    symmetry = find_symmetry(geometry)
    assert symmetry.order == 24
    assert_exact_group(symmetry, geometry)

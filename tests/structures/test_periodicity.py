import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111, graphene, graphene_nanoribbon, molecule, mx2, nanotube
from ase.cluster import Octahedron
from numpy.testing import assert_allclose, assert_array_equal

from rosa_sklearn.io._convert import to_validated_geometry
from rosa_sklearn.structures._standard_cell import build_standard_cell
from tests.structures.representations import list_distances, randomize_representation

LOW_DIMENSIONAL = {
    "molecule": molecule("CH3CH2OH"),
    "atom": Atoms("Ar"),
    "wire": nanotube(3, 3, length=1),
    "ribbon": graphene_nanoribbon(2, 1),
    "sheet": mx2(),
    "thick slab": fcc111("Al", (1, 1, 9)),
}


def add_vacuum(atoms, gap):
    atoms = atoms.copy()
    atoms.center(vacuum=gap / 2, axis=np.flatnonzero(~atoms.pbc))
    atoms.pbc = True
    return atoms


def assert_same_material(atoms, reference, cutoff=8.123):
    result, expected = (
        build_standard_cell(to_validated_geometry(item)) for item in (atoms, reference)
    )
    assert_array_equal(result.pbc, expected.pbc)
    assert_allclose(result.cell, expected.cell, atol=1e-9)
    assert_allclose(list_distances(result, cutoff), list_distances(expected, cutoff))


@pytest.mark.parametrize("name", LOW_DIMENSIONAL)
@pytest.mark.parametrize(("seed", "gap"), [(0, 7), (1, 9.5), (2, 15), (3, 300)])
def test_vacuum_is_removed_from_any_representation(name, seed, gap):
    atoms = randomize_representation(
        add_vacuum(LOW_DIMENSIONAL[name], gap), seed, repeat=seed % 2 == 1
    )
    geometry = to_validated_geometry(atoms)
    assert geometry.pbc.sum() == LOW_DIMENSIONAL[name].pbc.sum()
    nonperiodic = ~geometry.pbc
    assert_allclose(geometry.cell[nonperiodic] @ geometry.cell.T, np.eye(3)[nonperiodic], atol=1e-9)
    assert_same_material(atoms, LOW_DIMENSIONAL[name])


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "structure", [Octahedron("Cu", 7), nanotube(6, 5, length=1), fcc111("Al", (7, 7, 5))], ids=len
)
def test_vacuum_is_removed_around_hundreds_of_atoms(structure, seed):
    structure = structure.copy()
    structure.rattle(0.05, seed=seed)
    assert_same_material(
        randomize_representation(add_vacuum(structure, 7.5), seed, repeat=False),
        structure,
        cutoff=4.123,
    )
    assert to_validated_geometry(add_vacuum(structure, 2.5)).pbc.all()


def test_ribbon_in_a_sheets_cell_is_a_wire():
    ribbon = add_vacuum(LOW_DIMENSIONAL["ribbon"], 10)
    ribbon.pbc = True, False, True
    assert_same_material(randomize_representation(ribbon, 0), LOW_DIMENSIONAL["ribbon"])


def test_molecule_is_detected_without_a_wide_empty_layer():
    fullerene = molecule("C60")
    packed = Atoms(fullerene, cell=bulk("C", "fcc", a=21).cell, pbc=True)
    packed.wrap()
    assert_same_material(packed, fullerene)


@pytest.mark.parametrize("seed", range(4))
def test_distant_different_layers_keep_their_distance(seed):
    bilayer = graphene()
    bilayer += Atoms("BN", bilayer.positions + np.array([0, 0, 8]))
    assert_same_material(randomize_representation(add_vacuum(bilayer, 20), seed), bilayer)


def test_layers_nearer_than_the_vacuum_width_are_a_crystal():
    assert to_validated_geometry(add_vacuum(graphene(), 6.9)).pbc.all()


def test_framework_with_wide_pores_is_a_crystal():
    struts = [np.eye(3)[axis] * 1.5 * step for axis in range(3) for step in range(1, 20)]
    framework = Atoms("C58", [np.zeros(3), *struts], cell=[30, 30, 30], pbc=True)
    assert to_validated_geometry(randomize_representation(framework, 0)).pbc.all()


def test_vacuum_detection_can_be_disabled():
    atoms = randomize_representation(add_vacuum(mx2(), 15), 0)
    geometry = to_validated_geometry(atoms, detect_vacuum=False)
    assert geometry.pbc.all()
    assert_array_equal(geometry.cell, atoms.cell)
    assert_array_equal(geometry.positions, atoms.positions)

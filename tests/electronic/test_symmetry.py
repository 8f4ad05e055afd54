"""The step with the space group, against the step without it and against the full mesh."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, graphene, molecule, mx2
from ase.spacegroup import crystal
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from rosa_sklearn import one_shot
from rosa_sklearn.electronic._analysis import convert_to_orbital_basis
from rosa_sklearn.electronic._symmetry import SymmetryAverager
from rosa_sklearn.electronic.native.numerics._special_functions import compute_spherical_harmonics
from rosa_sklearn.electronic.native.numerics._symmetrization import compute_harmonic_rotations


def reorient_atoms(atoms):
    atoms.rotate(37, (1, 2, 3), rotate_cell=True)
    atoms.translate([0.31, -1.7, 0.6])
    return atoms


CASES = {  # with the number of irreducible k-points
    "fcc": (bulk("Cu"), (6, 6, 6), 16),
    "glide planes": (reorient_atoms(bulk("Si")), (4, 4, 4), 8),
    "no inversion": (reorient_atoms(bulk("ZnO", "wurtzite", a=3.25, c=5.2)), (4, 4, 3), 8),
    "screw axis": (
        crystal("Te", [(0.26, 0, 1 / 3)], spacegroup=152, cellpar=[4.45, 4.45, 5.9, 90, 90, 120]),
        (3, 3, 3),
        7,
    ),
    "rutile": (
        crystal(
            ["Ti", "O"],
            [(0, 0, 0), (0.305, 0.305, 0)],
            spacegroup=136,
            cellpar=[4.59, 4.59, 2.96, 90, 90, 90],
        ),
        (3, 3, 4),
        9,
    ),
    "f shell": (reorient_atoms(bulk("CeN", "rocksalt", a=5.0)), (3, 3, 3), 4),
    "mesh of lower symmetry": (bulk("Al"), (4, 4, 3), None),
    "supercell": (bulk("NaCl", "rocksalt", a=5.6, cubic=True), (2, 2, 2), 4),
    "gamma": (bulk("GaAs", "zincblende", a=5.65), (1, 1, 1), 1),
    "sheet": (mx2("MoS2"), (6, 6, 1), 7),
    "flat sheet": (graphene(vacuum=5), (6, 6, 1), 7),
    "wire": (Atoms("BN", [(0, 0, 0), (1.2, 0, 0)], cell=[2.6, 0, 0], pbc=[1, 0, 0]), (5, 1, 1), 3),
    "molecule": (molecule("C2H4"), (1, 1, 1), 1),
    "ion": (Atoms(bulk("LiF", "rocksalt", a=4), info={"charge": 0.5}), (3, 3, 3), 4),
}


def sum_shells(step):
    electrons = step.populations.count_electrons(step.weights, step.occupations)
    return np.bincount(step.populations.orbitals.shell_indices, electrons)


@pytest.mark.parametrize(("atoms", "kpts", "irreducible_count"), CASES.values(), ids=CASES)
def test_symmetry_changes_results_only_by_the_grid_error(atoms, kpts, irreducible_count):
    full, reduced = (one_shot(atoms, kpts, populations=True, symmetry=s) for s in (False, True))
    assert irreducible_count in (None, len(reduced.kpoints))
    expected, actual = (step.eigenvalues[step.mesh.indices] for step in (full, reduced))
    near = abs(expected - full.fermi_level) < 10
    assert abs(actual - expected)[near].mean() < 0.04
    assert_allclose(sum_shells(reduced), sum_shells(full), atol=0.07)
    assert reduced.energies == pytest.approx(full.energies, abs=0.04 * full.electrons)


@pytest.mark.parametrize(("atoms", "kpts"), [case[:2] for case in CASES.values()], ids=CASES)
def test_irreducible_sums_equal_sums_over_the_unfolded_mesh(atoms, kpts):
    reduced = one_shot(atoms, kpts, states=True, symmetry=True)
    full = reduced.unfold_mesh()
    assert full.unfold_mesh() is full
    assert len(full.kpoints) == len(one_shot(atoms, kpts).kpoints)
    expected, actual = (step.eigenvalues[step.mesh.indices] for step in (full, reduced))
    assert_allclose(actual[actual < 20], expected[actual < 20], atol=2e-3)
    assert_allclose(sum_shells(reduced), sum_shells(full), atol=5e-4)
    assert_allclose(reduced.populations.site_energies, full.populations.site_energies, atol=2e-3)
    assert reduced.energies == pytest.approx(full.energies, abs=2e-3)


def test_symmetrized_d_occupations_equal_those_of_the_unfolded_mesh():
    def compute_d_occupations(step):
        rows = np.flatnonzero(step.populations.angular_momenta == 2).reshape(-1, 5)
        matrices = sum(
            step.weights[s.k] * s.vectors[rows] * step.occupations[s.k] @ s.duals[rows].conj().mT
            for s in convert_to_orbital_basis(step.states, step.populations.images)
        )
        atoms = step.populations.atoms[rows[:, 0]]
        return SymmetryAverager(step.symmetry, atoms, l=2).average_shell_matrices(matrices.real)

    rutile, kpts, _ = CASES["rutile"]
    step = one_shot(reorient_atoms(rutile.copy()), kpts, states=True, symmetry=True)
    assert_allclose(
        compute_d_occupations(step), compute_d_occupations(step.unfold_mesh()), atol=1e-4
    )


def test_harmonic_rotations_rotate_the_harmonics():
    rotations = Rotation.random(4, rng=0).as_matrix() * np.array([1, -1, 1, -1])[:, None, None]
    points = np.random.default_rng(0).normal(size=(30, 3))
    for rotation, matrix in zip(rotations, compute_harmonic_rotations(rotations), strict=True):
        expected = compute_spherical_harmonics(3, points @ rotation)
        assert_allclose(matrix @ compute_spherical_harmonics(3, points), expected, atol=2e-6)


@pytest.mark.parametrize("kpts", [(1, 1, 1), (2, 2, 2)])
@pytest.mark.parametrize("symmetry", [False, True])
def test_levels_between_mesh_points_equal_those_of_a_denser_mesh(kpts, symmetry):
    coarse, dense = (one_shot(bulk("Si"), size, symmetry=symmetry) for size in (kpts, (7, 5, 3)))
    assert_allclose(coarse.compute_levels(dense.kpoints), dense.eigenvalues, atol=1e-4)
    with pytest.raises(ValueError, match=r"kpoints must be finite, with shape \(n, 3\)"):
        coarse.compute_levels([[0.1, 0.2]])


@pytest.mark.gpaw
@pytest.mark.parametrize("name", ["glide planes", "no inversion", "sheet"])
def test_levels_with_symmetry_agree_with_gpaw_at_any_kpoint(name):
    atoms, kpoints = CASES[name][0], [[0.13, 0.41, 0], [0.5, 0.27, 0]]
    reference = one_shot(atoms, engine="gpaw", gpaw_options={"h": 0.14})
    expected = reference.compute_levels(kpoints)
    actual = one_shot(atoms, symmetry=True).compute_levels(kpoints)
    assert abs(actual - expected)[abs(expected - reference.fermi_level) < 10].mean() < 0.04

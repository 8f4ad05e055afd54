"""The eigensolver against NumPy's, and the step with and without symmetry."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, graphene, molecule
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import eigh

from rosa_sklearn import one_shot
from rosa_sklearn.electronic import (
    SETTINGS,
    build_simulation_cell,
    get_hubbard_values,
    run_spin_steps,
)
from rosa_sklearn.electronic._domain import build_gamma_centred_mesh
from rosa_sklearn.electronic._sampling import compute_submesh_weights
from rosa_sklearn.electronic.native.numerics import _hermitian, _large_hermitian
from rosa_sklearn.electronic.native.numerics._eigensolver import solve_generalized
from rosa_sklearn.io import to_validated_geometry
from rosa_sklearn.structures import find_inversion


def build_hermitian(levels, dtype, seed):
    random = np.random.default_rng(seed)
    parts = random.normal(size=(2, len(levels), len(levels)))
    unitary = np.linalg.qr(parts[0] + 1j * parts[1] if dtype is np.complex64 else parts[0])[0]
    return unitary * levels @ unitary.conj().T


def build_test_matrices(size, dtype):
    levels = np.random.default_rng(size).normal(size=size)
    small = build_hermitian(levels[:3], dtype, 1)
    return {
        "distinct levels": build_hermitian(levels, dtype, size),
        "two levels": build_hermitian(np.sign(levels), dtype, size),
        "six decades": build_hermitian(np.logspace(-4, 2, size), dtype, size),
        "equal blocks": np.kron(np.eye(size), small),
        "a multiple of 1": -7 * np.eye(size),
        "zero": np.zeros((size, size)),
        "Wilkinson's": np.diag(abs(np.arange(size) - size // 2))
        + np.eye(size, k=1)
        + np.eye(size, k=-1),
    }


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("max_simd_size", [3, 2000])
@pytest.mark.parametrize("size", [1, 2, 7, 32, 33, 101])
def test_eigenpairs_match_numpy_to_single_precision(size, dtype, max_simd_size, monkeypatch):
    monkeypatch.setattr(_hermitian, "_MAX_SIMD_SIZE", max_simd_size)
    monkeypatch.setattr(_large_hermitian, "_BLOCK_SIZE", 16)
    for name, matrix in build_test_matrices(size, dtype).items():
        expected = np.linalg.eigvalsh(matrix)
        tolerance = 1e-5 * abs(expected).max() + 1e-20
        upper = np.triu(matrix).astype(dtype)
        values, vectors = _hermitian.diagonalise_hermitian(upper.copy("F"))
        assert_allclose(values, expected, 0, tolerance, err_msg=name)
        assert_allclose(matrix @ vectors, vectors * values, 0, tolerance, err_msg=name)
        assert_allclose(vectors.conj().T @ vectors, np.eye(len(matrix)), 0, 1e-4, err_msg=name)
        assert_allclose(
            _hermitian.diagonalise_hermitian(upper.copy("F"), False)[0], expected, 0, tolerance
        )


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize(("size", "bandwidth"), [(1, 1), (6, 6), (33, 33), (101, 101), (101, 9)])
def test_generalized_eigenpairs_match_scipy(size, bandwidth, dtype):
    levels = np.linspace(-1, 1, size)
    offsets = abs(np.subtract.outer(np.arange(size), np.arange(size)))
    in_band = np.minimum(offsets, size - offsets) < bandwidth  # periodic, as in a long cell
    h = build_hermitian(levels, dtype, 0) * in_band
    s = build_hermitian(levels, dtype, 1) * in_band * 0.9 + np.eye(size)
    values, vectors, duals = solve_generalized(np.array([h.T, s.T], dtype), with_vectors=True)
    assert_allclose(values, eigh(h, s, eigvals_only=True), atol=2e-5)
    assert_allclose(s @ vectors, duals, atol=1e-5)
    assert_allclose(h @ vectors, duals * values, atol=2e-5)
    assert_allclose(vectors.conj().T @ duals, np.eye(size), atol=2e-5)


def test_indefinite_overlap_raises_an_error():
    transposes = np.array([np.eye(2), [[1, 2], [2, 1]]], np.float32)
    with pytest.raises(ValueError, match="linearly dependent"):
        solve_generalized(transposes, with_vectors=False)


def test_lapack_gives_large_matrices_the_same_step(monkeypatch):
    atoms = bulk("GaAs", "zincblende", a=5.65)
    actual = one_shot(atoms, (3, 2, 1), populations=True)
    monkeypatch.setattr(_hermitian, "_MAX_SIMD_SIZE", 3)
    expected = one_shot(atoms, (3, 2, 1), populations=True)
    assert_allclose(actual.eigenvalues, expected.eigenvalues, atol=2e-4)
    assert_allclose(actual.charges, expected.charges, atol=1e-4)
    assert_allclose(one_shot(atoms, (3, 2, 1)).eigenvalues, expected.eigenvalues, atol=2e-4)


def build_centrosymmetric(symbols, seed):
    """A triclinic crystal with one atom on a centre and the others in pairs."""
    random = np.random.default_rng(seed)
    pairs = np.array([[0.3, 0.1, 0.25], [0.1, 0.45, 0.6]]) + 0.03 * random.normal(size=(2, 3))
    fractions = np.vstack([[0.5, 0.5, 0], pairs, -pairs]) + random.random(3)
    cell = np.diag([3.9, 4.4, 5.0]) + 0.2 * random.normal(size=(3, 3))
    return Atoms([*symbols, *symbols[1:]], scaled_positions=fractions, cell=cell, pbc=True)


SYMMETRIC = {
    "triclinic": (build_centrosymmetric(["Ce", "Fe", "O"], 0), (3, 2, 2)),
    "silicon": (bulk("Si"), (4, 3, 2)),
    "one atom": (bulk("Al"), (3, 4, 4)),
    "sheet": (graphene(vacuum=5), (3, 4, 1)),
    "molecule": (molecule("C2H4"), (1, 1, 1)),
    "ion": (Atoms("O2", [(0, 0, 0), (0, 0, 1.4)], info={"charge": -2}), (1, 1, 1)),
}


@pytest.mark.parametrize(("atoms", "kpts"), SYMMETRIC.values(), ids=SYMMETRIC)
def test_symmetry_changes_results_only_by_the_grid_error(atoms, kpts):
    unreduced, reduced = (
        one_shot(atoms, kpts, states=True, symmetry=enabled, settings=SETTINGS[1])
        for enabled in (False, True)
    )
    assert reduced.states[0].coefficients is not None
    near = abs(unreduced.eigenvalues - unreduced.fermi_level) < 10
    assert_allclose(reduced.eigenvalues[near], unreduced.eigenvalues[near], atol=0.03)
    assert_allclose(reduced.charges, unreduced.charges, atol=0.02)
    assert_allclose(
        reduced.populations.site_energies, unreduced.populations.site_energies, atol=0.03
    )
    assert_allclose(reduced.populations.mulliken_weights.sum(axis=2), 1, atol=1e-3)
    assert reduced.energies == pytest.approx(unreduced.energies, abs=0.02 * len(atoms))


def test_spin_steps_are_independent_of_symmetry():
    cell = to_validated_geometry(build_centrosymmetric(["Mn", "Fe", "O"], 1))
    unreduced, reduced = (
        run_spin_steps(
            one_shot(cell, (3, 2, 2), states=True, symmetry=enabled),
            get_hubbard_values(cell.numbers),
        )
        for enabled in (False, True)
    )
    assert abs(unreduced.moments).max() > 2
    assert_allclose(reduced.moments, unreduced.moments, atol=0.03)
    assert_allclose(reduced.d_occupations, unreduced.d_occupations, atol=0.02)


def test_without_a_centre_symmetry_changes_nothing():
    distorted = bulk("Si").repeat((2, 1, 1))
    distorted.positions[0, 0] += 0.01
    for atoms in bulk("GaAs", "zincblende", a=5.65), molecule("H2O"), distorted:
        assert find_inversion(build_simulation_cell(to_validated_geometry(atoms))) is None
        assert_array_equal(
            *(
                one_shot(atoms, symmetry=enabled, settings=SETTINGS[1]).eigenvalues
                for enabled in (False, True)
            )
        )


def test_opposite_spins_break_inversion_symmetry():
    atoms = Atoms("Cr2", [(0, 0, 0), (0, 0, 2)], magmoms=[4, 4])
    assert find_inversion(
        build_simulation_cell(to_validated_geometry(atoms))
    ).partners.tolist() == [1, 0]
    atoms.set_initial_magnetic_moments([4, -4])
    assert find_inversion(build_simulation_cell(to_validated_geometry(atoms))) is None


@pytest.mark.parametrize("name", ["triclinic", "silicon", "sheet"])
def test_submesh_cancels_every_short_lattice_vector(name):
    cell = to_validated_geometry(SYMMETRIC[name][0])
    mesh = build_gamma_centred_mesh(np.where(cell.pbc, [12, 5, 4], 1))
    weights = compute_submesh_weights(cell, mesh, symmetric=False)
    assert np.count_nonzero(weights) < len(weights)
    steps = (np.indices((7, 7, 7)).reshape(3, -1).T - 3) * cell.pbc
    steps = steps[np.linalg.norm(steps @ cell.cell, axis=1) < 5.4]
    assert_allclose(np.cos(2 * np.pi * steps @ mesh.points.T) @ weights, ~steps.any(1), atol=1e-9)

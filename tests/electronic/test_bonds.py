from dataclasses import replace

import numpy as np
import pytest
from ase.build import bulk, molecule
from ase.units import Hartree
from numpy.testing import assert_allclose
from scipy.linalg import fractional_matrix_power

from rosa_sklearn import one_shot
from rosa_sklearn.electronic import (
    build_simulation_cell,
    compute_bond_values,
    compute_lowdin_energies,
)
from rosa_sklearn.electronic._analysis import convert_to_orbital_basis
from rosa_sklearn.io import to_validated_geometry

ZNO = bulk("ZnO", "wurtzite", a=3.25, c=5.2)


def list_all_pairs(cell, kpts):
    """Return every ordered pair of atoms in the k-mesh's supercell, the first in cell 0."""
    box, count = build_simulation_cell(cell), len(cell.numbers)
    first, second, *shifts = np.indices((count, count, *kpts)).reshape(5, -1)
    return (
        first,
        second,
        box.positions[second] - box.positions[first] + np.transpose(shifts) @ box.cell,
    )


@pytest.mark.parametrize("symmetry", [False, True])
@pytest.mark.parametrize(
    ("atoms", "kpts"),
    [
        (ZNO, (3, 2, 1)),
        (bulk("Si"), (3, 2, 2)),
        (bulk("Ti"), (3, 3, 2)),
        (molecule("CO2"), (1, 1, 1)),
    ],
)
def test_all_pairs_sum_to_the_electrons_and_the_band_energy(atoms, kpts, symmetry):
    cell, step = to_validated_geometry(atoms), one_shot(atoms, kpts, states=True, symmetry=symmetry)
    pairs = list_all_pairs(cell, kpts)
    values = compute_bond_values(step, *pairs)
    band_energy = step.energies["band"] - step.fermi_level * step.electrons
    assert values.energies.sum() / 2 == pytest.approx(band_energy, abs=0.01)
    lowdin_energies = compute_lowdin_energies(step, *pairs)
    assert lowdin_energies.sum() / 2 == pytest.approx(band_energy, abs=0.05)
    free = np.bincount(step.populations.atoms, step.populations.free_occupations)
    assert_allclose(np.bincount(pairs[0], values.populations) / 2, free - step.charges, atol=1e-3)
    squares = step.weights @ ((2 * step.occupations) ** 2).sum(axis=1)
    assert values.orders.sum() == pytest.approx(squares, abs=1e-2)


@pytest.mark.parametrize(
    ("atoms", "kpts"),
    [
        (ZNO, (3, 3, 2)),
        (bulk("GaP", "zincblende", a=5.45), (3, 3, 3)),
        (bulk("Ti"), (3, 3, 2)),
        (bulk("CeO2", "fluorite", a=5.41), (2, 2, 2)),
    ],
    ids=["ZnO", "GaP", "Ti", "CeO2"],
)
def test_irreducible_kpoints_give_the_values_of_the_whole_mesh(atoms, kpts):
    step = one_shot(atoms, kpts, states=True, symmetry=True)
    whole = step.unfold_mesh()
    # In the orbital basis, the reference uses no symmetry at all.
    whole = replace(whole, states=convert_to_orbital_basis(whole.states, whole.populations.images))
    assert len(step.kpoints) < len(whole.kpoints)
    pairs = [array[::2] for array in list_all_pairs(to_validated_geometry(atoms), kpts)]
    actual, expected = compute_bond_values(step, *pairs), compute_bond_values(whole, *pairs)
    for actual_values, expected_values in zip(actual, expected, strict=True):
        assert_allclose(actual_values, expected_values, rtol=1e-3, atol=2e-3)
    energies = [compute_lowdin_energies(each, *pairs) for each in (step, whole)]
    assert_allclose(*energies, rtol=1e-3, atol=5e-3)


@pytest.mark.gpaw
def test_bonds_agree_with_gpaws_matrices_of_the_supercell():
    from rosa_sklearn.electronic._domain import build_gamma_centred_mesh
    from rosa_sklearn.electronic._gpaw_engine import build_gpaw_atoms

    atoms, kpts = bulk("SiC", "zincblende", a=4.36), (3, 2, 1)
    atoms.rattle(0.08, seed=0)
    atoms.wrap()
    supercell = atoms.repeat(kpts)
    gamma = build_gamma_centred_mesh(np.ones(3, int))
    reference = build_gpaw_atoms(
        build_simulation_cell(to_validated_geometry(supercell)), gamma, "minimal", {"h": 0.16}
    )
    next(reference.calc.icalculate(reference))
    [wfs], dft = reference.calc.dft.ibzwfs, reference.calc.dft
    calculator = dft.scf_loop.hamiltonian.create_hamiltonian_matrix_calculator(dft.potential)
    h = np.tril(calculator.calculate_matrix(wfs).data.real) * Hartree
    h, s, occupied = h + np.tril(h, -1).T, wfs.S_MM.data.real, wfs.C_nM.data.real[:24]
    d, fermi_level = 2 * occupied.T @ occupied, wfs.eig_n[23:25].mean() * Hartree
    products = 2 * d * (h - fermi_level * s), 2 * d * s, (d @ s) * (d @ s).T
    expected = np.reshape(products, (3, 12, 4, 12, 4)).sum(axis=(2, 4))[:, 0, 1:]

    vectors = supercell.positions[1:] - supercell.positions[0]
    step, others = one_shot(atoms, kpts, states=True), np.arange(1, 12) % 2
    actual = compute_bond_values(step, 0 * others, others, vectors)
    assert_allclose(actual.energies, expected[0], atol=0.05)
    squares = np.reshape([d, h - fermi_level * s, s], (3, 12, 4, 12, 4)) ** 2
    assert_allclose(actual.norms.T, squares.sum(axis=(2, 4))[:, 0, 1:] ** 0.5, atol=0.02, rtol=0.02)
    assert_allclose(actual[1:3], expected[1:], atol=0.005)

    w = np.diag(np.tile([2, 2 / 3, 2 / 3, 2 / 3], 12) + 0.1)
    basis = w @ fractional_matrix_power(w @ s @ w, -0.5).real
    lowdin_products = 2 * (basis.T @ s @ d @ s @ basis) * (basis.T @ h @ basis)
    expected_energies = lowdin_products.reshape(12, 4, 12, 4).sum(axis=(1, 3))[0, 1:]
    energies = compute_lowdin_energies(step, 0 * others, others, vectors)
    assert_allclose(energies, expected_energies, atol=0.1)

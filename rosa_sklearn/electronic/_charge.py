"""The response of the levels to a net charge: H + ½ (V S + S V), with V = Σ γ_ab Δn_b on atom a.

Δn is an atom's excess Mulliken population. γ is the Coulomb energy of two Gaussian charges, whose
widths make each self-energy equal to the element's chemical hardness.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from ase.units import Bohr, Hartree
from scipy.spatial.distance import cdist
from scipy.special import erf

from rosa_sklearn.electronic._analysis import Spectrum, States, analyse_eigenstates, solve_perturbed
from rosa_sklearn.electronic._occupations import fill_levels
from rosa_sklearn.electronic._tables import load_element_table
from rosa_sklearn.electronic.native.numerics._special_functions import RADIAL_WEIGHTS, RADII
from rosa_sklearn.structures import Geometry

_COULOMB_CONSTANT = Hartree * Bohr  # eV Å
_CUTOFF_EXPONENT = 9.0  # plane waves are summed until the narrowest Gaussians fall by exp(−9)
_WAVE_BATCH_SIZE = 4096
_STEP_COUNT = 8
_HISTORY_LENGTH = 2  # older residuals, from before the levels changed order, slow convergence
# Approximate electrons that an atom loses per eV. They only precondition the iteration.
_MOLECULAR_SOFTNESS, _PERIODIC_SOFTNESS = 0.08, 0.2


@cache
def estimate_hardness(number: int) -> float:
    """Ionisation energy less electron affinity is near 18 eV Bohr over the outer shell's radius."""
    table = load_element_table(number)
    weights = (table.orbitals * RADII ** table.orbital_l[:, None]) ** 2 * RADIAL_WEIGHTS
    radii = weights @ RADII / weights.sum(axis=1)
    return float(np.clip(18 / radii[table.occupations > 0].max(), 4, 13))


def build_coulomb_matrix(box: Geometry) -> np.ndarray:
    """Return γ in eV. It is 0 far from a molecule, and otherwise averages to 0 over the cell."""
    hardness = np.array([estimate_hardness(number) for number in box.numbers.tolist()])
    squared_widths = 2 / np.pi * (_COULOMB_CONSTANT / hardness) ** 2  # of exp(−r² / width²)
    if not box.pbc.any():
        distances = np.maximum(cdist(box.positions, box.positions), 1e-6)
        pair_widths = np.sqrt(squared_widths[:, None] + squared_widths)
        return _COULOMB_CONSTANT * erf(distances / pair_widths) / distances

    cutoff = np.sqrt(2 * _CUTOFF_EXPONENT / squared_widths.min())
    max_orders = (cutoff / (2 * np.pi) * np.linalg.norm(box.cell, axis=1)).astype(int)
    orders = np.indices(tuple(2 * max_orders + 1)).reshape(3, -1).T - max_orders
    # One of each pair ±G. Omitting G = 0 adds the uniform background that cancels a net charge.
    wavevectors = orders[len(orders) // 2 + 1 :] @ (2 * np.pi * np.linalg.inv(box.cell).T)
    wavevectors = wavevectors[np.linalg.norm(wavevectors, axis=1) < cutoff]
    gamma = np.zeros((len(hardness), len(hardness)))
    for start in range(0, len(wavevectors), _WAVE_BATCH_SIZE):
        batch = wavevectors[start : start + _WAVE_BATCH_SIZE]
        lengths = np.linalg.norm(batch, axis=1)
        exponents = 1j * box.positions @ batch.T - np.outer(squared_widths, lengths**2) / 4
        factors = (np.exp(exponents) / lengths).view(float)
        gamma += factors @ factors.T
    return gamma * (8 * np.pi * _COULOMB_CONSTANT / abs(np.linalg.det(box.cell)))


def build_screening_matrix(box: Geometry, gamma: np.ndarray) -> np.ndarray:
    """Return the preconditioner that screens a change in Δn and conserves its sum.

    Without it, the charge oscillates with growing amplitude from step to step.
    """
    softness = _PERIODIC_SOFTNESS if box.pbc.any() else _MOLECULAR_SOFTNESS
    matrix = np.linalg.inv(np.eye(len(gamma)) + softness * gamma)
    return matrix + np.outer(matrix.sum(axis=1), 1 - matrix.sum(axis=0)) / matrix.sum()


def run_anderson_mixing(
    compute_residual: Callable[[np.ndarray], np.ndarray], initial: np.ndarray, step_count: int
) -> np.ndarray:
    """Iterate towards a zero of `compute_residual` by Anderson mixing.

    `step_count` is fixed, so the result is finite and deterministic, converged or not.
    """
    inputs: list[np.ndarray] = [initial]
    residuals: list[np.ndarray] = []
    for _ in range(step_count):
        residual = compute_residual(inputs[-1])
        inputs, residuals = inputs[-_HISTORY_LENGTH:], [*residuals, residual][-_HISTORY_LENGTH:]
        gram = np.inner(residuals, residuals)
        gram += np.diag(0.02 * gram.diagonal() + 1e-12)  # regularised against rounding errors
        weights = np.linalg.solve(gram, np.ones(len(gram)))
        inputs.append(weights @ np.add(inputs, residuals) / weights.sum())
    return inputs[-1]


def apply_net_charge(box: Geometry, neutral: Spectrum, weights: np.ndarray) -> Spectrum:
    """Occupy the levels for `box.charge`, and iterate the atomic charges."""
    assert neutral.populations is not None
    orbitals, electron_count = neutral.populations.orbitals, neutral.electrons - box.charge
    gamma = build_coulomb_matrix(box)
    screening = build_screening_matrix(box, gamma)
    # A neutral structure's charge transfers cause no response, so they count in full only from
    # |charge| = 1 on. The levels then tend to the neutral ones as the charge tends to 0.
    strength = min(abs(box.charge), 1)
    reference = strength * np.bincount(orbitals.atoms, orbitals.free_occupations)
    reference += (1 - strength) * _count_atomic_electrons(neutral, weights, neutral.electrons)

    def perturb_states(states: States, potential: np.ndarray) -> States:
        _, rows, levels, vectors, duals, *_ = states
        half_potential = (potential[orbitals.atoms[rows], None] / 2).astype(np.float32)
        levels, rotation = solve_perturbed(levels, duals.conj().T @ (half_potential * vectors))
        return states.with_solutions(levels, vectors @ rotation, duals @ rotation)

    def solve_spectrum(excess: np.ndarray) -> Spectrum:
        potential, band_count = gamma @ excess, neutral.eigenvalues.shape[1]
        solutions = (perturb_states(states, potential) for states in neutral.states)
        levels, populations, states = analyse_eigenstates(
            solutions, weights, orbitals, band_count, keep_states=True
        )
        return neutral._replace(
            eigenvalues=levels,
            electrons=electron_count,
            energies=dict(neutral.energies),
            populations=populations,
            states=states,
            charge_potential=potential,
        )

    def compute_residual(spectrum: Spectrum, excess: np.ndarray | float) -> np.ndarray:
        electrons = _count_atomic_electrons(spectrum, weights, electron_count)
        return screening @ (electrons - reference - excess)

    excess = run_anderson_mixing(
        lambda excess: compute_residual(solve_spectrum(excess), excess),
        compute_residual(neutral, 0),
        _STEP_COUNT - 1,
    )
    charged = solve_spectrum(excess)
    # The band energy now includes V for every electron; replace that by the energy of Δn alone.
    charged.energies["kinetic_correction"] -= (reference + excess) @ gamma @ excess
    charged.energies["coulomb"] += excess @ gamma @ excess / 2
    return charged


def _count_atomic_electrons(
    spectrum: Spectrum, weights: np.ndarray, electron_count: float
) -> np.ndarray:
    assert spectrum.populations is not None
    occupations = fill_levels(spectrum.eigenvalues, weights, electron_count).occupations
    electrons = spectrum.populations.count_electrons(weights, occupations)
    return np.bincount(spectrum.populations.atoms, electrons)

"""Magnetism of s and p electrons, as in O₂, a radical or a superoxide.

To first order, exchange moves the level n by ∓ ½ Σ w_na I_a m_a, where w_na is its Mulliken weight
on the s and p orbitals of atom a, and m_a is their moment. The states do not change, so the result
tends to the spin-restricted one as the moments tend to 0.
"""

import numpy as np
from scipy.special import expit

from rosa_sklearn.electronic._charge import estimate_hardness
from rosa_sklearn.electronic._driver import OneShotStep
from rosa_sklearn.electronic._occupations import SMEARING_WIDTH
from rosa_sklearn.electronic._spin import (
    SPIN_SIGNS,
    SpinStep,
    align_spin_levels,
    find_spin_fermi_levels,
    is_solid,
)

# Exchange and hardness both scale with the inverse radius of the shell. This gives O 1.7 eV.
_STONER_PER_HARDNESS = 0.13
_STEP_COUNT = 10
_MIN_MOMENT = 1e-3  # μB; below this on every atom, the structure is non-magnetic
_MIN_FERMI_WEIGHT = 1e-3  # f (1 − f) of a level that counts for the Stoner criterion


def run_stoner_steps(step: OneShotStep, fixed_moment: int | None = None) -> SpinStep | None:
    """Polarise a step with populations ferromagnetically, or return None if it is non-magnetic.

    `fixed_moment` fixes the net moment in μB. A molecule with an odd electron count has at least 1.
    """
    populations, box = step.populations, step.box
    assert populations is not None
    min_moment = 0 if is_solid(box) else step.electrons % 2
    is_constrained = bool(fixed_moment or min_moment)
    fermi_weights = (step.occupations * (1 - step.occupations)).ravel()
    is_near = fermi_weights > _MIN_FERMI_WEIGHT
    if not (is_constrained or is_near.any()):
        return None

    def sum_by_atom(orbital_values: np.ndarray) -> np.ndarray:
        sp_values = orbital_values * (populations.angular_momenta < 2)
        return np.add.reduceat(sp_values, first_orbitals, axis=-1)

    first_orbitals = np.searchsorted(populations.atoms, np.arange(len(box.numbers)))
    stoner = _STONER_PER_HARDNESS * np.array([estimate_hardness(z) for z in box.numbers.tolist()])
    capacities = step.weights.repeat(step.eigenvalues.shape[1])
    mulliken_weights = populations.mulliken_weights.reshape(len(capacities), -1)
    densities = sum_by_atom((capacities * fermi_weights)[is_near] @ mulliken_weights[is_near])
    # Stoner's criterion: I N on some atom bounds the growth factor of a small moment.
    instability = (stoner * densities).max() / SMEARING_WIDTH - 1
    if instability <= 0 and not is_constrained:
        return None

    weights = sum_by_atom(mulliken_weights).astype(float)
    moments = 4 * densities * np.clip(instability, 0, 1)
    for _ in range(_STEP_COUNT):
        shifts = weights @ (stoner * moments) / 2
        levels = step.eigenvalues.ravel() - SPIN_SIGNS[:, None] * shifts
        fermi_levels = find_spin_fermi_levels(levels, capacities, step.electrons, fixed_moment)
        net = _compute_polarisation(levels, fermi_levels, capacities)
        if min_moment and net.sum() < min_moment and fixed_moment is None:
            fermi_levels = find_spin_fermi_levels(levels, capacities, step.electrons, min_moment)
            net = _compute_polarisation(levels, fermi_levels, capacities)
        moments = net @ weights
        if abs(moments).max() < _MIN_MOMENT and not is_constrained:
            return None

    levels = levels.reshape(2, *step.eigenvalues.shape)
    levels, fermi_level = align_spin_levels(levels, step, fixed_moment)
    return SpinStep(
        eigenvalues=levels,
        d_weights=np.zeros_like(levels),
        mesh=step.mesh,
        fermi_level=fermi_level,
        moments=np.bincount(populations.atoms, net @ mulliken_weights),
        charges=step.charges,
        d_occupations=np.zeros((2, 0, 5)),
    )


def _compute_polarisation(
    levels: np.ndarray, fermi_levels: np.ndarray, capacities: np.ndarray
) -> np.ndarray:
    """Return each level's contribution to the net moment."""
    return capacities * (SPIN_SIGNS @ expit((fermi_levels[:, None] - levels) / SMEARING_WIDTH))

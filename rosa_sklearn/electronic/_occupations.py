"""Fermi-Dirac occupations, f = 1 / (1 + exp((ε − μ) / w)), of levels that hold two electrons."""

from typing import NamedTuple

import numpy as np

from rosa_sklearn._compile import in_place_kernel
from rosa_sklearn._vector_math import exp, log

SMEARING_WIDTH = 0.1  # eV
ASSUMED_GAP = 10.0  # eV up to the empty level that is assumed when the basis has none
_SMEARING_CUTOFF = 20 * SMEARING_WIDTH  # further from the Fermi level, f is 0 or 1
_MAX_EXPONENT = 300.0  # keeps the squares of the tails from becoming subnormal
_COUNT_TOLERANCE, _LEVEL_TOLERANCE = 1e-9, 1e-10  # electrons; eV
_MAX_ITERATIONS = 100


class Occupations(NamedTuple):
    occupations: np.ndarray  # 0 to 1
    fermi_level: float
    band_energy: float
    entropy_energy: float  # −TS


def find_fermi_level(
    levels: np.ndarray, max_occupations: np.ndarray, electron_count: float
) -> float:
    """Solve Σ max_occupations f(levels) = electron_count for the Fermi level."""
    levels, max_occupations = (np.ascontiguousarray(x, float) for x in (levels, max_occupations))
    return _solve_fermi_level(levels, max_occupations, float(electron_count))


@in_place_kernel
def _solve_fermi_level(levels: np.ndarray, capacities: np.ndarray, electron_count: float) -> float:
    """Newton's method, which falls back on bisection when a step leaves the bracket."""
    low, high, total = 1e300, -1e300, 0.0
    for i in range(len(levels)):
        if capacities[i] > 0:
            low, high, total = min(low, levels[i]), max(high, levels[i]), total + capacities[i]
    low, high = low - _SMEARING_CUTOFF, high + _SMEARING_CUTOFF
    if not _COUNT_TOLERANCE < electron_count < total - _COUNT_TOLERANCE:
        return high if electron_count > total / 2 else low
    fermi_level, step = (low + high) / 2, high - low
    for _ in range(_MAX_ITERATIONS):
        below = electrons = holes = derivative = 0.0
        for i in range(len(levels)):
            x = (levels[i] - fermi_level) / SMEARING_WIDTH
            decay = exp(-min(abs(x), _MAX_EXPONENT))
            tail = decay / (1 + decay)
            below += capacities[i] * (x <= 0)
            holes += capacities[i] * (x <= 0) * tail
            electrons += capacities[i] * (x > 0) * tail
            derivative += capacities[i] * tail * (1 - tail) / SMEARING_WIDTH
        previous_step, excess = step, electrons - holes
        if abs(below - electron_count) < _COUNT_TOLERANCE:
            # In a gap the excess is exponential, but the logarithm of this ratio is linear.
            step = -log(electrons / holes) * (electrons + holes) / (2 * derivative)
        else:
            excess += below - electron_count
            step = -excess / derivative
        if abs(step) < _LEVEL_TOLERANCE:
            break
        low, high = (low, fermi_level) if excess > 0 else (fermi_level, high)
        if not low < fermi_level + step < high or abs(step) > 0.9 * abs(previous_step):
            step = (low + high) / 2 - fermi_level
        fermi_level += step
    return fermi_level


def fill_levels(eigenvalues: np.ndarray, weights: np.ndarray, electron_count: float) -> Occupations:
    """Occupy `eigenvalues[k-point, band]`, which ascend along each row."""
    full_bands, band_count = int(electron_count // 2), eigenvalues.shape[1]
    levels, capacities = eigenvalues.ravel(), (2 * weights).repeat(band_count)
    if full_bands == band_count:
        fermi_level = float(levels.max()) + ASSUMED_GAP / 2
        return Occupations(np.ones_like(eigenvalues), fermi_level, float(capacities @ levels), 0.0)
    fermi_level = find_fermi_level(levels, capacities, electron_count)
    occupations = np.empty(eigenvalues.shape)
    band_energy, entropy = _occupy_levels(levels, capacities, fermi_level, occupations.ravel())
    if electron_count % 2 == 0:
        # Any Fermi level inside a wide gap gives the right charge, so the midpoint is used.
        # Interpolating towards it over gaps of 0.5 to 1 eV keeps the Fermi level continuous.
        vbm = max(eigenvalues[:, full_bands - 1].tolist())
        cbm = min(eigenvalues[:, full_bands].tolist())
        midgap_weight = min(max(2 * (cbm - vbm) - 1, 0.0), 1.0)
        fermi_level += midgap_weight * ((vbm + cbm) / 2 - fermi_level)
    return Occupations(occupations, fermi_level, band_energy, -SMEARING_WIDTH * entropy)


@in_place_kernel
def _occupy_levels(
    levels: np.ndarray, capacities: np.ndarray, fermi_level: float, occupations: np.ndarray
) -> tuple[float, float]:
    """Fill in `occupations`, and return the band energy and the entropy."""
    band_energy = entropy = 0.0
    for i in range(len(levels)):
        x = (levels[i] - fermi_level) / SMEARING_WIDTH
        distance = min(abs(x), _MAX_EXPONENT)
        decay = exp(-distance)
        tail = decay / (1 + decay)
        occupations[i] = occupation = tail if x > 0 else 1 - tail
        band_energy += capacities[i] * occupation * levels[i]
        entropy += capacities[i] * (log(1 + decay) + distance * tail)
    return band_energy, entropy

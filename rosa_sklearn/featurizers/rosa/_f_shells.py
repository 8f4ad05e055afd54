"""The spin moments of localized f shells, by Hund's rule."""

import numpy as np
from ase.data import atomic_numbers

from rosa_sklearn.electronic import OneShotStep

_XENON, _RADON = atomic_numbers["Xe"], atomic_numbers["Rn"]
_LANTHANIDES = frozenset(range(atomic_numbers["Ce"], atomic_numbers["Lu"] + 1))
_F_ELEMENTS = _LANTHANIDES.union(range(atomic_numbers["Th"], atomic_numbers["Lr"] + 1))
_VALENCES = {
    atomic_numbers[symbol]: valence
    for valence, symbols in {2: "Ca Sr Ba", 4: "Ti Zr Hf", 5: "V Nb Ta", 6: "Cr Mo W"}.items()
    for symbol in symbols.split()
} | {number: number - _XENON for number in _LANTHANIDES}  # the bands include their f electrons
_DEFAULT_VALENCE = 3
_CAPACITY = 14
# The f weight from which a level is a localized f state, and not a bond with some f character.
_LOCALIZED_WEIGHT_RANGE = (0.35, 0.6)


def has_f_shell(numbers: np.ndarray) -> np.ndarray:
    return np.array([number in _F_ELEMENTS for number in numbers.tolist()])


def compute_f_moments(
    numbers: np.ndarray, substitutes: np.ndarray, step: OneShotStep
) -> np.ndarray:
    """Return each atom's f moment in μB. `numbers` are the real elements of `step.box`.

    A shell holds the electrons that the atom's substitute does not give to the bands.
    """
    if _F_ELEMENTS.isdisjoint(numbers.tolist()):
        return np.zeros(len(numbers))
    valences = [_VALENCES.get(number, _DEFAULT_VALENCE) for number in substitutes.tolist()]
    counts = numbers - np.where(numbers > _RADON, _RADON, _XENON) - valences
    if not _LANTHANIDES.isdisjoint(step.box.numbers.tolist()):
        counts = counts + _count_localized_electrons(step)
    moments = np.maximum(np.minimum(counts, _CAPACITY - counts), 0.0) * has_f_shell(numbers)
    if step.box.spin_down is not None:
        moments[step.box.spin_down] *= -1
    return moments


def _count_localized_electrons(step: OneShotStep) -> np.ndarray:
    """Return each atom's electrons in the levels that are mostly f."""
    populations = step.populations
    assert populations is not None
    is_f = populations.angular_momenta == 3
    weights = populations.mulliken_weights[..., is_f].reshape(step.eigenvalues.size, -1)
    totals = weights.sum(axis=1)
    electrons = (2 * step.weights[:, None] * step.occupations).ravel()
    electrons *= np.interp(totals, _LOCALIZED_WEIGHT_RANGE, [0, 1])
    orbital_counts = electrons / np.maximum(totals, _LOCALIZED_WEIGHT_RANGE[0]) @ weights
    return np.bincount(populations.atoms[is_f], orbital_counts, len(step.box.numbers))

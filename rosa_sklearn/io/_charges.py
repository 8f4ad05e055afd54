"""A total charge, from per-atom values or from the electron count of a calculation."""

import numpy as np
from ase import Atoms

_ROUNDING_TOLERANCE = 0.1  # rounded partial charges do not add up to an integer
_GROUP_1 = 1, 3, 11, 19, 37, 55, 87
_MIN_BOX_LENGTH = 7.0  # Å; a lone atom in a larger cell is isolated


def compute_cell_charge(counts: list[int], valences: list[float], electron_count: float) -> float:
    """Return the ions' charge minus the electrons, given each species' atom count and valence."""
    species = list(zip(counts, valences, strict=True))
    charge = sum(count * valence for count, valence in species) - electron_count
    # Outputs have two decimals, which rounds a pseudo-hydrogen's valence such as 1/3.
    tolerance = 0.0051 * (1 + sum(count for count, valence in species if 4 * valence % 1))
    return float(round(charge)) if abs(charge - round(charge)) < tolerance else round(charge, 4)


def sum_partial_charges(atoms: Atoms, charges: np.ndarray) -> float:
    """Return the total charge, rounded if nearly an integer; or 0 if the values count electrons."""
    total = float(charges.sum())
    if _are_electron_counts(atoms, charges, total):
        return 0.0
    nearest = float(np.rint(total)) + 0.0  # never -0.0, which would change a cache key
    return nearest if abs(total - nearest) < _ROUNDING_TOLERANCE else total


def _are_electron_counts(atoms: Atoms, charges: np.ndarray, total: float) -> bool:
    """Bader's values are not negative, and add up to at least the valence electrons."""
    if not total or charges.min() < 0:
        return False
    if len(atoms) == 1 and not (atoms.cell.lengths()[atoms.pbc] < _MIN_BOX_LENGTH).any():
        return False  # an ion such as Mg²⁺
    min_valence_electrons = np.where(np.isin(atoms.numbers, _GROUP_1), 1, 2).sum()
    return bool(total > min_valence_electrons - _ROUNDING_TOLERANCE)

"""Statistics over atoms of per-atom quantities, and their column definitions."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rosa_sklearn._compile import strict_kernel
from rosa_sklearn.featurizers._base import Column
from rosa_sklearn.featurizers._elements import get_element_property

_MEANINGS = {
    "mean": "mean",
    "std": "standard deviation",
    "min": "minimum",
    "max": "maximum",
    "anion": "mean over the most electronegative atoms",
    "cation": "mean over the least electronegative atoms",
    "open_d": "mean over transition metals, or all atoms without any",
}
ALL_STATISTICS = " ".join(_MEANINGS)


class Quantity(NamedTuple):
    """A per-atom quantity, and the names of its statistics that become columns."""

    group: str
    unit: str
    meaning: str
    statistics: str


class Summary:
    """Reduces per-atom values to one row of statistics, weighted by occupancy."""

    def __init__(self, quantities: Mapping[str, Quantity]) -> None:
        self.columns: list[Column] = []
        flat_indices = []
        for index, (name, (group, unit, meaning, statistics)) in enumerate(quantities.items()):
            for statistic in statistics.split():
                description = f"{meaning}: {_MEANINGS[statistic]}"
                self.columns.append(Column(group, f"{name}_{statistic}", unit, description))
                flat_indices.append(list(_MEANINGS).index(statistic) * len(quantities) + index)
        self._flat_indices = np.array(flat_indices)

    def compute_row(self, numbers: NDArray, amounts: NDArray, values: NDArray) -> NDArray:
        """Summarize `values`, which has a row for each atom and a column for each quantity."""
        statistics = np.empty((len(_MEANINGS), values.shape[1]))
        _fill_statistics(numbers, amounts, values, _get_element_weights(), statistics)
        return statistics.take(self._flat_indices)


@cache
def _get_element_weights() -> NDArray[np.float64]:
    """Return each element's weight in the anion, cation and open_d means, as three rows."""
    chi = get_element_property("electronegativity")
    has_open_d = (get_element_property("d_holes") > 0) & (get_element_property("group") > 3)
    # With exponential weights, elements of nearly equal electronegativity contribute equally.
    return np.array([np.exp(6 * chi), np.exp(-4 * chi), has_open_d])


@strict_kernel
def _fill_statistics(
    numbers: np.ndarray,
    amounts: np.ndarray,
    values: np.ndarray,
    element_weights: np.ndarray,
    statistics: np.ndarray,
) -> None:
    """Fill in a row of `statistics` for each key of `_MEANINGS`, in order."""
    atom_count, quantity_count = values.shape
    for q in range(quantity_count):
        low = high = values[0, q]
        for i in range(atom_count):
            low, high = min(low, values[i, q]), max(high, values[i, q])
        # Relative to the minimum, equal values have a deviation of exactly 0. A scaler would
        # amplify any rounding error.
        total = anion_total = cation_total = open_d_total = 0.0
        mean = anion = cation = open_d = variance = 0.0
        for i in range(atom_count):
            amount, excess, z = amounts[i], values[i, q] - low, numbers[i]
            total += amount
            anion_total += amount * element_weights[0, z]
            cation_total += amount * element_weights[1, z]
            open_d_total += amount * element_weights[2, z]
            mean += amount * excess
            anion += amount * element_weights[0, z] * excess
            cation += amount * element_weights[1, z] * excess
            open_d += amount * element_weights[2, z] * excess
        mean /= total
        for i in range(atom_count):
            residual = values[i, q] - low - mean
            variance += amounts[i] * residual * residual
        statistics[0, q] = low + mean
        statistics[1, q] = np.sqrt(variance / total)
        statistics[2, q] = low
        statistics[3, q] = high
        statistics[4, q] = low + anion / anion_total
        statistics[5, q] = low + cation / cation_total
        statistics[6, q] = low + (open_d / open_d_total if open_d_total else mean)

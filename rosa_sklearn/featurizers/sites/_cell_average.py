"""Per-atom values of a disordered structure, from those of its ordered cells."""

from collections.abc import Sequence

import numpy as np


def average_over_cells(
    atom_indices: np.ndarray, cell_values: Sequence[tuple[int, float, np.ndarray]]
) -> np.ndarray:
    """Return each atom's weighted mean over the cells that contain it, or 0 if none does.

    `atom_indices` is the result of `OrderedCells.map_atoms`. Each entry of `cell_values` holds a
    cell's index, a weight, and an array with a row for each atom of that cell.
    """
    sums, total_weights = 0.0, 0.0
    for cell_index, weight, values in cell_values:
        indices = atom_indices[cell_index]
        weights = weight * (indices >= 0)[:, None]
        sums, total_weights = sums + weights * values[indices], total_weights + weights
    return sums / np.where(total_weights, total_weights, 1)

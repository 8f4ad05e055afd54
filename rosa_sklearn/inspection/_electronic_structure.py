"""One structure's charges, moments and density of states, from the one-shot step."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rosa_sklearn._processes import limit_to_one_thread
from rosa_sklearn.electronic import LATEST_DEFINITION
from rosa_sklearn.featurizers import Calculation, average_over_cells
from rosa_sklearn.inspection._band_sampling import (
    LevelHistogram,
    build_level_histogram,
    compute_dense_bands,
)
from rosa_sklearn.io import extract_geometry
from rosa_sklearn.structures import map_to_validated_atoms, validate_geometry


@dataclass(frozen=True, eq=False)
class ElectronicStructure:
    """The result of `electronic_structure`.

    Attributes
    ----------
    charges, moments : ndarray of shape (n_atoms,)
        Mulliken's, in e and μB, in the order of the input. A shared site has an entry for each of
        its elements, and a trace that no ordered cell holds gets 0.
    levels : ndarray of shape (2, n_levels)
        Each spin's at the step's k-points, in eV from the Fermi level.
    weights : ndarray of shape (n_levels,)
        The electrons per atom that each level can hold.
    """

    charges: np.ndarray
    moments: np.ndarray
    levels: np.ndarray
    weights: np.ndarray
    _histograms: list[LevelHistogram] = field(repr=False)  # of each spin's interpolated bands

    def density_of_states(self, energies: ArrayLike, width: float = 0.2) -> np.ndarray:
        """Return each spin's states per atom and eV, at these energies from the Fermi level.

        The bands are interpolated between the k-points, and broadened by a Gaussian whose standard
        deviation is `width` eV.
        """
        return np.array(
            [histogram.compute_density(energies, width) for histogram in self._histograms]
        )


def _compute_spin_bands(solution: Any) -> np.ndarray:
    """Return the levels from the Fermi level, as [spin, k₁, k₂, k₃, band]."""
    step, spin = solution.step, solution.spin
    if spin:
        return np.sort(spin.eigenvalues)[:, spin.mesh.indices] - spin.fermi_level
    return np.array([compute_dense_bands(step) - step.fermi_level] * 2)


def electronic_structure(structure: Any) -> ElectronicStructure:
    """Return the charges, moments and levels that the default ROSA descriptors are read from.

    Where there is a magnetic element, they are those after the steps with spin.

    Parameters
    ----------
    structure : Structure, Molecule, Atoms, dict or path

    Examples
    --------
    >>> from ase.build import bulk
    >>> electronic_structure(bulk("NiO", "rocksalt", a=4.17)).moments.round().tolist()
    [2.0, 0.0]
    """
    input_geometry = extract_geometry(structure)
    geometry = validate_geometry(input_geometry)
    calculation = Calculation.from_definition(LATEST_DEFINITION)
    ordered = calculation.build_ordered_cells(geometry)
    levels, weights, cell_values, weighted_bands = [], [], [], []
    with limit_to_one_thread():
        for cell_index, weight, solution in calculation.iter_solutions(ordered):
            step, spin = solution.step, solution.spin
            weight_per_atom = weight / len(solution.cell.numbers)
            eigenvalues = spin.eigenvalues if spin else np.array([step.eigenvalues] * 2)
            levels.append(eigenvalues.reshape(2, -1) - (spin or step).fermi_level)
            weights.append(
                np.repeat(weight_per_atom * (spin or step).weights, eigenvalues.shape[2])
            )
            weighted_bands.append((weight_per_atom, _compute_spin_bands(solution)))
            atom_values = np.column_stack([solution.relaxed_charges, solution.moments])
            cell_values.append((cell_index, weight, atom_values))
    values = average_over_cells(ordered.map_atoms(geometry), cell_values)
    charges, moments = values[map_to_validated_atoms(input_geometry, len(geometry.numbers))].T
    histograms = [
        build_level_histogram((weight, bands[spin_index]) for weight, bands in weighted_bands)
        for spin_index in (0, 1)
    ]
    return ElectronicStructure(
        charges, moments, np.hstack(levels), np.concatenate(weights), histograms
    )

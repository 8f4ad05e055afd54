"""Sums over the levels by atom and by s, p and d, from Mulliken's analysis.

Every sum runs over whole shells with weights that depend on energy alone, so neither the axes nor
the mixing of degenerate levels matters. f states count as d.
"""

from typing import NamedTuple

import numpy as np
from ase.units import Bohr, Hartree

from rosa_sklearn._compile import in_place_kernel
from rosa_sklearn.electronic import GaussianField, OneShotStep, cast_to_single_precision
from rosa_sklearn.featurizers.rosa._levels import evaluate_scalar_gaussian, fill_edge_weights
from rosa_sklearn.structures import Geometry

EDGE_DEPTHS = (0.3, 1.5)  # eV
FERMI_WIDTHS = (0.15, 0.6)  # eV
RESPONSE_SCALES = (1.0, 4.0)  # eV
# The rows of the level weights, after those of the electrons and of the band energy.
_EDGE_ROW, _DENSITY_ROW, _EXCITATION_ROW, _ROW_COUNT = 2, 6, 8, 12
_BAND_RANGE = 8.0  # eV; suppresses the semicore and the highest levels
_BIN_WIDTH = 0.25  # eV
_ENERGY_BINS = np.arange(-2 * _BAND_RANGE, 2 * _BAND_RANGE, _BIN_WIDTH)
_CHARGE_TOLERANCE = 3e-5  # e


class ProjectedStates:
    """The sums of a step with populations. Each has the last axes [atom, s, p or d].

    With `clip_negative`, a sum with positive weights is clipped at 0, since only negative Mulliken
    weights can make it negative.
    """

    def __init__(self, step: OneShotStep, clip_negative: bool) -> None:
        populations = step.populations
        assert populations is not None
        self._clip_negative = clip_negative
        self._capacities = (2 * step.weights).repeat(step.eigenvalues.shape[1])
        self._mulliken_weights = populations.mulliken_weights.reshape(len(self._capacities), -1)
        self._shell_indices = 3 * populations.atoms + np.minimum(populations.angular_momenta, 2)
        self._shell_count = 3 * (populations.atoms[-1] + 1)
        self.levels = step.eigenvalues.ravel() - step.fermi_level
        occupied = step.occupations.ravel()
        self.occupations = np.array([occupied, 1 - occupied])  # of electrons, then of holes

        weights = np.empty((_ROW_COUNT, len(self.levels)))
        _fill_level_weights(self.levels, self.occupations, weights)
        orbital_sums = self._project_on_orbitals(weights)
        on_site = orbital_sums[0] * (populations.site_energies - step.fermi_level)
        sums = self.sum_by_shell(np.vstack([orbital_sums, populations.free_occupations, on_site]))
        self.electrons, self.band_energies = sums[:_EDGE_ROW]
        self.free_electrons, self.on_site_energies = sums[_ROW_COUNT:]
        if clip_negative:
            sums = np.maximum(sums, 0)
        self.edges = sums[_EDGE_ROW:_DENSITY_ROW]  # for each depth: valence, conduction
        self.densities = sums[_DENSITY_ROW:_EXCITATION_ROW]
        self.excitations = sums[_EXCITATION_ROW:_ROW_COUNT]  # for each scale: electrons, holes

    def compute_band_moments(self) -> np.ndarray:
        """Return Σ levelⁿ per atom, as [occupied or empty, n = 0 to 2, s, p or d]."""
        levels, one_hot = self.levels, np.eye(3, dtype=np.float32)[self._shell_indices % 3]
        envelope = np.exp(-np.square(np.square(levels / _BAND_RANGE)))
        envelope *= self._capacities / len(self.free_electrons)
        weights = (self.occupations * envelope)[:, None] * (one_hot.T @ self._mulliken_weights.T)
        if self._clip_negative:
            # Bin first: a single level's weight depends on how degenerate levels were mixed.
            bins = np.zeros((6, len(_ENERGY_BINS) + 1))
            _add_to_bins(levels, weights.reshape(6, -1), bins)
            levels, weights = _ENERGY_BINS, np.maximum(bins[:, :-1], 0).reshape(2, 3, -1)
        return np.array([np.ones(len(levels)), levels, levels**2]) @ weights.mT

    def project_levels(self, weights: np.ndarray) -> np.ndarray:
        """Return the states that each row of level `weights` selects, as [row, atom, s, p or d]."""
        return self.sum_by_shell(self._project_on_orbitals(weights))

    def sum_by_shell(self, orbital_values: np.ndarray) -> np.ndarray:
        """Sum [..., orbital] to [..., atom, s, p or d]."""
        total_count = orbital_values.size // len(self._shell_indices) * self._shell_count
        indices = np.arange(0, total_count, self._shell_count)[:, None] + self._shell_indices
        sums = np.bincount(indices.ravel(), orbital_values.ravel(), total_count)
        return sums.reshape(*orbital_values.shape[:-1], -1, 3)

    def _project_on_orbitals(self, weights: np.ndarray) -> np.ndarray:
        return cast_to_single_precision(weights * self._capacities) @ self._mulliken_weights


@in_place_kernel
def _fill_level_weights(levels: np.ndarray, occupations: np.ndarray, out: np.ndarray) -> None:
    for n in range(len(levels)):
        out[0, n], out[1, n] = occupations[0, n], occupations[0, n] * levels[n]
    for i in range(2):
        fill_edge_weights(levels, EDGE_DEPTHS[i], out[_EDGE_ROW + 2 * i :])
        for n in range(len(levels)):
            out[_DENSITY_ROW + i, n] = evaluate_scalar_gaussian(levels[n], FERMI_WIDTHS[i])
            decay = np.exp(-abs(levels[n]) / RESPONSE_SCALES[i])
            for side in range(2):
                out[_EXCITATION_ROW + 2 * i + side, n] = decay * occupations[side, n]


@in_place_kernel
def _add_to_bins(levels: np.ndarray, weights: np.ndarray, bins: np.ndarray) -> None:
    """Split each level's column of `weights` linearly between the two nearest `_ENERGY_BINS`."""
    for n in range(len(levels)):
        position = (levels[n] - _ENERGY_BINS[0]) / _BIN_WIDTH
        position = min(max(position, 0.0), len(_ENERGY_BINS) - 1.0)
        lower = int(position)
        for row in range(len(weights)):
            upper_part = (position - lower) * weights[row, n]
            bins[row, lower] += weights[row, n] - upper_part
            bins[row, lower + 1] += upper_part


class Electrostatics(NamedTuple):
    charges: np.ndarray  # Mulliken's, e
    shifts: np.ndarray  # of each atom's levels by the charges, eV
    energy: float  # eV


def compute_electrostatics(states: ProjectedStates, box: Geometry) -> Electrostatics:
    charges = (states.free_electrons - states.electrons).sum(axis=1)
    charges[abs(charges) < _CHARGE_TOLERANCE] = 0  # or a model of elements would learn from noise
    field = GaussianField(box.cell / Bohr, box.pbc, box.positions / Bohr, -charges)
    shifts = Hartree * (field.at_atoms - field.at_atoms.mean())
    return Electrostatics(charges, shifts, Hartree * field.energy)

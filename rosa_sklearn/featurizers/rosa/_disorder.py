"""A structure with partial occupancy as a weighted mean of a few ordered cells.

Each atom is assigned intervals of [0, 1] whose total length is its occupancy, disjoint from those
of its alternatives. Any point of [0, 1] then selects an ordered cell, and the mean of the cells has
the true composition. The cells share one Fermi level: a donor in one fills the holes of another.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit

from rosa_sklearn.electronic import (
    SMEARING_WIDTH,
    OneShotStep,
    compute_mean_potential,
    find_fermi_level,
)
from rosa_sklearn.featurizers._elements import (
    SPLIT_SITE_RATIO,
    get_element_property,
    get_single_bond_lengths,
)
from rosa_sklearn.structures import (
    MIN_DISTANCE,
    Geometry,
    apply_canonical_setting,
    build_standard_cell,
    find_neighbour_pairs,
    map_to_primitive_cell,
)

MAX_CELLS = 6
_MAX_SPLIT_OCCUPANCY = 1.5  # two occupancies with a larger sum are a short bond, not a split site
_TAPER_WIDTH = 0.1  # a cell's weight tapers to 0 as its priority nears that of the first omitted
_MIN_ANION_ELECTRONEGATIVITY = 2.5
_INTERVAL_DIGITS = 9  # shorter intervals are rounding errors

type _Interval = tuple[float, float]


class OrderedCells(NamedTuple):
    cells: list[Geometry]  # each in its canonical setting
    weights: np.ndarray
    multiplicities: np.ndarray  # copies of each cell in the disordered cell
    missing_electrons: float  # what the omitted cells would have donated to these
    tolerance: float  # Å, of the search for the primitive cells
    atom_masks: np.ndarray | None = None  # each cell's atoms in the disordered standard cell

    def map_atoms(self, geometry: Geometry) -> np.ndarray:
        """Return the index in each cell of each atom of `geometry`, or −1 where it is absent.

        The cells must have been built from `geometry`, without its spins.
        """
        primitive_indices = map_to_primitive_cell(geometry, self.tolerance)[1]
        if self.atom_masks is None:
            return primitive_indices[None]
        indices = np.full(self.atom_masks.shape, -1)
        parent = build_canonical_cell(geometry, False, self.tolerance)
        subcells = _select_atoms(parent, self.atom_masks)
        for row, mask, subcell in zip(indices, self.atom_masks, subcells, strict=True):
            row[mask] = map_to_primitive_cell(subcell, self.tolerance)[1]
        return indices[:, primitive_indices]


def build_canonical_cell(geometry: Geometry, magnetic: bool, tolerance: float) -> Geometry:
    """Return the cell that the step runs in. If `magnetic`, it preserves the spin order."""
    return apply_canonical_setting(build_standard_cell(geometry, magnetic, tolerance))


def build_ordered_cells(geometry: Geometry, magnetic: bool, tolerance: float) -> OrderedCells:
    """Return the cells that represent a structure: one, if the structure is ordered."""
    parent = build_canonical_cell(geometry, magnetic, tolerance)
    if (parent.occupancies == 1).all():
        return OrderedCells([parent], np.ones(1), np.ones(1), 0.0, tolerance)
    masks, lengths, priorities = _enumerate_orderings(parent)
    weights = lengths.copy()
    if len(priorities) > MAX_CELLS:
        first_omitted = np.sort(priorities)[-MAX_CELLS - 1]
        weights *= np.clip((priorities / first_omitted - 1) / _TAPER_WIDTH, 0, 1)
    if not weights.any():
        weights = (priorities == priorities.max()).astype(float)
    weights /= weights.sum()
    oxidation_states = np.where(
        get_element_property("electronegativity") >= _MIN_ANION_ELECTRONEGATIVITY,
        get_element_property("anion_state"),
        get_element_property("usual_cation_state"),
    )
    missing = (lengths / lengths.sum() - weights) @ masks @ oxidation_states[parent.numbers]

    masks, weights = masks[weights > 0], weights[weights > 0]
    subcells = _select_atoms(parent, masks)
    cells = [build_canonical_cell(subcell, magnetic, tolerance) for subcell in subcells]
    multiplicities = masks.sum(axis=1) / [len(cell.numbers) for cell in cells]
    return OrderedCells(cells, weights, multiplicities, missing, tolerance, masks)


def _select_atoms(parent: Geometry, masks: np.ndarray) -> list[Geometry]:
    fully_occupied = replace(parent, occupancies=np.ones(len(parent.numbers)))
    return [fully_occupied.with_only(mask) for mask in masks]


def _enumerate_orderings(cell: Geometry) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each distinct ordered cell's atom mask, total interval length and priority."""
    alternatives = _find_alternatives(cell)
    intervals: dict[int, list[_Interval]] = {}
    for atom in np.lexsort((_compute_position_keys(cell), cell.numbers)).tolist():
        used = sorted(i for other in alternatives[atom] for i in intervals.get(other, []))
        intervals[atom] = list(_allocate_intervals(used, cell.occupancies[atom]))

    edges = np.unique([0, 1, *(edge for row in intervals.values() for i in row for edge in i)])
    masks = np.zeros((len(edges) - 1, len(intervals)), bool)
    for atom, atom_intervals in intervals.items():
        for start, end in atom_intervals:
            masks[np.searchsorted(edges, start) : np.searchsorted(edges, end), atom] = True
    masks, labels = np.unique(masks, axis=0, return_inverse=True)
    # Long intervals have priority. The exponential breaks ties, as in an equimolar alloy.
    lengths, priorities = (np.bincount(labels, np.diff(x)) for x in (edges, -np.exp(-edges)))
    has_atoms = masks.any(axis=1)
    return masks[has_atoms], lengths[has_atoms], priorities[has_atoms]


def _find_alternatives(cell: Geometry) -> dict[int, list[int]]:
    """Return, for each atom, the atoms that are too close to coexist with it."""
    min_distances = np.maximum(SPLIT_SITE_RATIO * get_single_bond_lengths(), MIN_DISTANCE)
    elements = np.unique(cell.numbers)
    cutoff = min_distances[np.ix_(elements, elements)].max()
    first, second, _, _, distances = find_neighbour_pairs(cell, cutoff)
    is_split = distances < min_distances[cell.numbers[first], cell.numbers[second]]
    is_split &= cell.occupancies[first] + cell.occupancies[second] < _MAX_SPLIT_OCCUPANCY
    alternatives = defaultdict(list)
    for i, j in zip(first[is_split].tolist(), second[is_split].tolist(), strict=True):
        alternatives[i].append(j)
        alternatives[j].append(i)
    return alternatives


def _compute_position_keys(cell: Geometry) -> np.ndarray:
    """Return an arbitrary sort key for each position, independent of the input's setting."""
    if not cell.pbc.any():
        return np.exp(-cdist(cell.positions, cell.positions)) @ np.sqrt(cell.numbers)
    fractions = cell.positions @ np.linalg.inv(cell.cell)
    periodic_terms = np.sin(2 * np.pi * fractions + [1, 2, 3])
    return np.where(cell.pbc, periodic_terms, fractions) @ np.sqrt([2, 3, 5])


def _allocate_intervals(used: list[_Interval], length: float) -> Iterator[_Interval]:
    """Yield the lowest intervals of [0, 1] outside `used`, up to a total of `length`."""
    start, length = 0.0, max(length, 10.0**-_INTERVAL_DIGITS)
    for used_start, used_end in [*used, (1.0, 1.0)]:
        if (end := min(round(start + length, _INTERVAL_DIGITS), used_start)) > start:
            yield start, end
            length -= end - start
        start = max(start, used_end)


def distribute_electrons(
    cells: Sequence[Geometry],
    steps: Sequence[OneShotStep],
    amounts: np.ndarray,
    extra_electrons: float,
) -> list[float]:
    """Return each cell's electron count when `amounts` of the cells share one Fermi level."""
    # A cell's average potential depends on its composition; the free atoms' vacuum level does not.
    levels = [
        step.eigenvalues.ravel() + compute_mean_potential(cell)
        for cell, step in zip(cells, steps, strict=True)
    ]
    capacities = [np.repeat(2 * step.weights, step.eigenvalues.shape[1]) for step in steps]
    fermi_level = find_fermi_level(
        np.concatenate(levels),
        np.concatenate([amount * row for amount, row in zip(amounts, capacities, strict=True)]),
        amounts @ [step.electrons for step in steps] + extra_electrons,
    )
    return [
        cell_capacities @ expit((fermi_level - cell_levels) / SMEARING_WIDTH)
        for cell_capacities, cell_levels in zip(capacities, levels, strict=True)
    ]

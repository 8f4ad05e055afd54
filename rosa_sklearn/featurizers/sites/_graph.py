"""An ordered cell's neighbour graph, with the DFT step's values on its atoms and bonds."""

from typing import NamedTuple

import numpy as np

from rosa_sklearn.electronic import BondValues, compute_bond_values, compute_lowdin_energies
from rosa_sklearn.featurizers._elements import get_single_bond_lengths
from rosa_sklearn.featurizers.rosa._calculation import Solution
from rosa_sklearn.featurizers.sites._atom_values import (
    FINGERPRINT_INDICES,
    compute_atom_values,
    compute_classical_values,
)
from rosa_sklearn.graphs import NeighbourGraph, build_neighbour_graph, find_equivalent_atoms
from rosa_sklearn.structures import Geometry


class SiteGraph(NamedTuple):
    """The input of both the site descriptors and the graph records."""

    neighbours: NeighbourGraph
    atom_values: np.ndarray  # a row of `ATOM_COLUMNS` for each atom
    stretches: np.ndarray  # Å; each edge's length less that of a single bond between its elements
    bonds: BondValues  # of each edge


def build_site_graph(
    solution: Solution, lowdin_energies: bool = False, site_values: np.ndarray | None = None
) -> SiteGraph:
    """Compute the values of the atoms and bonds of a solution that kept its states.

    `lowdin_energies` have a meaningful sign, and cost one more diagonalisation at each k-point.
    `site_values` is passed to `compute_atom_values`.
    """
    cell, graph = solution.cell, build_neighbour_graph(solution.cell)
    single_lengths = get_single_bond_lengths()[
        cell.numbers[graph.first], cell.numbers[graph.second]
    ]
    bonds = compute_bond_values(solution.step, graph.first, graph.second, graph.vectors)
    if lowdin_energies:
        energies = compute_lowdin_energies(solution.step, graph.first, graph.second, graph.vectors)
        bonds = bonds._replace(energies=energies)
    return SiteGraph(
        graph, compute_atom_values(solution, site_values), graph.lengths - single_lengths, bonds
    )


def label_equivalent_atoms(cell: Geometry) -> np.ndarray:
    """Return the labels of `find_equivalent_atoms` for an ordered cell, without a DFT step."""
    local_features = compute_classical_values(cell)[:, FINGERPRINT_INDICES]
    return find_equivalent_atoms(build_neighbour_graph(cell), local_features)

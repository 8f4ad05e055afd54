"""The near neighbours of an ordered cell, with weights that are smooth in the positions."""

from typing import NamedTuple

import numpy as np

from rosa_sklearn._compile import in_place_kernel
from rosa_sklearn.structures import Geometry, find_neighbour_pairs

_CUTOFF = 5.5  # Å; half the side of the supercell that the default k-mesh represents
_CUTOFF_WIDTH = 1.0  # Å over which an edge's weight falls from 1 to 0
_TYPICAL_NEIGHBOUR_COUNT = 16  # of an atom in a solid
_AVERAGING_EPSILON = 1e-3


class NeighbourGraph(NamedTuple):
    """Undirected edges, each listed once. An edge may join an atom to its own periodic image."""

    node_count: int
    first: np.ndarray
    second: np.ndarray
    vectors: np.ndarray  # Å, from the first atom to the second
    lengths: np.ndarray  # Å
    weights: np.ndarray  # 1, falling smoothly to 0 as the edge leaves the list

    def sum_at_nodes(self, edge_values: np.ndarray | float) -> np.ndarray:
        """Return the weighted sum of `edge_values` over the edges of each node."""
        terms, count = self.weights * edge_values, self.node_count
        sums = np.bincount(self.first, terms, count) + np.bincount(self.second, terms, count)
        return sums.astype(float, copy=False)  # `bincount` returns integers for empty input

    def build_adjacency_matrix(self, edge_values: np.ndarray | float) -> np.ndarray:
        """Return the weighted sum of `edge_values` over the edges of each pair of nodes."""
        count = self.node_count
        flat = np.bincount(self.first * count + self.second, self.weights * edge_values, count**2)
        directed = flat.reshape(count, count)
        return directed + directed.T

    def build_averaging_matrix(
        self, edge_values: np.ndarray | float = 1.0, epsilon: float = _AVERAGING_EPSILON
    ) -> np.ndarray:
        """Return the row-normalised adjacency matrix, which averages over each node's neighbours.

        `epsilon` is added to the row sums, so that an isolated node's mean goes smoothly to 0.
        """
        adjacency = self.build_adjacency_matrix(edge_values)
        return adjacency / (adjacency.sum(axis=1, keepdims=True) + epsilon)


def build_neighbour_graph(cell: Geometry) -> NeighbourGraph:
    """List the near neighbours. The cutoff of an edge shrinks with the density around its atoms."""
    first, second, _, vectors, lengths = find_neighbour_pairs(cell, _CUTOFF)
    weights = np.empty(len(lengths))
    _compute_edge_weights(first, second, lengths, np.zeros(len(cell.numbers)), weights)
    (kept,) = weights.nonzero()
    edges = (array.take(kept, axis=0) for array in (first, second, vectors, lengths, weights))
    return NeighbourGraph(len(cell.numbers), *edges)


@in_place_kernel
def _compute_edge_weights(
    first: np.ndarray,
    second: np.ndarray,
    lengths: np.ndarray,
    radii: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Fill in `weights`. `radii` starts at 0, and first accumulates the neighbour counts."""
    for edge in range(len(lengths)):
        weight = _apply_cosine_cutoff(_CUTOFF - lengths[edge])
        radii[first[edge]] += weight
        radii[second[edge]] += weight
    for atom in range(len(radii)):
        # The radius of the sphere that holds the typical count, smoothly limited to the cutoff.
        density = radii[atom] / _TYPICAL_NEIGHBOUR_COUNT
        radii[atom] = (_CUTOFF - _CUTOFF_WIDTH / 2) / (1 + density**4) ** (1 / 12)
    for edge in range(len(lengths)):
        cutoff = (radii[first[edge]] + radii[second[edge]] + _CUTOFF_WIDTH) / 2
        weights[edge] = _apply_cosine_cutoff(cutoff - lengths[edge])


@in_place_kernel
def _apply_cosine_cutoff(distance_to_cutoff: float) -> float:
    if 0 < distance_to_cutoff < _CUTOFF_WIDTH:
        return np.sin(np.pi / 2 * distance_to_cutoff / _CUTOFF_WIDTH) ** 2
    return 1.0 if distance_to_cutoff > 0 else 0.0

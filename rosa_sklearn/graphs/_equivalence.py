"""Atoms with the same environment, found by comparing fingerprints.

The DFT step's grid and k-mesh need not have the structure's symmetry, so its values for equivalent
atoms are averaged. A fingerprint needs no symmetry operation, so it also serves molecules.
"""

import numpy as np
from scipy.linalg import solve
from scipy.spatial.distance import cdist

from rosa_sklearn.graphs._neighbour_graph import NeighbourGraph

# Both are in Å, or in the unit of an order parameter.
MERGE_TOLERANCE = 0.004
_KERNEL_WIDTH = 0.01

_MAX_EDGE_LENGTH = 10.0  # Å
_MAX_LABEL_COUNT = 2**15  # more than the atoms of the largest DFT step
_MESSAGE_PASSING_DEPTH = 3  # of the graph network
_WALK_DAMPING = 0.98  # the fraction of a fingerprint that propagates along each edge


def find_equivalent_atoms(graph: NeighbourGraph, local_features: np.ndarray) -> np.ndarray:
    """Return consecutive labels, equal for atoms that the graph network cannot distinguish.

    A merged node holds the mean of its atoms, so when a distortion splits it, the network's output
    changes only in the second order of their difference.
    """
    averaging = graph.build_averaging_matrix(np.exp(-graph.lengths / 2), epsilon=1.0)
    distances = _compare_environments(
        local_features, averaging, _MESSAGE_PASSING_DEPTH, "chebyshev"
    )
    representatives = (distances < MERGE_TOLERANCE).argmax(axis=1)
    return (np.cumsum(np.bincount(representatives) > 0) - 1)[representatives]


def build_equivalence_weights(graph: NeighbourGraph, local_features: np.ndarray) -> np.ndarray:
    """Return the matrix that averages over the atoms with the same environment, at any range.

    Labels would make the averages jump at their tolerance; these weights are smooth.
    """
    squares = _compare_environments(
        local_features, graph.build_averaging_matrix(), None, "sqeuclidean"
    )
    weights = np.exp(-np.minimum(squares / _KERNEL_WIDTH**2, 50))
    return weights / weights.sum(axis=1, keepdims=True)


def compute_edge_keys(
    first_labels: np.ndarray, second_labels: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
    """Return keys that are close only for edges of similar length between equivalent atoms.

    Keys ascend with the smaller label, then the larger label, then the length.
    """
    smaller = np.minimum(first_labels, second_labels)
    larger = np.maximum(first_labels, second_labels)
    return _MAX_EDGE_LENGTH * (smaller * _MAX_LABEL_COUNT + larger) + lengths


def _compare_environments(
    local_features: np.ndarray, averaging: np.ndarray, depth: int | None, metric: str
) -> np.ndarray:
    """Return the pairwise distances of the features, joined to those of the neighbours.

    The features propagate along `depth` edges, or with None along damped walks of any length.
    """
    fingerprints = [local_features]
    if depth is None:
        walks = np.eye(len(averaging)) - _WALK_DAMPING * averaging
        fingerprints.append(solve(walks, local_features))
    else:
        for _ in range(depth):
            fingerprints.append(averaging @ np.sin(fingerprints[-1]))
    table = np.hstack(fingerprints)
    return cdist(table, table, metric)

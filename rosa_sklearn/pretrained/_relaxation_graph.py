"""The neighbour graph that the relaxation network reads. It does not depend on the cell's scale."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array

from rosa_sklearn.structures import Geometry, find_neighbour_pairs

CUTOFF = 1.85  # in units of the atomic spacing (V/N)^⅓, which gives about 26 neighbours
# An orthonormal basis of the traceless symmetric matrices, with a flattened matrix in each row.
QUADRUPOLE_BASIS = np.array(
    [
        [0, 1, 0, 1, 0, 0, 0, 0, 0],
        [0, 0, 0, 0, 0, 1, 0, 1, 0],
        [0, 0, 1, 0, 0, 0, 1, 0, 0],
        [1, 0, 0, 0, -1, 0, 0, 0, 0],
        np.array([-1, 0, 0, 0, -1, 0, 0, 0, 2]) / np.sqrt(3),
    ]
) / np.sqrt(2)
_SAME_SITE_LENGTH = 1e-3  # in units of the cutoff
# Two atoms are alternatives of a split site if they are close and their occupancies sum to about 1.
# Each pair of values gives where that is certain, and where it is ruled out.
_SPLIT_SITE_LENGTHS = 0.3, 0.42  # in units of the cutoff: about 1.3 and 1.8 Å in an oxide
_SPLIT_SITE_OCCUPANCIES = 1.25, 1.5


class RelaxationGraph(NamedTuple):
    """Each pair of neighbours is listed once, and carries a message in each direction."""

    edge_index: np.ndarray  # of shape (2, edges)
    lengths: np.ndarray  # in units of the cutoff
    harmonics: np.ndarray  # the unit vector û from the first atom to the second, then û ûᵀ
    edge_weights: np.ndarray  # of the message that each of the two atoms receives
    node_weights: np.ndarray  # proportional to the occupancies; they sum to 1
    # With partial occupancy, averages the displacements over each shared or split site.
    site_averaging: csr_array | None


def compute_atomic_spacing(cell: np.ndarray, occupancies: np.ndarray) -> float:
    """Return (V/N)^⅓, where N is the mean number of atoms in the cell."""
    return float(abs(np.linalg.det(cell)) / occupancies.sum()) ** (1 / 3)


def build_relaxation_graph(geometry: Geometry, spacing: float) -> RelaxationGraph:
    occupancies, cutoff = geometry.occupancies, CUTOFF * spacing
    pairs = find_neighbour_pairs(geometry, cutoff)
    edge_index = np.array([pairs.first, pairs.second])
    lengths = np.maximum(pairs.distances / cutoff, _SAME_SITE_LENGTH)
    units = pairs.vectors / (cutoff * lengths[:, None])
    products = (units[:, :, None] * units[:, None]).reshape(-1, 9)
    harmonics = np.concatenate([units, products @ QUADRUPOLE_BASIS.T], axis=1, dtype=np.float32)
    edge_weights = np.square(1 - np.square(np.square(lengths))) * occupancies[edge_index[::-1]]
    site_averaging = None
    if occupancies.min() < 1:
        exclusions = np.interp(lengths, _SPLIT_SITE_LENGTHS, (1, 0))
        exclusions *= np.interp(occupancies[edge_index].sum(0), _SPLIT_SITE_OCCUPANCIES, (1, 0))
        edge_weights *= 1 - exclusions  # alternatives are never present together
        is_same_site = lengths == _SAME_SITE_LENGTH
        # Split sites move almost rigidly, and the elements of a shared site move exactly together.
        site_averaging = _build_averaging_matrix(edge_index, is_same_site, occupancies)
        site_averaging @= _build_averaging_matrix(edge_index, exclusions, occupancies)
    node_weights = occupancies / occupancies.sum()
    return RelaxationGraph(
        edge_index, lengths, harmonics, edge_weights, node_weights, site_averaging
    )


def _build_averaging_matrix(
    edge_index: np.ndarray, couplings: np.ndarray, occupancies: np.ndarray
) -> csr_array:
    """Return the matrix that averages over each atom and those coupled to it, by occupancy."""
    atom_count, is_coupled = len(occupancies), couplings > 0
    entries = couplings[is_coupled].astype(float), tuple(edge_index[:, is_coupled])
    upper = csr_array(entries, shape=(atom_count, atom_count))
    weights = (upper + upper.T + eye_array(atom_count)) * occupancies
    return csr_array(weights / weights.sum(axis=1)[:, None])

"""Which neighbours are bonded, and how strongly, as smooth functions of the positions."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rosa_sklearn._compile import in_place_kernel
from rosa_sklearn.featurizers._elements import apply_smoothstep
from rosa_sklearn.structures import Neighbours

CUTOFF = 6.0  # Å; beyond caesium metal's nearest neighbours
_CUTOFF_WIDTH = 1.0  # Å over which the cutoff function falls from 1 to 0
_UNSCREENED_COSINE = 0.42  # atom k does not screen i from j if the angle i-k-j is below 65°
_SAME_SITE_SQUARE = 0.2  # Å², the squared distance within which atoms share a site
_NEAR_NEIGHBOUR_COUNT = 16  # enough to screen nearly all the other neighbours
_BLOCK_SIZE = 32  # a loop over a multiple of this length needs no scalar remainder


class Bonds(NamedTuple):
    """The neighbours not fully screened; those of atom i are at ``offsets[i]:offsets[i + 1]``."""

    offsets: NDArray[np.int64]
    partners: NDArray[np.int64]
    directions: NDArray[np.float64]
    distances: NDArray[np.float64]
    contacts: NDArray[np.float64]  # the partner's occupancy × cutoff function × screening factor


def find_bonds(neighbours: Neighbours, occupancies: NDArray[np.float64]) -> Bonds:
    """Select bonds from the neighbours within `CUTOFF`, which must be listed in both directions.

    An atom k screens j from i once the angle i-k-j reaches 90°, as in a Gabriel graph. That needs
    no radii, and leaves 4 contacts in diamond, 6 in rock salt and 12 in a close packing.
    """
    images, offsets, image_indices, squared_distances = neighbours
    capacity = len(image_indices)
    scratch_size = max((offsets[1:] - offsets[:-1]).tolist()) + _BLOCK_SIZE
    bond_offsets = np.zeros(len(offsets), np.int64)
    bond_arrays: tuple[np.ndarray, ...] = (
        np.empty(capacity, np.int64),
        np.empty((capacity, 3)),
        np.empty(capacity),
        np.empty(capacity),
    )
    _screen_neighbours(
        images.positions,
        images.atom_indices,
        images.central_indices,
        occupancies,
        offsets,
        image_indices,
        squared_distances,
        np.zeros((6, scratch_size)),
        np.empty((2, scratch_size), np.uint64),
        bond_offsets,
        *bond_arrays,
    )
    bond_count = int(bond_offsets[-1])
    return Bonds(bond_offsets, *[array[:bond_count] for array in bond_arrays])


@in_place_kernel
def compute_cutoff_factor(distance: float) -> float:
    """Return a neighbour's weight: 1, falling smoothly to 0 at `CUTOFF`."""
    return apply_smoothstep((CUTOFF - distance) / _CUTOFF_WIDTH)


@in_place_kernel
def _screen_neighbours(
    positions: np.ndarray,
    atom_indices: np.ndarray,
    central_indices: np.ndarray,
    occupancies: np.ndarray,
    offsets: np.ndarray,
    image_indices: np.ndarray,
    squared_distances: np.ndarray,
    scratch: np.ndarray,
    index_scratch: np.ndarray,
    bond_offsets: np.ndarray,
    partners: np.ndarray,
    directions: np.ndarray,
    distances: np.ndarray,
    contacts: np.ndarray,
) -> None:
    """Fill in the last five arrays, which are the fields of `Bonds`."""
    x, y, z = scratch[0], scratch[1], scratch[2]  # of one atom's neighbours, relative to it
    square, occupancy, is_candidate = scratch[3], scratch[4], scratch[5]
    screeners, candidates = index_scratch[0], index_scratch[1]
    bond = 0
    for i in range(len(central_indices)):
        start, count = offsets[i], offsets[i + 1] - offsets[i]
        central = central_indices[i]
        origin = positions[central, 0], positions[central, 1], positions[central, 2]
        # About `_NEAR_NEIGHBOUR_COUNT` neighbours lie within this radius, all with full weight.
        radius = CUTOFF * (_NEAR_NEIGHBOUR_COUNT / (count + 1)) ** (1 / 3)
        radius = min(radius, CUTOFF - _CUTOFF_WIDTH)
        screener_count = candidate_count = np.uint64(0)
        for b in range(count):
            image = np.uint64(image_indices[np.uint64(start + b)])
            x[b] = positions[image, 0] - origin[0]
            y[b] = positions[image, 1] - origin[1]
            z[b] = positions[image, 2] - origin[2]
            square[b], is_candidate[b] = squared_distances[np.uint64(start + b)], 1.0
            occupancy[b] = occupancies[np.uint64(atom_indices[image])]
            screeners[screener_count] = b
            screener_count += np.uint64((square[b] <= radius * radius) & (occupancy[b] == 1))

        # Most neighbours are fully screened by a near one. A vectorized loop rules them out.
        for n in range(screener_count):
            k = screeners[n]
            u, v, w, square_ik = x[k], y[k], z[k], square[k]
            for b in range((count + _BLOCK_SIZE - 1) // _BLOCK_SIZE * _BLOCK_SIZE):
                excess = x[b] * u + y[b] * v + z[b] * w - square_ik
                if (excess >= 0) & (square[b] - square_ik - 2 * excess >= _SAME_SITE_SQUARE):
                    is_candidate[b] = 0.0
        max_square = 0.0
        for b in range(count):
            candidates[candidate_count] = b
            candidate_count += np.uint64(is_candidate[b] > 0)
            max_square = max(max_square, is_candidate[b] * square[b])

        # By the law of sines, no atom beyond d / sin 65° can screen one at d.
        squared_cosine = _UNSCREENED_COSINE * _UNSCREENED_COSINE
        screener_count = np.uint64(0)
        for k in range(count):
            screeners[screener_count] = k
            screener_count += np.uint64(square[k] * (1 - squared_cosine) < max_square)
        for m in range(candidate_count):
            j = candidates[m]
            distance = np.sqrt(square[j])
            contact = occupancy[j] * compute_cutoff_factor(distance)
            for n in range(screener_count):
                k = screeners[n]
                dot = square[k] - (x[j] * x[k] + y[j] * y[k] + z[j] * z[k])  # (i − k) · (j − k)
                square_jk = square[j] - square[k] + 2 * dot
                is_unscreened = dot * abs(dot) >= squared_cosine * square[k] * square_jk
                if (square_jk >= _SAME_SITE_SQUARE) & ~is_unscreened:
                    cosine = dot / np.sqrt(square[k] * square_jk)
                    contact *= _compute_screening_factor(cosine, square[k], occupancy[k])
                    if not contact:
                        break
            partners[bond] = atom_indices[image_indices[start + np.int64(j)]]
            distances[bond], contacts[bond] = distance, contact
            for axis in range(3):
                directions[bond, axis] = scratch[axis, j] / distance
            bond += contact > 0
        bond_offsets[i + 1] = bond


@in_place_kernel
def _compute_screening_factor(cosine: float, squared_distance: float, occupancy: float) -> float:
    """Return the fraction of the contact i-j that atom k leaves, given cos(i-k-j) and |i − k|²."""
    screening = 1 - apply_smoothstep(cosine / _UNSCREENED_COSINE)
    screening *= compute_cutoff_factor(np.sqrt(squared_distance))
    factor = 1 - screening if screening < 1 - 1e-12 else 0.0
    # The exponent makes the entries of a shared site screen as much as one atom.
    return factor if occupancy == 1 else factor**occupancy

"""The sums over pairs of atoms that define the symmetry functions."""

from typing import NamedTuple

import numpy as np

from rosa_sklearn._compile import in_place_kernel
from rosa_sklearn._vector_math import exp
from rosa_sklearn.featurizers._elements import (
    BOUNDARY_OFFSET,
    apply_smoothstep,
    get_single_bond_lengths,
)
from rosa_sklearn.structures import Geometry, Neighbours

_CHUNK_SIZE = 1024  # pairs; their terms stay in the processor's cache


class PairList(NamedTuple):
    """The per-pair inputs of the sums."""

    pair_types: np.ndarray  # the flat index of the two atomic numbers in a square table
    counts: np.ndarray  # the pair's contribution to the number of neighbours per atom
    distances: np.ndarray
    ratios: np.ndarray  # the distance in single-bond lengths


def build_pair_list(geometry: Geometry, neighbours: Neighbours) -> PairList:
    """Convert `neighbours`, which must list each pair only once."""
    images, offsets, image_indices, squared_distances = neighbours
    count = len(image_indices)
    pairs = PairList(
        np.empty(count, np.int64), np.empty(count), np.sqrt(squared_distances), np.empty(count)
    )
    atom_arrays = geometry.numbers, geometry.occupancies, get_single_bond_lengths()
    _fill_pair_list(*atom_arrays, images.atom_indices, offsets, image_indices, *pairs)
    return pairs


def compute_gaussian_sums(
    pairs: PairList,
    x: np.ndarray,
    etas: np.ndarray,
    centres: np.ndarray,
    edges: np.ndarray,
    edge_width: float,
    weight_table: np.ndarray,
) -> np.ndarray:
    """Σ weight × count × exp(−η (x − centre)²), by weighting, shell, η and centre.

    The shells end at `edges`. The sum is a product of two matrices, each with a column for a pair.
    """
    sums = np.zeros((weight_table.shape[1] * len(edges), len(etas) * len(centres)))
    for start in range(0, len(x), _CHUNK_SIZE):
        size = min(_CHUNK_SIZE, len(x) - start)
        weights, gaussians = np.zeros((len(sums), size)), np.empty((sums.shape[1], size))
        _fill_weights(start, *pairs[:3], edges, edge_width, weight_table, weights)
        _fill_gaussians(x[start:], etas, centres, gaussians)
        sums += weights.dot(gaussians.T)
    return sums.ravel()


@in_place_kernel
def _fill_pair_list(
    numbers: np.ndarray,
    occupancies: np.ndarray,
    bond_lengths: np.ndarray,
    atom_indices: np.ndarray,
    offsets: np.ndarray,
    image_indices: np.ndarray,
    pair_types: np.ndarray,
    counts: np.ndarray,
    distances: np.ndarray,
    ratios: np.ndarray,
) -> None:
    atom_count = 0.0
    for i in range(len(numbers)):
        atom_count += occupancies[i]
    for i in range(len(numbers)):
        weight = 2 * occupancies[i] / atom_count  # a listed pair counts for both its atoms
        for pair in range(np.uint64(offsets[i]), np.uint64(offsets[i + 1])):
            j = atom_indices[image_indices[pair]]
            pair_types[pair] = numbers[i] * len(bond_lengths) + numbers[j]
            counts[pair] = weight * occupancies[j]
            # A trace dopant may be 0 Å from a full site. The floor keeps the logarithm finite.
            ratios[pair] = max(distances[pair], 0.1) / bond_lengths[numbers[i], numbers[j]]


@in_place_kernel
def _fill_weights(
    start: int,
    pair_types: np.ndarray,
    counts: np.ndarray,
    distances: np.ndarray,
    edges: np.ndarray,
    edge_width: float,
    weight_table: np.ndarray,
    weights: np.ndarray,
) -> None:
    for p in range(weights.shape[1]):
        pair, inner_fraction = np.uint64(start + p), 0.0
        for shell in range(len(edges)):
            # The fraction of the pair that lies inside this shell's outer edge.
            depth = edges[shell] - distances[pair]
            fraction = (
                apply_smoothstep(depth / edge_width) if edge_width else depth >= -BOUNDARY_OFFSET
            )
            if fraction > inner_fraction:
                count = counts[pair] * (fraction - inner_fraction)
                row = np.uint64(pair_types[pair])
                for w in range(weight_table.shape[1]):
                    weights[np.uint64(w * len(edges) + shell), p] = count * weight_table[row, w]
            inner_fraction = fraction


@in_place_kernel
def _fill_gaussians(
    x: np.ndarray, etas: np.ndarray, centres: np.ndarray, gaussians: np.ndarray
) -> None:
    for g in range(len(gaussians)):
        eta, centre = etas[g // len(centres)], centres[g % len(centres)]
        for p in range(gaussians.shape[1]):
            gaussians[g, p] = exp(-eta * (x[p] - centre) * (x[p] - centre))

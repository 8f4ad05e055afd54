"""Neighbour search with a cell list, in time linear in the atom count."""

import math
from typing import NamedTuple

import numpy as np

from rosa_sklearn._compile import in_place_kernel, kernel
from rosa_sklearn.structures._geometry import Geometry
from rosa_sklearn.structures._lattice import (
    Floats,
    Integers,
    compute_cell_reduction_matrix,
    compute_determinant,
)

_TYPICAL_DENSITY = 0.12  # atoms/Å³; sets the initial output capacity, which grows if too small
_MAX_INITIAL_CAPACITY = 1 << 23
_BINS_PER_CUTOFF = 4  # along the third axis, where adjacent bins are scanned as one range


class Images(NamedTuple):
    """The atoms, and all their periodic images that can be within the cutoff of an atom."""

    atom_indices: Integers  # ascending
    shifts: Integers
    positions: Floats  # geometry.positions[atom_indices] + shifts @ geometry.cell
    central_indices: Integers  # for each atom, the index of its image inside the cell


class Neighbours(NamedTuple):
    """The images near each atom's central image; atom i's are at ``offsets[i]:offsets[i + 1]``."""

    images: Images
    offsets: Integers
    image_indices: Integers
    squared_distances: Floats


class Pairs(NamedTuple):
    """Each pair once: ``vectors = positions[second] + shifts @ cell - positions[first]``."""

    first: Integers
    second: Integers
    shifts: Integers
    vectors: Floats
    distances: Floats


def build_neighbour_lists(geometry: Geometry, cutoff: float, both_ways: bool = True) -> Neighbours:
    """List the images at most `cutoff` Å from each atom.

    These include the atom's periodic images, and the other entries of a shared site. Unless
    `both_ways`, a pair is listed only under its first atom.
    """
    atom_count, cutoff = len(geometry.numbers), float(cutoff)
    images, bins, shape = _build_binned_images(geometry, cutoff)
    bin_offsets, order = np.zeros(math.prod(shape) + 2, np.int64), np.empty(len(bins), np.int64)
    _sort_by_bin(bins, bin_offsets, order)
    sorted_positions = images.positions.take(order, axis=0)
    cell_list = images.positions, images.central_indices, bins, shape, bin_offsets, order

    expected_count = atom_count * 4 / 3 * math.pi * cutoff**3 * _TYPICAL_DENSITY
    if not both_ways:
        expected_count /= 2
    capacity = min(int(expected_count), _MAX_INITIAL_CAPACITY) + len(bins)
    offsets = np.zeros(atom_count + 1, np.int64)
    while True:
        indices, squares = np.empty(capacity, np.int64), np.empty(capacity)
        count = _search_bins(
            *cell_list, sorted_positions, cutoff, both_ways, offsets, indices, squares
        )
        if count >= 0:
            return Neighbours(images, offsets, indices[:count], squares[:count])
        capacity *= 2


def find_neighbour_pairs(geometry: Geometry, cutoff: float) -> Pairs:
    """List the pairs of `build_neighbour_lists`, sorted by `first`, with ``first <= second``."""
    images, offsets, indices, squares = build_neighbour_lists(geometry, cutoff, both_ways=False)
    pair_count = len(indices)
    first, shifts = np.empty(pair_count, np.int64), np.empty((pair_count, 3), np.int64)
    vectors = np.empty((pair_count, 3))
    image_arrays = images.shifts, images.positions, images.central_indices
    _fill_pairs(*image_arrays, offsets, indices, first, shifts, vectors)
    return Pairs(first, images.atom_indices.take(indices), shifts, vectors, np.sqrt(squares))


def _build_binned_images(
    geometry: Geometry, cutoff: float
) -> tuple[Images, Integers, tuple[int, int, int]]:
    """Call `_list_images`, in a reduced cell if this one is so skewed as to need many more."""
    cell = geometry.cell
    a, b, c = cell.tolist()
    orthogonal_volume = math.hypot(*a) * math.hypot(*b) * math.hypot(*c)
    is_skewed = abs(compute_determinant(cell)) < 0.5 * orthogonal_volume
    if is_skewed:
        transform = compute_cell_reduction_matrix(cell, geometry.pbc)
        cell = transform.dot(cell)
    atom_indices, shifts, positions, central_indices, bins, shape = _list_images(
        geometry.positions, cell, geometry.pbc, cutoff
    )
    if is_skewed:
        shifts = shifts.dot(transform).astype(np.int64)
    return Images(atom_indices, shifts, positions, central_indices), bins, shape


@kernel
def _list_images(positions: Floats, cell: Floats, pbc: np.ndarray, cutoff: float) -> tuple:
    """Return the fields of `Images`, each image's bin, and the shape of the grid of bins.

    A bin is at least `cutoff` wide along the first two axes, and empty bins pad the grid.
    """
    atom_count = capacity = len(positions)
    fractions, wraps = np.empty((atom_count, 3)), np.empty((atom_count, 3), np.int64)
    origin, extent, cutoffs = np.empty(3), np.empty(3), np.empty(3)  # all fractional
    for axis in range(3):
        p, q = (axis + 1) % 3, (axis + 2) % 3
        x = cell[p, 1] * cell[q, 2] - cell[p, 2] * cell[q, 1]
        y = cell[p, 2] * cell[q, 0] - cell[p, 0] * cell[q, 2]
        z = cell[p, 0] * cell[q, 1] - cell[p, 1] * cell[q, 0]
        volume = x * cell[axis, 0] + y * cell[axis, 1] + z * cell[axis, 2]
        cutoffs[axis] = cutoff * np.sqrt(x * x + y * y + z * z) / abs(volume) * (1 + 1e-9)
        low, high = 1e300, -1e300
        for i in range(atom_count):
            fraction = (positions[i, 0] * x + positions[i, 1] * y + positions[i, 2] * z) / volume
            wraps[i, axis] = math.floor(fraction) if pbc[axis] else 0
            fractions[i, axis] = fraction = fraction - wraps[i, axis]
            low, high = min(low, fraction), max(high, fraction)
        margin = cutoffs[axis] if pbc[axis] else 0.0
        origin[axis], extent[axis] = low - margin, high - low + 2 * margin
        if pbc[axis]:
            capacity *= 1 + math.floor(extent[axis] + 1e-9)
    max_bins = 2 * capacity ** (1 / 3)  # along each axis, so that empty space costs no memory
    width_a, width_b = max(cutoffs[0], extent[0] / max_bins), max(cutoffs[1], extent[1] / max_bins)
    width_c = max(cutoffs[2] / _BINS_PER_CUTOFF, extent[2] / max_bins)
    shape = (
        math.floor(extent[0] / width_a) + 4,
        math.floor(extent[1] / width_b) + 4,
        math.floor(extent[2] / width_c) + 2 + 2 * _BINS_PER_CUTOFF,
    )

    atom_indices, bins = np.empty(capacity, np.int64), np.empty(capacity, np.int64)
    shifts, images = np.empty((capacity, 3), np.int64), np.empty((capacity, 3))
    central_indices, count = np.empty(atom_count, np.int64), 0
    for i in range(atom_count):
        u = fractions[i, 0] - origin[0]
        v = fractions[i, 1] - origin[1]
        w = fractions[i, 2] - origin[2]
        for a in _get_shift_range(u, extent[0], pbc[0]):
            for b in _get_shift_range(v, extent[1], pbc[1]):
                column = int((u + a) / width_a + 1.5) * shape[1] + int((v + b) / width_b + 1.5)
                for c in _get_shift_range(w, extent[2], pbc[2]):
                    if not a | b | c:
                        central_indices[i] = count
                    atom_indices[count] = i
                    layer = int((w + c) / width_c + _BINS_PER_CUTOFF + 0.5)
                    bins[count] = column * shape[2] + layer
                    h, k, l = a - wraps[i, 0], b - wraps[i, 1], c - wraps[i, 2]
                    shifts[count, 0], shifts[count, 1], shifts[count, 2] = h, k, l
                    for axis in range(3):
                        shift = h * cell[0, axis] + k * cell[1, axis] + l * cell[2, axis]
                        images[count, axis] = positions[i, axis] + shift
                    count += 1
    return (
        atom_indices[:count],
        shifts[:count],
        images[:count],
        central_indices,
        bins[:count],
        shape,
    )


@in_place_kernel
def _get_shift_range(start: float, extent: float, is_periodic: bool) -> range:
    """Return the integers n with 0 ≤ start + n ≤ extent. They always include 0."""
    low, high = (-int(start), int(extent - start)) if is_periodic else (0, 0)
    return range(low, high + 1)


@in_place_kernel
def _sort_by_bin(bins: Integers, bin_offsets: Integers, order: Integers) -> None:
    """Counting sort: fill in where each bin starts, and the images' indices in bin order."""
    for image in range(len(bins)):
        bin_offsets[bins[image] + 2] += 1
    for index in range(2, len(bin_offsets)):
        bin_offsets[index] += bin_offsets[index - 1]
    for image in range(len(bins)):
        order[bin_offsets[bins[image] + 1]] = image
        bin_offsets[bins[image] + 1] += 1


@in_place_kernel
def _search_bins(
    positions: Floats,
    central_indices: Integers,
    bins: Integers,
    shape: tuple[int, int, int],
    bin_offsets: Integers,
    order: Integers,
    sorted_positions: Floats,
    cutoff: float,
    both_ways: bool,
    offsets: Integers,
    image_indices: Integers,
    squared_distances: Floats,
) -> int:
    """Fill in the last three arrays. Return the neighbour count, or -1 if they might overflow."""
    count = np.uint64(0)  # an unsigned index skips the check for a negative one
    for i in range(len(central_indices)):
        central = central_indices[i]
        x, y, z = positions[central, 0], positions[central, 1], positions[central, 2]
        min_image = 0 if both_ways else central
        for column in range(9):
            middle = bins[central] + ((column // 3 - 1) * shape[1] + column % 3 - 1) * shape[2]
            start = bin_offsets[middle - _BINS_PER_CUTOFF]
            stop = bin_offsets[middle + _BINS_PER_CUTOFF + 1]
            if np.int64(count) + stop - start > len(image_indices):
                return -1
            for n in range(np.uint64(start), np.uint64(stop)):
                u = sorted_positions[n, 0] - x
                v = sorted_positions[n, 1] - y
                w = sorted_positions[n, 2] - z
                image, square = order[n], u * u + v * v + w * w
                # Storing every candidate costs less than an unpredictable branch.
                image_indices[count], squared_distances[count] = image, square
                is_inside = square <= cutoff * cutoff
                count += np.uint64(is_inside & (image >= min_image) & (image != central))
        offsets[i + 1] = count
    return offsets[-1]


@in_place_kernel
def _fill_pairs(
    image_shifts: Integers,
    positions: Floats,
    central_indices: Integers,
    offsets: Integers,
    image_indices: Integers,
    first: Integers,
    shifts: Integers,
    vectors: Floats,
) -> None:
    """Fill in the last three arrays, which are fields of `Pairs`."""
    for i in range(len(central_indices)):
        central = np.uint64(central_indices[i])
        for pair in range(np.uint64(offsets[i]), np.uint64(offsets[i + 1])):
            first[pair], image = i, np.uint64(image_indices[pair])
            for axis in range(3):
                shifts[pair, axis] = image_shifts[image, axis] - image_shifts[central, axis]
                vectors[pair, axis] = positions[image, axis] - positions[central, axis]

"""The integration grid, partitioned into blocks, each with a list of the atoms that overlap it."""

import math
from typing import NamedTuple

import numpy as np

from rosa_sklearn._compile import in_place_kernel, kernel
from rosa_sklearn.electronic.native.numerics._grid_shape import NEAREST, GridShape
from rosa_sklearn.electronic.native.numerics._lattice_matrix import wrap_index
from rosa_sklearn.electronic.native.numerics._special_functions import CUTOFF_RADIUS
from rosa_sklearn.structures import Geometry, compute_determinant

PATCH_EDGE = 5  # points, at most; a block is 2 × 2 × 2 patches
_DIAGONALS = NEAREST[NEAREST.all(axis=1)].astype(float)


class Grid(NamedTuple):
    weights: np.ndarray  # [i, j, k]: the orbit's size at one point of each orbit, and 0 elsewhere
    divisions: np.ndarray  # blocks along each axis
    edges: np.ndarray  # [axis]: each patch's first point; then the number of points, repeated
    starts: np.ndarray  # each block's first row in `images`
    images: np.ndarray  # rows of an atom and its cell
    steps: np.ndarray  # rows are the vectors between neighbouring points
    volume: float  # per unit of weight


def build_grid(box: Geometry, inverse_cell: np.ndarray, grid_shape: GridShape) -> Grid:
    """Partition the grid into blocks, and select its irreducible points."""
    shape, origin, splits, rotations, shifts = grid_shape
    fractions, steps = box.positions.dot(inverse_cell) - origin, box.cell / shape[:, None]
    diagonal = max(math.hypot(*vector) for vector in _DIAGONALS.dot(steps).tolist())
    radius = CUTOFF_RADIUS + (PATCH_EDGE - 0.5) * diagonal
    weights, divisions, edges, has_points = _partition_grid(shape, splits, rotations, shifts)
    starts, images = _list_images(
        box.cell, inverse_cell, box.pbc, fractions, shape, edges, has_points, radius
    )
    volume = max(splits.tolist()) * abs(compute_determinant(steps))
    return Grid(weights, divisions, edges, starts, images, steps, volume)


@kernel
def _partition_grid(
    shape: np.ndarray, splits: np.ndarray, rotations: np.ndarray, shifts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the first three fields of `Grid`, and whether each block has a point with a weight."""
    longest = max(shape[0], shape[1], shape[2])
    edges, divisions = np.empty((3, longest // PATCH_EDGE + 3), np.intp), np.empty(3, np.intp)
    block_indices = np.zeros((3, longest), np.intp)
    for v in range(3):
        covered = shape[v] // splits[v]
        patches = -(-covered // PATCH_EDGE)
        divisions[v] = (patches + 1) // 2
        for n in range(edges.shape[1]):
            edges[v, n] = (2 * min(n, patches) * covered + patches) // (2 * patches)
        for block in range(divisions[v]):
            for i in range(edges[v, 2 * block], edges[v, 2 * block + 2]):
                block_indices[v, i] = block
    weights = np.ones((shape[0], shape[1], shape[2]), np.int32)
    has_points = np.full((divisions[0], divisions[1], divisions[2]), len(rotations) == 1)
    if len(rotations) > 1:
        _weight_orbits(rotations, shifts, block_indices, weights, has_points)
    return weights, divisions, edges, has_points


@in_place_kernel
def _weight_orbits(
    rotations: np.ndarray,
    shifts: np.ndarray,
    block_indices: np.ndarray,
    weights: np.ndarray,
    has_points: np.ndarray,
) -> None:
    """Move each orbit's weight to its point nearest the first corner, so few blocks have any."""
    n0, n1, n2 = weights.shape
    for i in range(n0):
        for j in range(n1):
            for k in range(n2):
                if weights[i, j, k] != 1:
                    continue
                # Ties are broken by the indices, so the order of the operations does not matter.
                total, best = 0, (1 << 62, 0, i, j, k)
                for g in range(len(rotations)):
                    r = rotations[g]
                    a = wrap_index(i * r[0, 0] + j * r[1, 0] + k * r[2, 0] + shifts[g, 0], n0)
                    b = wrap_index(i * r[0, 1] + j * r[1, 1] + k * r[2, 1] + shifts[g, 1], n1)
                    c = wrap_index(i * r[0, 2] + j * r[1, 2] + k * r[2, 2] + shifts[g, 2], n2)
                    total += weights[a, b, c]
                    weights[a, b, c] = 0
                    p, q, s = block_indices[0, a], block_indices[1, b], block_indices[2, c]
                    key = 3 * p * p + 4 * q * q + 5 * s * s, a + 2 * b + 3 * c, a, b, c
                    if key < best:
                        best = key
                _, _, a, b, c = best
                weights[a, b, c] = total
                has_points[block_indices[0, a], block_indices[1, b], block_indices[2, c]] = True


@kernel
def _list_images(
    cell: np.ndarray,
    inverse: np.ndarray,
    pbc: np.ndarray,
    fractions: np.ndarray,
    shape: np.ndarray,
    edges: np.ndarray,
    has_points: np.ndarray,
    radius: float,
) -> tuple[np.ndarray, np.ndarray]:
    """List the atomic images within `radius` of each block's centre, by block and then by atom."""
    n0, n1, n2 = has_points.shape
    # Along each axis: the cell, the block and the offset of each block that an atom may overlap.
    spans, max_count = np.empty(3), 0
    for v in range(3):
        spans[v] = CUTOFF_RADIUS * math.sqrt(
            inverse[0, v] ** 2 + inverse[1, v] ** 2 + inverse[2, v] ** 2
        )
        max_count = max(max_count, (int(2 * spans[v]) + 3) * (n0, n1, n2)[v])
    candidates, offsets = np.empty((3, max_count, 2), np.intp), np.empty((3, max_count))
    counts, starts = np.empty(3, np.intp), np.zeros(has_points.size + 2, np.intp)
    images = np.empty((0, 4), np.int32)
    for is_listing in range(2):  # the first pass counts
        for atom in range(len(fractions)):
            for v in range(3):
                low, high = fractions[atom, v] - spans[v], fractions[atom, v] + spans[v]
                counts[v] = 0
                for shift in range(math.floor(low) * pbc[v], math.floor(high) * pbc[v] + 1):
                    for block in range((n0, n1, n2)[v]):
                        first = shift + edges[v, 2 * block] / shape[v]
                        last = shift + (edges[v, 2 * block + 2] - 1) / shape[v]
                        if first <= high and last >= low:
                            candidates[v, counts[v], 0], candidates[v, counts[v], 1] = -shift, block
                            offsets[v, counts[v]] = (first + last) / 2 - fractions[atom, v]
                            counts[v] += 1
            for i in range(counts[0]):
                for j in range(counts[1]):
                    for k in range(counts[2]):
                        p, q, r = candidates[0, i, 1], candidates[1, j, 1], candidates[2, k, 1]
                        if not has_points[p, q, r]:
                            continue
                        a, b, c, squared_distance = offsets[0, i], offsets[1, j], offsets[2, k], 0.0
                        for v in range(3):
                            squared_distance += (
                                a * cell[0, v] + b * cell[1, v] + c * cell[2, v]
                            ) ** 2
                        if squared_distance < radius * radius:
                            index = (p * n1 + q) * n2 + r + 2 - is_listing
                            if is_listing:
                                row = starts[index]
                                images[row, 0], images[row, 1] = atom, candidates[0, i, 0]
                                images[row, 2] = candidates[1, j, 0]
                                images[row, 3] = candidates[2, k, 0]
                            starts[index] += 1
        if not is_listing:
            for index in range(2, len(starts)):
                starts[index] += starts[index - 1]
            images = np.empty((starts[-1], 4), np.int32)
    return starts[:-1], images

"""The average of H and S over a space group, which restores what the terms left out.

A term may compute only one grid point, atom or block of each orbit, weighted by the orbit's size.
An operation maps the block M(a, b) to U_a M U_bᵀ, where U rotates an atom's orbitals.
"""

from functools import cache

import numpy as np

from rosa_sklearn._compile import in_place_kernel
from rosa_sklearn.electronic.native.numerics._lanes import (
    LANES,
    allocate_lanes,
    any_below,
    as_lanes,
    broadcast_scalar,
)
from rosa_sklearn.electronic.native.numerics._lattice_matrix import (
    MAX_QUADS,
    LatticeMatrices,
    get_cell_index,
)
from rosa_sklearn.electronic.native.numerics._special_functions import (
    MAX_L,
    compute_spherical_harmonics,
    expand_shells,
    fill_solid_harmonics,
)
from rosa_sklearn.electronic.native.numerics._tiles import QUAD, broadcast_row, transpose_tile
from rosa_sklearn.structures import Symmetry

_HARMONIC_COUNT = (MAX_L + 1) ** 2
_MAX_ORBITALS = MAX_QUADS * QUAD


def compute_harmonic_rotations(rotations: np.ndarray) -> np.ndarray:
    """Return the block-diagonal D with Y(r @ R) = D @ Y(r), for each Cartesian rotation R."""
    directions, inverse, mask = _get_sample_directions()
    points = allocate_lanes(len(rotations), 4)
    points[:, :3], points[:, 3] = rotations.mT @ directions, 1
    harmonics = allocate_lanes(len(rotations), _HARMONIC_COUNT)
    _fill_harmonics(points, harmonics)
    return harmonics.reshape(-1, LANES).dot(inverse).reshape(-1, *mask.shape) * mask


@in_place_kernel
def _fill_harmonics(points: np.ndarray, out: np.ndarray) -> None:
    for n in range(len(out)):
        fill_solid_harmonics(MAX_L, as_lanes(points)[n], as_lanes(out)[n])


@cache
def _get_sample_directions() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a Fibonacci spiral, the pseudo-inverse of each l's harmonics on it, and D's mask."""
    heights = (np.arange(LANES) + 0.5) / LANES  # a hemisphere suffices, since each l has a parity
    angles, radii = np.pi * (3 - 5**0.5) * np.arange(LANES), np.sqrt(1 - heights**2)
    directions = np.array([radii * np.cos(angles), radii * np.sin(angles), heights])
    harmonics = compute_spherical_harmonics(MAX_L, directions.T).astype(float)
    l = expand_shells(np.arange(MAX_L + 1))[0]
    inverses = [np.linalg.pinv(harmonics[l == degree]) for degree in range(MAX_L + 1)]
    return directions, np.hstack(inverses, dtype=np.float32), (l[:, None] == l).astype(np.float32)


def compute_orbit_sizes(matrices: LatticeMatrices, symmetry: Symmetry) -> np.ndarray:
    """Return the orbit's size at the first tile of one block per orbit, and 0 elsewhere."""
    sizes = np.zeros(len(matrices.tiles), np.float32)
    _count_orbits(matrices, symmetry, np.zeros(len(sizes), bool), sizes)
    return sizes


@in_place_kernel
def _find_image(matrices: LatticeMatrices, symmetry: Symmetry, block: np.ndarray, g: int) -> int:
    """Return the signed tile offset of the block's image under operation `g`."""
    a, b, i, j, k = block[0], block[1], block[2], block[3], block[4]
    r, shifts = symmetry.rotations[g], symmetry.shifts[g]
    cell = get_cell_index(
        matrices.fold,
        i * r[0, 0] + j * r[1, 0] + k * r[2, 0] + shifts[b, 0] - shifts[a, 0],
        i * r[0, 1] + j * r[1, 1] + k * r[2, 1] + shifts[b, 1] - shifts[a, 1],
        i * r[0, 2] + j * r[1, 2] + k * r[2, 2] + shifts[b, 2] - shifts[a, 2],
    )
    return matrices.offsets[symmetry.permutations[g, a], symmetry.permutations[g, b], cell]


@in_place_kernel
def _count_orbits(
    matrices: LatticeMatrices, symmetry: Symmetry, is_visited: np.ndarray, sizes: np.ndarray
) -> None:
    for index in range(len(matrices.blocks)):
        block = matrices.blocks[index]
        if not is_visited[block[5]]:
            for g in range(len(symmetry.rotations)):
                image = abs(_find_image(matrices, symmetry, block, g))
                sizes[block[5]] += not is_visited[image]
                is_visited[image] = True


def symmetrize_matrices(
    matrices: LatticeMatrices,
    symmetry: Symmetry,
    harmonic_rotations: np.ndarray,
    species: np.ndarray,
    harmonics: np.ndarray,
) -> None:
    """Average H and S over the group. `harmonics[species]` is l² + l + m, or −1 for padding."""
    rotations = np.zeros((2, symmetry.order, len(harmonics), _MAX_ORBITALS**2), np.float32)
    ranges = np.zeros((len(harmonics), MAX_QUADS, 2), np.uint32)
    _expand_rotations(harmonic_rotations, harmonics, rotations, ranges)
    is_visited = np.zeros(len(matrices.tiles), np.uint8)
    work = allocate_lanes(3, MAX_QUADS**2, 2)
    _average_orbits(matrices, symmetry, rotations, ranges, species, is_visited, work)


@in_place_kernel
def _expand_rotations(
    harmonic_rotations: np.ndarray, harmonics: np.ndarray, out: np.ndarray, ranges: np.ndarray
) -> None:
    """Fill in Uᵀ and U for each species, and the range of orbitals that mix into each quad."""
    for element in range(len(harmonics)):
        for i in range(_MAX_ORBITALS):
            harmonic = harmonics[element, i]
            if harmonic < 0:
                break
            l = int(np.sqrt(harmonic + 0.5))
            first = i - harmonic + l * l
            if i % QUAD == 0:
                ranges[element, i // QUAD, 0] = first
            ranges[element, i // QUAD, 1] = first + 2 * l + 1
            for g in range(len(harmonic_rotations)):
                for m in range(2 * l + 1):
                    value = harmonic_rotations[g, harmonic, l * l + m]
                    out[0, g, element, (first + m) * _MAX_ORBITALS + i] = value
                    out[1, g, element, i * _MAX_ORBITALS + first + m] = value


@in_place_kernel
def _average_orbits(
    matrices: LatticeMatrices,
    symmetry: Symmetry,
    rotations: np.ndarray,
    ranges: np.ndarray,
    species: np.ndarray,
    is_visited: np.ndarray,
    work: np.ndarray,
) -> None:
    """For each orbit, rotate its blocks back to sum them, and then rotate the mean out to them."""
    tiles, order = as_lanes(matrices.tiles), len(symmetry.rotations)
    mean, half, rotated = as_lanes(work)[0], as_lanes(work)[1], as_lanes(work)[2]
    for index in range(len(matrices.blocks)):
        block = matrices.blocks[index]
        if is_visited[block[5]]:
            continue
        a, b = species[block[0]], species[block[1]]
        height, width = matrices.quad_counts[block[0]], matrices.quad_counts[block[1]]
        for tile in range(height * width):
            mean[tile, 0] = mean[tile, 1] = broadcast_scalar(0)
        is_zero = True
        for step in range(2 * order):
            is_gathering = step < order
            g = step if is_gathering else step - order
            offset = _find_image(matrices, symmetry, block, g)
            image = tiles[abs(offset) :]
            if offset == 0 or is_visited[abs(offset)]:
                continue
            if is_gathering:
                squares = broadcast_scalar(0)
                for tile in range(height * width):
                    squares += image[tile, 0] * image[tile, 0] + image[tile, 1] * image[tile, 1]
                if not any_below(0 - squares, 0):
                    continue
                is_zero = False
            else:
                is_visited[abs(offset)] = 1
                if is_zero:
                    continue
            u, source = rotations[np.intp(is_gathering), g], image if is_gathering else mean
            # Two passes rotate both sides. A transposed block has its species in the other order.
            is_transposed = offset < 0
            first, second, rows, columns = a, b, height, width
            if is_gathering and is_transposed:
                first, second, rows, columns = b, a, width, height
            _rotate_and_transpose(u[first], ranges[first], source, rows, columns, half)
            _rotate_and_transpose(u[second], ranges[second], half, columns, rows, rotated)
            for i in range(rows):
                for j in range(columns):
                    tile = j * rows + i if is_transposed else i * columns + j
                    for operator in range(2):
                        value = rotated[i * columns + j, operator]
                        value = transpose_tile(value) if is_transposed else value
                        if is_gathering:
                            mean[tile, operator] += value * (1 / order)
                        else:
                            image[tile, operator] = value


@in_place_kernel
def _rotate_and_transpose(
    transposed_rotation: np.ndarray,
    ranges: np.ndarray,
    tiles: np.ndarray,
    height: int,
    width: int,
    out: np.ndarray,
) -> None:
    """Store (U M)ᵀ for both operators, where M has `height` × `width` tiles."""
    for i in range(height):
        for j in range(width):
            h = s = broadcast_scalar(0)
            for row in range(ranges[i, 0], ranges[i, 1]):
                orbital = np.intp(row)
                factors = broadcast_row(transposed_rotation, orbital * _MAX_ORBITALS + QUAD * i)
                factors = transpose_tile(factors)
                start = ((orbital >> 2) * width + j) * 2 * LANES + (orbital & 3) * QUAD
                h += factors * broadcast_row(tiles, start)
                s += factors * broadcast_row(tiles, start + LANES)
            tile = np.uintp(j * height + i)
            out[tile, 0], out[tile, 1] = transpose_tile(h), transpose_tile(s)

"""H and S between the orbitals of the home cell and those of other cells, in block-sparse form.

The blocks A(a, b, shift) hold half of an operator: O(k) = Σ exp(2πi k·shift) A + its adjoint, so
each pair of orbitals is added once, in either order. A block is a grid of tiles, one for each
pair of quads. A quad is four consecutive orbitals of an atom; the last one is padded with zeros.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from rosa_sklearn._compile import in_place_kernel, kernel
from rosa_sklearn.electronic.native.numerics._lanes import (
    LANES,
    allocate_lanes,
    as_lanes,
    broadcast_scalar,
)
from rosa_sklearn.electronic.native.numerics._tiles import QUAD, add_tile, transpose_tile
from rosa_sklearn.structures import Geometry, Pairs

HAMILTONIAN, OVERLAP = range(2)
MAX_QUADS = 5  # per atom
TILE_STRIDE = 2 * LANES  # floats from one tile of an operator to its next
_UNUSED_TILES = MAX_QUADS**2  # at offset 0, where out-of-range blocks add their zeros


class LatticeMatrices(NamedTuple):
    """The blocks of H and S, and a table that locates them by their shift modulo `fold`."""

    tiles: np.ndarray  # [tile, operator, lane]
    blocks: np.ndarray  # rows of a ≤ b, three shifts and the first tile, sorted by a and b
    offsets: np.ndarray  # [a, b, cell]: the first tile; negated if the transpose is stored
    fold: np.ndarray
    cell_indices: np.ndarray  # by the difference of two cell codes, plus half the length
    starts: np.ndarray  # each atom's first orbital, then the total
    quad_counts: np.ndarray


def allocate_matrices(
    box: Geometry,
    inverse: np.ndarray,
    orbital_counts: np.ndarray,
    radii: np.ndarray,
    gamma_only: bool,
) -> LatticeMatrices:
    """Allocate a block for each pair of atoms closer than the sum of their `radii`.

    With `gamma_only`, all the images of a pair share one block. `inverse` is that of the cell.
    """
    starts = np.concatenate([[0], orbital_counts.cumsum()])
    quad_counts = (orbital_counts + QUAD - 1) // QUAD
    inverse_heights = np.hypot.reduce(inverse) * box.pbc
    fold = np.ones(3, int) if gamma_only else (4 * radii.max() * inverse_heights).astype(int) + 1
    offsets = np.zeros((len(radii), len(radii), math.prod(fold.tolist())), np.int32)
    blocks, tile_count, cell_indices = _list_blocks(
        box.positions.dot(inverse), box.cell, inverse_heights, radii, quad_counts, fold, offsets
    )
    tiles = allocate_lanes(tile_count, 2)
    tiles.fill(0)
    return LatticeMatrices(tiles, blocks, offsets, fold, cell_indices, starts, quad_counts)


@kernel
def _list_blocks(
    fractions: np.ndarray,
    cell: np.ndarray,
    inverse_heights: np.ndarray,
    radii: np.ndarray,
    quad_counts: np.ndarray,
    fold: np.ndarray,
    offsets: np.ndarray,
) -> tuple[np.ndarray, int, np.ndarray]:
    """Fill in `offsets`. Return the blocks, the number of tiles, and the cell indices."""
    blocks = np.empty((offsets.size // 2 + len(radii), 6), np.int32)
    low, high, delta = np.zeros(3, np.intp), np.ones(3, np.intp), np.empty(3)
    count, tile_count = 0, _UNUSED_TILES
    for a in range(len(radii)):
        for b in range(a, len(radii)):
            cutoff = radii[a] + radii[b]
            for v in range(3):
                delta[v] = fractions[b, v] - fractions[a, v]
                if inverse_heights[v]:
                    low[v] = math.ceil(-delta[v] - cutoff * inverse_heights[v])
                    high[v] = math.floor(-delta[v] + cutoff * inverse_heights[v]) + 1
            for i in range(low[0], high[0]):
                for j in range(low[1], high[1]):
                    for k in range(low[2], high[2]):
                        p, q, r = delta[0] + i, delta[1] + j, delta[2] + k
                        squared_distance = 0.0
                        for v in range(3):
                            component = p * cell[0, v] + q * cell[1, v] + r * cell[2, v]
                            squared_distance += component * component
                        if squared_distance > cutoff * cutoff:
                            continue
                        index = get_cell_index(fold, i, j, k)
                        if offsets[a, b, index]:
                            continue
                        offsets[b, a, get_cell_index(fold, -i, -j, -k)] = -tile_count
                        offsets[a, b, index] = blocks[count, 5] = tile_count
                        blocks[count, 0], blocks[count, 1] = a, b
                        blocks[count, 2], blocks[count, 3], blocks[count, 4] = i, j, k
                        count += 1
                        tile_count += quad_counts[a] * quad_counts[b]

    cell_indices = np.zeros(2 * _encode_cell(fold, fold[0], fold[1], fold[2]), np.int32)
    for i in range(1 - fold[0], fold[0]):
        for j in range(1 - fold[1], fold[1]):
            first, line = get_cell_index(fold, i, j, 0 * i), _encode_cell(fold, i, j, 0 * i)
            for k in range(1 - fold[2], fold[2]):
                cell_indices[len(cell_indices) // 2 + line + k] = first + k + fold[2] * (k < 0)
    return blocks[:count], tile_count, cell_indices


@in_place_kernel
def wrap_index(index: int, size: int) -> int:
    """Return `index` % `size`, without a division in the usual case."""
    index += size * (index < 0)
    return index if 0 <= index < size else index % size


@in_place_kernel
def get_cell_index(fold: np.ndarray, i: int, j: int, k: int) -> int:
    """Return the flat index of (i, j, k) modulo `fold`."""
    line = wrap_index(i, fold[0]) * fold[1] + wrap_index(j, fold[1])
    return line * fold[2] + wrap_index(k, fold[2])


@in_place_kernel
def _encode_cell(fold: np.ndarray, i: int, j: int, k: int) -> int:
    return (i * 2 * fold[1] + j) * 2 * fold[2] + k


@in_place_kernel
def encode_cell(fold: np.ndarray, shift: np.ndarray) -> int:
    """Encode a cell such that the difference of two codes identifies that of the cells."""
    i, j = wrap_index(np.intp(shift[0]), fold[0]), wrap_index(np.intp(shift[1]), fold[1])
    return _encode_cell(fold, i, j, wrap_index(np.intp(shift[2]), fold[2]))


def get_pair_offsets(matrices: LatticeMatrices, pairs: Pairs) -> np.ndarray:
    """Return the first tile of each pair's block, negated if its transpose is stored."""
    cells = np.ravel_multi_index(tuple(pairs.shifts.T), tuple(matrices.fold), mode="wrap")
    return matrices.offsets[pairs.first, pairs.second, cells]


def locate_elements(quad_count: int, operator: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat offset of each row, and of each column, in a block `quad_count` wide."""
    quads, remainders = np.divmod(np.arange(MAX_QUADS * QUAD), QUAD)
    rows = quads * quad_count * TILE_STRIDE + remainders * QUAD
    return rows, quads * TILE_STRIDE + remainders + operator * LANES


class Selection(NamedTuple):
    """The quads, each in some cell, that overlap one grid block or one atom's projectors."""

    quads: np.ndarray  # rows of a cell code, an atom, and the quad's index in the atom
    rows: np.ndarray  # [cell, atom, quad]: its index in `quads`, if that row matches


def allocate_selection(matrices: LatticeMatrices, max_image_count: int) -> Selection:
    """Allocate a selection for the quads of `max_image_count` atomic images."""
    atom_count, _, cell_count = matrices.offsets.shape
    capacity = min(max_image_count, atom_count * cell_count) * matrices.quad_counts.max()
    rows = np.zeros((cell_count, atom_count, MAX_QUADS), np.uint32)
    return Selection(np.empty((capacity, 3), np.uint32), rows)


@in_place_kernel
def select_quad(
    matrices: LatticeMatrices, selection: Selection, count: int, code: int, atom: int, quad: int
) -> int:
    """Return a quad's row among the `count` selected ones; it is `count` if the quad is new."""
    cell, quads = matrices.cell_indices[len(matrices.cell_indices) // 2 + code], selection.quads
    row: Any = np.intp(selection.rows[cell, atom, quad])
    if row < count and quads[row, 0] == code and quads[row, 1] == atom and quads[row, 2] == quad:
        return row
    selection.rows[cell, atom, quad] = count
    quads[count, 0], quads[count, 1], quads[count, 2] = code, atom, quad
    return count


@in_place_kernel
def add_selected_tile(
    matrices: LatticeMatrices, selection: Selection, i: int, j: int, operator: int, tile: float
) -> None:
    """Add the tile between the selected quads `i` and `j` to an operator."""
    quads, tiles, u = selection.quads, as_lanes(matrices.tiles), np.uintp
    first, second = u(i), u(j)
    code = u(len(matrices.cell_indices) >> 1) + quads[second, 0] - quads[first, 0]
    a, b = quads[first, 1], quads[second, 1]
    offset = matrices.offsets[a, b, u(matrices.cell_indices[code])]
    if offset >= 0:
        index = u(offset) + quads[first, 2] * u(matrices.quad_counts[b]) + quads[second, 2]
        tiles[index, operator] += tile
    else:
        index = u(-offset) + quads[second, 2] * u(matrices.quad_counts[a]) + quads[first, 2]
        tiles[index, operator] += transpose_tile(tile)


@kernel
def compute_bloch_sums(
    tiles: np.ndarray,
    blocks: np.ndarray,
    starts: np.ndarray,
    kpoints: np.ndarray,
    part_counts: np.ndarray,
    diagonals: np.ndarray,
) -> np.ndarray:
    """Return each k-point's first `part_counts` of Re H, Re S, Im H and Im S, concatenated.

    `diagonals` are added to H and S. Each matrix is followed by rows of padding, since the last
    tiles extend beyond it.
    """
    size, max_shift, part_total = starts[-1], 0, 0
    for block in range(len(blocks)):
        for v in range(2, 5):
            max_shift = max(max_shift, abs(blocks[block, v]))
    axis_phases = np.ones((3, 2 * max_shift + 1), np.complex128)
    phases = np.empty((len(kpoints), len(blocks)), np.complex64)
    for n in range(len(kpoints)):
        part_total += part_counts[n]
        for v in range(3):
            step = complex(math.cos(2 * np.pi * kpoints[n, v]), math.sin(2 * np.pi * kpoints[n, v]))
            for shift in range(1, max_shift + 1):
                axis_phases[v, max_shift + shift] = axis_phases[v, max_shift + shift - 1] * step
                axis_phases[v, max_shift - shift] = axis_phases[v, max_shift + shift].conjugate()
        for block in range(len(blocks)):
            i, j = np.uintp(max_shift + blocks[block, 2]), np.uintp(max_shift + blocks[block, 3])
            k = np.uintp(max_shift + blocks[block, 4])
            phases[n, block] = axis_phases[0, i] * axis_phases[1, j] * axis_phases[2, k]
    out = np.zeros((part_total, size + 2 * QUAD, size), np.float32)
    _add_bloch_sums(tiles, blocks, starts, phases, part_counts, out)
    first = 0
    for n in range(len(kpoints)):
        for row in range(size):
            out[first + HAMILTONIAN, row, row] += diagonals[HAMILTONIAN]
            out[first + OVERLAP, row, row] += diagonals[OVERLAP]
        first += part_counts[n]
    return out


@in_place_kernel
def _add_bloch_sums(
    tiles: np.ndarray,
    blocks: np.ndarray,
    starts: np.ndarray,
    phases: np.ndarray,
    part_counts: np.ndarray,
    out: np.ndarray,
) -> None:
    """The k-points are the inner loop, so that each tile is read from memory only once."""
    lanes, size, stop = as_lanes(tiles), starts[-1], 0
    while stop < len(blocks):
        start, a, b = stop, blocks[stop, 0], blocks[stop, 1]
        while stop < len(blocks) and blocks[stop, 0] == a and blocks[stop, 1] == b:
            stop += 1
        tile = 0
        for row in range(starts[a], starts[a + 1], QUAD):
            for column in range(starts[b], starts[b + 1], QUAD):
                first = 0
                for n in range(len(phases)):
                    h = s = h_imaginary = s_imaginary = broadcast_scalar(0)
                    for block in range(np.uintp(start), np.uintp(stop)):
                        index, phase = np.uintp(blocks[block, 5] + tile), phases[n, block]
                        h += lanes[index, HAMILTONIAN] * phase.real
                        s += lanes[index, OVERLAP] * phase.real
                        h_imaginary += lanes[index, HAMILTONIAN] * phase.imag
                        s_imaginary += lanes[index, OVERLAP] * phase.imag
                    upper, lower = row * size + column, column * size + row
                    _add_with_adjoint(out[first], upper, lower, h, 1.0)
                    _add_with_adjoint(out[first + 1], upper, lower, s, 1.0)
                    if part_counts[n] > 2:
                        _add_with_adjoint(out[first + 2], upper, lower, h_imaginary, -1.0)
                        _add_with_adjoint(out[first + 3], upper, lower, s_imaginary, -1.0)
                    first += part_counts[n]
                tile += 1


@in_place_kernel
def _add_with_adjoint(matrix: np.ndarray, upper: int, lower: int, tile: float, sign: float) -> None:
    add_tile(matrix, upper, tile)
    add_tile(matrix, lower, transpose_tile(tile) * sign)

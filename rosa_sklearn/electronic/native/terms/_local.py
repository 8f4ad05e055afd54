"""⟨φ|ṽ|φ⟩ with ṽ = v_H + v̄ + v_xc, summed over the grid one block at a time.

Everything in a block comes from the radial tables of the atoms that overlap it, so the work is
linear in the number of atoms and no orbital is ever stored on the whole grid.
"""

import numpy as np

from rosa_sklearn._compile import in_place_kernel
from rosa_sklearn.electronic.native.numerics._block import (
    DIAGONAL,
    GRADIENT,
    OFF_DIAGONAL,
    WEIGHT,
    WEIGHTED_QUADS,
    Block,
    add_atom,
    get_block,
    locate_atom,
    start_block,
)
from rosa_sklearn.electronic.native.numerics._curves import CORE, DENSITY, POTENTIAL, RadialCurves
from rosa_sklearn.electronic.native.numerics._grid import Grid
from rosa_sklearn.electronic.native.numerics._lanes import LANES, as_lanes
from rosa_sklearn.electronic.native.numerics._lattice_matrix import (
    HAMILTONIAN,
    LatticeMatrices,
    Selection,
    add_selected_tile,
    allocate_selection,
    encode_cell,
    select_quad,
)
from rosa_sklearn.electronic.native.numerics._tiles import QUAD, dot_tile, pop_bit
from rosa_sklearn.electronic.native.terms._xc import compute_pbe


def add_local_potential(
    matrices: LatticeMatrices,
    grid: Grid,
    positions: np.ndarray,
    species: np.ndarray,
    curves: RadialCurves,
    background: np.ndarray,
) -> np.ndarray:
    """Add ṽ = the atoms' potentials + `background` + v_xc. Return E_xc and ∫ ṽ (ñ − ñ_c)."""
    selection = allocate_selection(matrices, (grid.starts[1:] - grid.starts[:-1]).max())
    block = get_block(len(selection.quads))
    sums = _sum_blocks(matrices, selection, grid, positions, species, curves, background, block)
    return grid.volume * np.array(sums)


@in_place_kernel
def _sum_blocks(
    matrices: LatticeMatrices,
    selection: Selection,
    grid: Grid,
    positions: np.ndarray,
    species: np.ndarray,
    curves: RadialCurves,
    background: np.ndarray,
    block: Block,
) -> tuple[float, float]:
    images, shape, steps, edges = grid.images, grid.weights.shape, grid.steps, grid.edges
    xc_energy = potential_energy = 0.0
    for block_index in range(len(grid.starts) - 1):
        if grid.starts[block_index] == grid.starts[block_index + 1]:
            continue
        line, k = divmod(block_index, grid.divisions[2])
        i, j = divmod(line, grid.divisions[1])
        bricks = start_block(block, steps, edges, 2 * i, 2 * j, 2 * k, background, grid.weights)
        count = occupied = np.intp(0)  # a literal would compile each callee a second time
        for image in range(grid.starts[block_index], grid.starts[block_index + 1]):
            atom, element = images[image, 0], species[images[image, 0]]
            a = images[image, 1] * shape[0] - edges[0, 2 * i]
            b = images[image, 2] * shape[1] - edges[1, 2 * j]
            c = images[image, 3] * shape[2] - edges[2, 2 * k]
            x = positions[atom, 0] + a * steps[0, 0] + b * steps[1, 0] + c * steps[2, 0]
            y = positions[atom, 1] + a * steps[0, 1] + b * steps[1, 1] + c * steps[2, 1]
            z = positions[atom, 2] + a * steps[0, 2] + b * steps[1, 2] + c * steps[2, 2]
            overlapping = locate_atom(block, bricks, x, y, z)
            if overlapping:
                occupied |= overlapping
                code = encode_cell(matrices.fold, images[image, 1:])
                for quad in range(curves.sizes[element, 0]):
                    row = select_quad(matrices, selection, count, code, np.intp(atom), quad)
                    block.rows[quad] = row
                    count += row == count
                add_atom(block, curves, element, overlapping)
        while occupied:
            brick, occupied = pop_bit(occupied)
            xc_sum, potential_sum = _add_xc(block.fields[brick])
            xc_energy, potential_energy = xc_energy + xc_sum, potential_energy + potential_sum
        _add_products(matrices, selection, count, block, grid.volume)
    return xc_energy, potential_energy


@in_place_kernel
def _add_xc(fields: np.ndarray) -> tuple[float, float]:
    """Complete and weight a brick's potential, and return its sums of e_xc and ṽ (ñ − ñ_c)."""
    xc_sum = potential_sum = 0.0
    for p in range(LANES):
        sigma = laplacian = curvature = 0.0
        for v in range(3):
            gradient, next_gradient = fields[GRADIENT + v, p], fields[GRADIENT + (v + 1) % 3, p]
            second, mixed = fields[DIAGONAL + v, p], fields[OFF_DIAGONAL + v, p]
            sigma += gradient * gradient
            laplacian += second
            curvature += gradient * (gradient * second + 2 * next_gradient * mixed)
        energy, potential = compute_pbe(np.float64(fields[DENSITY, p]), sigma, laplacian, curvature)
        fields[POTENTIAL, p] = (fields[POTENTIAL, p] + potential) * fields[WEIGHT, p]
        xc_sum += energy * fields[WEIGHT, p]
        potential_sum += fields[POTENTIAL, p] * (fields[DENSITY, p] - fields[CORE, p])
    return xc_sum, potential_sum


@in_place_kernel
def _add_products(
    matrices: LatticeMatrices,
    selection: Selection,
    count: int,
    block: Block,
    volume: float,
) -> None:
    """Add Σ φ ṽ φ for each pair of quads, over the bricks that both overlap."""
    fields, orbitals = as_lanes(block.fields), as_lanes(block.orbitals)
    weighted, brick_masks = as_lanes(block.weighted), block.brick_masks
    for first in range(0, count, WEIGHTED_QUADS):
        stop, union = min(first + WEIGHTED_QUADS, count), np.int64(0)
        for i in range(first, stop):
            bricks, out = brick_masks[i], weighted[i - first]
            union |= bricks
            while bricks:
                brick, bricks = pop_bit(bricks)
                for row in range(QUAD):
                    out[brick, row] = volume * fields[brick, POTENTIAL] * orbitals[i, brick, row]
        # These few quads stay in the L1 cache, while each other quad is read once for all of them.
        for j in range(first, count):
            if union & brick_masks[np.uintp(j)]:
                for i in range(first, min(stop, j + 1)):
                    mask = brick_masks[np.uintp(i)] & brick_masks[np.uintp(j)]
                    if mask:
                        tile = dot_tile(weighted[np.uintp(i - first)], orbitals[np.uintp(j)], mask)
                        tile = tile * (0.5 if i == j else 1.0)
                        add_selected_tile(matrices, selection, i, j, HAMILTONIAN, tile)
    for i in range(count):
        brick_masks[i] = 0  # ready for the next block

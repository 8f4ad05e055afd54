"""Detection of the directions in which vacuum makes a structure non-periodic."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from rosa_sklearn._compile import strict_kernel
from rosa_sklearn.structures._box import Box
from rosa_sklearn.structures._geometry import Geometry
from rosa_sklearn.structures._lattice import (
    Floats,
    Integers,
    compute_reduction_matrix,
    compute_row_echelon_form,
    compute_squared_length,
    find_nonperiodic_directions,
    reduce_basis,
)
from rosa_sklearn.structures._primitive import find_primitive_cell

# Å, between nuclei. Layered crystals in the Materials Project have gaps of up to 6.2 Å, and
# calculations on sheets and molecules seldom use less than 8 Å.
VACUUM_WIDTH = 7.0
_EDGE_CUTOFF = VACUUM_WIDTH - 1e-6  # a gap of exactly VACUUM_WIDTH is vacuum, despite rounding
# Up to this atom count, it only pays to test for an empty layer at the end of the longest axis.
_MAX_SMALL_CELL_ATOMS = 200


def remove_vacuum(geometry: Geometry, box: Box) -> Geometry:
    """Make each direction non-periodic in which vacuum separates the structure from its images.

    Atoms nearer than `VACUUM_WIDTH` are joined by an edge. The structure is periodic along the
    lattice vectors that paths in this graph can follow, and along no others. Returns `geometry`
    itself if those span all of its periodic directions.
    """
    if not box.dimensions or math.hypot(*box.cell[box.dimensions - 1].tolist()) < _EDGE_CUTOFF:
        return geometry
    atom_count, cutoffs = len(box.fractions), _EDGE_CUTOFF * box.inverse_heights
    max_rank = _estimate_max_rank(box, cutoffs)
    cycles, shifts = np.zeros((3, 3), np.int64), np.zeros((atom_count, 3))
    components = np.zeros(atom_count, np.int64)
    rank, component_count = _traverse_graph(
        box.fractions, box.cell, cutoffs, max_rank, box.dimensions, cycles, components, shifts
    )
    if rank == box.dimensions:
        return geometry
    if component_count > 1 and (primitive := find_primitive_cell(geometry, box)) is not geometry:
        return remove_vacuum(primitive, Box.from_geometry(primitive))  # the input is a supercell

    lattice = _extend_to_basis(cycles[:rank].tobytes()).dot(box.cell)
    basis = reduce_basis(lattice[:rank])
    directions = find_nonperiodic_directions(basis)
    positions = geometry.positions + shifts.dot(box.cell)
    if component_count > 1:
        positions = _unwrap_components(positions, components - 1, lattice[rank:], directions)
    cell = np.concatenate([basis, directions])
    return replace(geometry, positions=positions, cell=cell, pbc=np.arange(3) < rank)


@lru_cache(maxsize=1024)
def _extend_to_basis(cycle_bytes: bytes) -> Floats:
    """Return a basis of the integer lattice whose first rows span the cycles."""
    cycles = np.frombuffer(cycle_bytes, np.int64).reshape(-1, 3)
    _, transform = compute_row_echelon_form(cycles.T)
    return np.rint(np.linalg.inv(transform.T))


def _estimate_max_rank(box: Box, cutoffs: Floats) -> int:
    """Count the periodic axes that no empty layer wider than the fractional `cutoffs` cuts."""
    if len(box.fractions) <= _MAX_SMALL_CELL_ATOMS:
        axis = box.dimensions - 1
        heights = box.fractions[:, axis]
        gap = 1 - heights[heights.argmax()] + heights[heights.argmin()]
        return box.dimensions if gap <= cutoffs[axis] else box.dimensions - 1
    _, gaps = _compute_height_gaps(box.fractions)
    return int((gaps.max(axis=0) <= cutoffs)[: box.dimensions].sum())


def _compute_height_gaps(fractions: Floats) -> tuple[Floats, Floats]:
    """Return the atoms' sorted, wrapped heights in the cell, and the gap above each."""
    heights = np.sort(fractions - np.floor(fractions), axis=0)
    return heights, np.diff(heights, axis=0, append=heights[:1] + 1)


def _unwrap_components(
    positions: Floats, components: Integers, vectors: Floats, directions: Floats
) -> Floats:
    """Translate components by the lattice `vectors`, so that the widest gaps are outermost."""
    projector = directions.T @ directions
    vectors = compute_reduction_matrix(vectors @ projector) @ vectors
    fractions = positions @ np.linalg.pinv(vectors @ projector)
    for vector, heights in zip(vectors, fractions.T, strict=True):
        sorted_heights, gaps = _compute_height_gaps(heights)
        boundary = sorted_heights[gaps.argmax()] + gaps.max() / 2
        centres = np.bincount(components, heights) / np.bincount(components)
        positions = positions - np.floor(centres - boundary)[components, None] * vector
    return positions


@strict_kernel
def _traverse_graph(
    fractions: Floats,
    cell: Floats,
    cutoffs: Floats,
    max_rank: int,
    dimensions: int,
    cycles: Integers,
    components: Integers,
    shifts: Floats,
) -> tuple[np.int64, np.int64]:
    """Return the numbers of independent cycles and of connected components.

    Fills in `cycles`, the lattice vectors of paths from an atom to its image; `components`,
    numbered from 1; and `shifts`, the lattice vector that joins each atom to its component.

    The traversal stops at `dimensions` cycles, which in a crystal is almost immediately. Once it
    has `max_rank` cycles, it follows only edges to unvisited atoms.
    """
    atom_count = candidate_count = len(fractions)
    stack, candidates = np.empty(atom_count, np.int64), np.empty(atom_count, np.int64)
    for j in range(atom_count):
        candidates[j] = j
    rank = component = np.int64(0)  # a literal 0 would compile `_is_independent` twice
    for start in range(atom_count):
        if components[start]:
            continue
        component += 1
        components[start], stack[0], stack_size = component, start, 1
        while stack_size:
            # Without cycles the order is irrelevant, and a pseudorandom one visits atoms sooner.
            slot = stack_size - 1 if max_rank else (7919 * candidate_count) % stack_size
            stack_size -= 1
            i, stack[slot] = stack[slot], stack[stack_size]
            previous_count, candidate_count = candidate_count, 0
            for index in range(previous_count):
                j = candidates[index]
                if rank == max_rank and components[j]:
                    continue
                candidates[candidate_count] = j
                candidate_count += 1
                x = fractions[j, 0] - fractions[i, 0] - shifts[i, 0]
                y = fractions[j, 1] - fractions[i, 1] - shifts[i, 1]
                z = fractions[j, 2] - fractions[i, 2] - shifts[i, 2]
                for c in _get_image_range(z, cutoffs[2]):
                    for b in _get_image_range(y, cutoffs[1]):
                        for a in _get_image_range(x, cutoffs[0]):
                            square = compute_squared_length(x + a, y + b, z + c, cell)
                            if square >= _EDGE_CUTOFF * _EDGE_CUTOFF:
                                continue
                            if not components[j]:
                                components[j], stack[stack_size] = component, j
                                shifts[j, 0], shifts[j, 1], shifts[j, 2] = a, b, c
                                stack_size += 1
                            cycles[rank, 0] = a - shifts[j, 0]
                            cycles[rank, 1] = b - shifts[j, 1]
                            cycles[rank, 2] = c - shifts[j, 2]
                            rank += _is_independent(cycles, rank)
                            if rank == dimensions:
                                return rank, component
    return rank, component


@strict_kernel
def _get_image_range(offset: float, cutoff: float) -> range:
    """Return the integers n with |offset + n| ≤ cutoff."""
    return range(math.ceil(-cutoff - offset), math.floor(cutoff - offset) + 1)


@strict_kernel
def _is_independent(rows: Integers, index: int) -> bool:
    """Return whether row `index` lies outside the span of the independent rows before it."""
    if index == 0:
        return rows[0, 0] != 0 or rows[0, 1] != 0 or rows[0, 2] != 0
    x = rows[0, 1] * rows[1, 2] - rows[0, 2] * rows[1, 1]
    y = rows[0, 2] * rows[1, 0] - rows[0, 0] * rows[1, 2]
    z = rows[0, 0] * rows[1, 1] - rows[0, 1] * rows[1, 0]
    if index == 1:
        return x != 0 or y != 0 or z != 0
    return x * rows[2, 0] + y * rows[2, 1] + z * rows[2, 2] != 0

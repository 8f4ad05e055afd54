"""The PAW terms P† dH P and P† dO P, where P = ⟨projector | orbital⟩, one atom at a time."""

from typing import NamedTuple

import numpy as np

from rosa_sklearn._compile import in_place_kernel
from rosa_sklearn.electronic.native.numerics._lanes import (
    allocate_lanes,
    as_lanes,
    broadcast_scalar,
)
from rosa_sklearn.electronic.native.numerics._lattice_matrix import (
    HAMILTONIAN,
    OVERLAP,
    LatticeMatrices,
    Selection,
    add_selected_tile,
    allocate_selection,
    encode_cell,
    select_quad,
)
from rosa_sklearn.electronic.native.numerics._special_functions import CUTOFF_RADIUS
from rosa_sklearn.electronic.native.numerics._tiles import (
    QUAD,
    broadcast_row,
    pop_bit,
    transpose_tile,
)
from rosa_sklearn.structures import Pairs

_MIN_PROJECTION = 3e-4


class Projections(NamedTuple):
    """The projectors of each pair's first atom on the orbitals of its second."""

    pairs: Pairs  # sorted by their first atom
    values: np.ndarray  # [pair, projector, orbital]
    masks: np.ndarray  # [pair]: a bit for each orbital whose projections are not negligible
    radii: np.ndarray  # [species]: how far its orbitals, or their projections, extend


def screen_projections(pairs: Pairs, values: np.ndarray, species: np.ndarray) -> Projections:
    """Find the projections that are not negligible, and their range."""
    masks, radii = np.zeros(len(values), np.int64), np.full(species.max() + 1, CUTOFF_RADIUS)
    _mark_projections(values, species.take(pairs.second), pairs.distances, masks, radii)
    return Projections(pairs, values, masks, radii + 1e-4)


@in_place_kernel
def _mark_projections(
    values: np.ndarray,
    species: np.ndarray,
    distances: np.ndarray,
    masks: np.ndarray,
    radii: np.ndarray,
) -> None:
    for pair in range(len(values)):
        for j in range(values.shape[2]):
            squared_norm = np.float32(0)
            for p in range(values.shape[1]):
                squared_norm += values[pair, p, j] * values[pair, p, j]
            masks[pair] |= (squared_norm > _MIN_PROJECTION**2) << j
        if masks[pair]:
            radii[species[pair]] = max(radii[species[pair]], distances[pair])


def add_projector_terms(
    matrices: LatticeMatrices, projections: Projections, corrections: np.ndarray, widths: np.ndarray
) -> None:
    """`corrections[atom]` holds its dH and dO, and `widths[atom]` its number of projectors."""
    pairs, values, masks, _ = projections
    edges = pairs.first.searchsorted(np.arange(len(matrices.starts)))
    selection = allocate_selection(matrices, int((edges[1:] - edges[:-1]).max()))
    gathered = np.zeros((len(selection.quads), values.shape[1], QUAD), np.float32)
    work = selection, gathered, allocate_lanes(values.shape[1], 2)
    _add_terms(
        matrices, pairs.second, pairs.shifts, edges, values, masks, corrections, widths, *work
    )


@in_place_kernel
def _add_terms(
    matrices: LatticeMatrices,
    second: np.ndarray,
    shifts: np.ndarray,
    edges: np.ndarray,
    projections: np.ndarray,
    masks: np.ndarray,
    corrections: np.ndarray,
    widths: np.ndarray,
    selection: Selection,
    gathered: np.ndarray,
    corrected: np.ndarray,
) -> None:
    left = as_lanes(corrected)
    for atom in range(len(corrections)):
        width = widths[atom]
        count = np.intp(0)  # a literal would compile each callee a second time
        for pair in range(edges[atom], edges[atom + 1]):
            code, orbitals = encode_cell(matrices.fold, shifts[pair]), masks[pair]
            while orbitals:
                j, orbitals = pop_bit(orbitals)
                row = select_quad(matrices, selection, count, code, second[pair], j // QUAD)
                count += row == count
                for p in range(width):
                    gathered[row, p, j % QUAD] += projections[pair, p, j]
        for i in range(count):
            for p in range(width):
                h = s = broadcast_scalar(0)
                for q in range(width):
                    projection = broadcast_row(gathered[i], QUAD * q)
                    h += corrections[atom, 0, p, q] * projection
                    s += corrections[atom, 1, p, q] * projection
                left[p, 0], left[p, 1] = transpose_tile(h), transpose_tile(s)
            for j in range(i, count):
                h = s = broadcast_scalar(0)
                for p in range(width):
                    projection = broadcast_row(gathered[j], QUAD * p)
                    h += left[p, 0] * projection
                    s += left[p, 1] * projection
                weight = 0.5 if i == j else 1.0
                add_selected_tile(matrices, selection, i, j, HAMILTONIAN, weight * h)
                add_selected_tile(matrices, selection, i, j, OVERLAP, weight * s)
            for p in range(width):
                for j in range(QUAD):
                    gathered[i, p, j] = 0

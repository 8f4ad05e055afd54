"""Finding the atom at a given position in logarithmic time, for the symmetry searches."""

import math
from typing import NamedTuple

import numpy as np

from rosa_sklearn._compile import strict_kernel
from rosa_sklearn.structures._box import Box
from rosa_sklearn.structures._lattice import Floats, Integers, compute_squared_image_length

# Miller indices of a plane so oblique that few atoms of a regular crystal lie on the same one.
_SORT_PLANE = np.array([1.0, 5.0, 23.0])


class AtomLookup(NamedTuple):
    """A cell's atoms, sorted by their phase along the normal of a lattice plane."""

    fractions: Floats
    types: Integers
    cell: Floats
    phases: Floats
    phase_tolerance: float
    tolerance: float  # Å


def build_atom_lookup(box: Box, types: Integers, tolerance: float) -> tuple[AtomLookup, Integers]:
    """Return the lookup table, and the index in `box` of each of its atoms."""
    phases = box.fractions.dot(_SORT_PLANE) % 1
    order = phases.argsort()
    phase_tolerance = tolerance * math.hypot(*box.inverse.dot(_SORT_PLANE).tolist())
    fractions = box.fractions.take(order, axis=0)
    lookup = AtomLookup(
        fractions, types.take(order), box.cell, phases.take(order), phase_tolerance, tolerance
    )
    return lookup, order


@strict_kernel
def find_atom(lookup: AtomLookup, x: float, y: float, z: float, atom_type: int) -> int:
    """Return the index of an atom of `atom_type` at fractional coordinates (x, y, z), or -1."""
    fractions, types, cell, phases, phase_tolerance, tolerance = lookup
    h, k, l = _SORT_PLANE[0], _SORT_PLANE[1], _SORT_PLANE[2]
    min_phase = (h * x + k * y + l * z - phase_tolerance) % 1
    low, high = 0, len(phases)
    while low < high:  # np.searchsorted is slow to compile
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if phases[middle] < min_phase else (low, middle)
    for index in range(low, low + len(phases)):
        wraps = index >= len(phases)
        atom = index - len(phases) if wraps else index
        if phases[atom] + wraps - min_phase > 2 * phase_tolerance:
            break
        if types[atom] == atom_type:
            u, v, w = fractions[atom, 0] - x, fractions[atom, 1] - y, fractions[atom, 2] - z
            if compute_squared_image_length(u, v, w, cell) < tolerance * tolerance:
                return atom
    return -1

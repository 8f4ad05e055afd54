"""Validation of every structure before any computation."""

import math
from dataclasses import replace

import numpy as np
from ase.data import chemical_symbols

from rosa_sklearn._compile import strict_kernel
from rosa_sklearn.structures._box import ATOM_WIDTH, Box
from rosa_sklearn.structures._geometry import Geometry
from rosa_sklearn.structures._lattice import (
    Floats,
    Integers,
    compute_determinant,
    compute_squared_image_length,
    find_nonperiodic_directions,
    reduce_basis,
)
from rosa_sklearn.structures._periodicity import remove_vacuum

# Part of every cache key. Increment it when the result of `validate_geometry`, or the default
# result of `build_standard_cell`, changes.
GEOMETRY_VERSION = 1

MAX_ATOMS = 10_000
MAX_VOLUME = 1e6  # Å³
MAX_DENSITY = 1.0  # atoms per Å³; diamond has 0.18
MAX_COORDINATE = 1e6  # Å
MIN_DISTANCE = 0.5  # Å; H₂ has 0.74
_MAX_OCCUPANCY = 1.01  # rounded occupancies may sum to slightly over 1
# Refinements let the two halves of a split site sum to more: 1.08 in Li₁₀GeP₂S₁₂.
_MAX_SPLIT_SITE_OCCUPANCY = 1.25
_MIN_SPLIT_SITE_DISTANCE = 0.2  # Å


def validate_geometry(geometry: Geometry, *, detect_vacuum: bool = True) -> Geometry:
    """Raise ValueError for an unphysical structure, and determine the periodic directions."""
    periodic_rows = geometry.cell.compress(geometry.pbc, axis=0)
    _check_values(geometry, periodic_rows)
    basis = reduce_basis(periodic_rows)
    _check_lattice(basis)
    if len(basis) < 3:
        cell = geometry.cell.copy()
        cell[~geometry.pbc] = find_nonperiodic_directions(periodic_rows)
        geometry = replace(geometry, cell=cell)
    box = Box.from_geometry(geometry, basis)
    _check_overlap(geometry, box)
    if detect_vacuum:
        geometry = remove_vacuum(geometry, box)
    _check_size(geometry)
    return geometry


def check_atom_count(atom_count: int) -> None:
    if not atom_count:
        raise ValueError("the structure has no atoms")
    if atom_count > MAX_ATOMS:
        raise ValueError(f"the structure has {atom_count:,} atoms, and the limit is {MAX_ATOMS:,}")


def _check_values(geometry: Geometry, periodic_rows: Floats) -> None:
    """Check the ranges of the atomic numbers, coordinates, occupancies and charge."""
    numbers, occupancies = geometry.numbers, geometry.occupancies
    check_atom_count(len(numbers))
    if (atom := _find_out_of_range(numbers.astype(float), 0.0, len(chemical_symbols) - 1.0)) >= 0:
        raise ValueError(f"atom {atom} is a dummy, not a chemical element")
    for name, rows in ("atom", geometry.positions), ("cell vector", periodic_rows):
        if (index := _find_out_of_range(rows.ravel(), -MAX_COORDINATE, MAX_COORDINATE)) >= 0:
            row = index // 3 if name == "atom" else np.flatnonzero(geometry.pbc)[index // 3]
            raise ValueError(
                f"{name} {row} has coordinates that are NaN, infinite or beyond "
                f"{MAX_COORDINATE:,.0f} Å: {rows[index // 3].tolist()}"
            )
    if (atom := _find_out_of_range(occupancies, 0.0, _MAX_OCCUPANCY)) >= 0:
        raise ValueError(f"atom {atom} has an occupancy of {occupancies[atom]:g}, outside (0, 1]")
    if not math.isfinite(geometry.charge):
        raise ValueError(f"the charge must be finite; got {geometry.charge}")


def _check_lattice(basis: Floats) -> None:
    if len(basis) and (length := math.hypot(*basis[0].tolist())) < MIN_DISTANCE:
        raise ValueError(
            f"the cell is flat or too small: each atom is {length:.3g} Å from its periodic image. "
            "Give the cell in Å, and set pbc=False along non-periodic directions"
        )


def _check_overlap(geometry: Geometry, box: Box) -> None:
    """Reject atoms that overlap, unless they are alternatives on a partly occupied site."""
    heights = box.fractions[:, 2] - np.floor(box.fractions[:, 2])
    order = heights.argsort()
    i, j, distance = _find_overlap(
        box.fractions, geometry.occupancies, box.cell, box.inverse_heights, heights, order
    )
    if i >= 0:
        first, second = (
            f"{atom} ({chemical_symbols[geometry.numbers[atom]]})" for atom in sorted([i, j])
        )
        raise ValueError(
            f"atoms {first} and {second} overlap: they are {distance:.3g} Å apart, "
            f"and the limit is {MIN_DISTANCE} Å"
        )


def _check_size(geometry: Geometry) -> None:
    """Check the volume and density. The non-periodic rows must be unit vectors."""
    volume = abs(compute_determinant(geometry.cell))
    for axis, is_periodic in enumerate(geometry.pbc.tolist()):
        if not is_periodic:
            heights = geometry.positions.dot(geometry.cell[axis])
            volume *= heights[heights.argmax()] - heights[heights.argmin()] + ATOM_WIDTH
    if volume > MAX_VOLUME:
        raise ValueError(f"the volume is {volume:,.0f} Å³, and the limit is {MAX_VOLUME:,.0f} Å³")
    if (density := geometry.occupancies.sum() / volume) > MAX_DENSITY:
        raise ValueError(
            f"the density is {density:.3g} atoms per Å³, and the limit is {MAX_DENSITY:g}. "
            "Lengths must be in Å"
        )


@strict_kernel
def _find_out_of_range(values: Floats, low: float, high: float) -> int:
    """Return the index of the first value outside (low, high], or -1."""
    for index in range(len(values)):
        if not low < values[index] <= high:
            return index
    return -1


@strict_kernel
def _find_overlap(
    fractions: Floats,
    occupancies: Floats,
    cell: Floats,
    inverse_heights: Floats,
    heights: Floats,
    order: Integers,
) -> tuple:
    """Sweep over the atoms in `order` of their wrapped `heights` along the third axis.

    Returns two overlapping atoms and their distance, or (-1, -1, 0) if there are none.
    """
    atom_count = len(order)
    for rank in range(atom_count):
        i = np.uint64(order[rank])
        for other_rank in range(rank + 1, rank + atom_count):
            wraps = other_rank >= atom_count
            j = np.uint64(order[np.uint64(other_rank - atom_count if wraps else other_rank)])
            z = heights[j] + wraps - heights[i]
            if z > MIN_DISTANCE * inverse_heights[2]:
                break
            x = fractions[j, 0] - fractions[i, 0]
            if abs(x - np.rint(x)) > MIN_DISTANCE * inverse_heights[0]:
                continue
            square = compute_squared_image_length(x, fractions[j, 1] - fractions[i, 1], z, cell)
            is_split = (
                square > _MIN_SPLIT_SITE_DISTANCE * _MIN_SPLIT_SITE_DISTANCE
                and max(occupancies[i], occupancies[j]) < 1
            )
            limit = _MAX_SPLIT_SITE_OCCUPANCY if is_split else _MAX_OCCUPANCY
            if square < MIN_DISTANCE * MIN_DISTANCE and occupancies[i] + occupancies[j] > limit:
                return np.int64(i), np.int64(j), np.sqrt(square)
    return -1, -1, 0.0

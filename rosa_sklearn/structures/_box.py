"""The cell in which neighbour and symmetry searches run, and the volume that atoms occupy."""

import math
from typing import NamedTuple, Self

import numpy as np

from rosa_sklearn.structures._geometry import Geometry
from rosa_sklearn.structures._lattice import (
    Floats,
    compute_determinant,
    invert_matrix,
    pad_basis,
    reduce_basis,
)

ATOM_WIDTH = 3.0  # Å; a flat sheet's thickness, added to the nuclei's span if non-periodic
SEARCH_MARGIN = 10.0  # Å; larger than any search radius


class Box(NamedTuple):
    """A reduced cell whose non-periodic rows are too long for an image to be in search range."""

    cell: Floats
    inverse: Floats
    fractions: Floats  # the atoms' fractional coordinates
    dimensions: int  # the number of periodic rows

    @classmethod
    def from_geometry(cls, geometry: Geometry, reduced_basis: Floats | None = None) -> Self:
        """Build a box with the periodic rows first; pass `reduced_basis` if already computed."""
        if reduced_basis is None:
            reduced_basis = reduce_basis(geometry.cell.compress(geometry.pbc, axis=0))
        cell = reduced_basis
        if len(reduced_basis) < 3:
            cell = pad_basis(reduced_basis, 2 * np.ptp(geometry.positions) + SEARCH_MARGIN)
        inverse = invert_matrix(cell)
        return cls(cell, inverse, geometry.positions.dot(inverse), len(reduced_basis))

    @property
    def basis(self) -> Floats:
        return self.cell[: self.dimensions]

    @property
    def inverse_heights(self) -> Floats:
        """The maximum change of each fractional coordinate over a distance of 1 Å."""
        return np.hypot.reduce(self.inverse)


def compute_nonperiodic_widths(geometry: Geometry) -> Floats:
    """Return the principal widths along the non-periodic directions, in ascending order.

    Each is √(12 σ² + (3 Å)²): a uniform slab with the nuclei's variance σ², widened by one atom.
    Unlike a bounding box, it does not depend on the orientation.
    """
    if all(geometry.pbc.tolist()):
        return np.empty(0)
    weights = geometry.occupancies / geometry.occupancies.sum()
    heights = geometry.cell[~geometry.pbc] @ geometry.positions.T
    heights -= (heights @ weights)[:, None]
    return np.sqrt(12 * np.linalg.eigvalsh(weights * heights @ heights.T) + ATOM_WIDTH**2)


def compute_occupied_volume(geometry: Geometry, nonperiodic_widths: Floats) -> float:
    """Return the cell's volume, with `nonperiodic_widths` as the non-periodic rows' lengths."""
    return abs(compute_determinant(geometry.cell)) * math.prod(nonperiodic_widths.tolist())

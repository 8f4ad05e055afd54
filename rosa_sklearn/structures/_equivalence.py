"""Mappings between atoms that a translation or a centre of inversion relates."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from rosa_sklearn.structures._box import Box
from rosa_sklearn.structures._checks import validate_geometry
from rosa_sklearn.structures._geometry import Geometry
from rosa_sklearn.structures._primitive import (
    TRANSLATION_TOLERANCE,
    find_primitive_cell,
    label_atom_types,
)
from rosa_sklearn.structures._symmetry import WRAP_OFFSET

_SCREENING_ATOM_COUNT = 4  # atoms that are tested first, which rules out most centres


class Inversion(NamedTuple):
    """In fractional coordinates, 2 `centre` − an atom = its partner + its shift."""

    centre: np.ndarray
    partners: np.ndarray
    shifts: np.ndarray

    def symmetrize_positions(self, geometry: Geometry) -> Geometry:
        """Average each atom's position with its partner's inverted image."""
        images = (2 * self.centre - self.shifts) @ geometry.cell - geometry.positions[self.partners]
        return replace(geometry, positions=(geometry.positions + images) / 2)


def find_inversion(geometry: Geometry) -> Inversion | None:
    """Find an inversion that preserves elements and spins. The atoms must lie inside the cell."""
    fractions = geometry.positions @ np.linalg.inv(geometry.cell)
    types = label_atom_types(geometry.numbers, geometry.spin_down)
    tree = _build_periodic_tree(fractions, types)

    def match_images(translations: np.ndarray, atoms: slice) -> tuple[np.ndarray, ...]:
        """Return the partners, the shifts and whether all `atoms` match, for each translation."""
        images = translations[:, None] - fractions[atoms]
        partners = tree.query(_append_types(images, types[atoms]))[1]
        offsets = images - fractions[partners]
        shifts = np.rint(offsets) * geometry.pbc
        squared_distances = (((offsets - shifts) @ geometry.cell) ** 2).sum(axis=2)
        return partners, shifts, squared_distances.max(axis=1) < TRANSLATION_TOLERANCE**2

    translations = fractions[0] + fractions[types == types[0]]
    # Always select the same one of the cell's eight equivalent centres.
    translations -= np.floor(translations + WRAP_OFFSET) * geometry.pbc
    screening_atoms = slice(None, None, -1 - len(types) // _SCREENING_ATOM_COUNT)
    for translation in translations[match_images(translations, screening_atoms)[2]]:
        partners, shifts, is_match = match_images(translation[None], slice(None))
        if is_match[0]:
            return Inversion(translation / 2, partners[0], shifts[0])
    return None


def map_to_primitive_cell(
    geometry: Geometry, tolerance: float = TRANSLATION_TOLERANCE
) -> tuple[Geometry, np.ndarray]:
    """Return a reduced primitive cell in the input's orientation, and each atom's index in it.

    Its atoms are in the same order as those of `build_standard_cell` with the same `tolerance`.
    """
    box = Box.from_geometry(geometry)
    primitive = find_primitive_cell(geometry, box, tolerance=tolerance)
    if primitive is not geometry:
        inverse = Box.from_geometry(primitive).inverse
        tree = _build_periodic_tree(primitive.positions @ inverse, primitive.numbers)
        _, indices = tree.query(_append_types(geometry.positions @ inverse, geometry.numbers))
        return primitive, indices
    cell = geometry.cell.copy()
    cell[geometry.pbc] = box.basis
    return replace(geometry, cell=cell), np.arange(len(geometry.numbers))


def map_to_validated_atoms(geometry: Geometry, validated_count: int) -> np.ndarray:
    """Return each atom's index among the `validated_count` atoms that `validate_geometry` kept.

    It keeps all of them, unless the structure is a supercell of a cell with vacuum.
    """
    if validated_count == len(geometry.numbers):
        return np.arange(validated_count)
    return map_to_primitive_cell(validate_geometry(geometry, detect_vacuum=False))[1]


def _build_periodic_tree(fractions: np.ndarray, types: np.ndarray) -> KDTree:
    # Wrapped twice, since a tiny negative number first becomes 1.
    return KDTree(_append_types(fractions % 1 % 1, types), boxsize=[1, 1, 1, 0])


def _append_types(fractions: np.ndarray, types: np.ndarray) -> np.ndarray:
    """Add the type as a fourth coordinate, so that the nearest atom is always of the same type."""
    points = np.empty((*fractions.shape[:-1], 4))
    points[..., :3], points[..., 3] = fractions, types
    return points

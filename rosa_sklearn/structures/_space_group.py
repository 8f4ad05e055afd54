"""The space-group type of a crystal or sheet."""

import logging
import math
from functools import cache
from typing import NamedTuple

import moyopy
import numpy as np

from rosa_sklearn.structures._box import Box
from rosa_sklearn.structures._geometry import Geometry
from rosa_sklearn.structures._lattice import compute_determinant, reduce_basis
from rosa_sklearn.structures._neighbours import find_neighbour_pairs
from rosa_sklearn.structures._primitive import TRANSLATION_TOLERANCE
from rosa_sklearn.structures._symmetry import search_operations

_MAX_UNLABELLED_ATOMS = 200  # above this, atoms are labelled by their neighbour counts first
# Approximate translations near the tolerance make the search take cubic time. Above this atom
# count, the tolerance is kept well below that of the primitive-cell search, so none remain.
_MAX_LOOSE_TOLERANCE_ATOMS = 500
_MAX_UNAMBIGUOUS_TOLERANCE = 0.05  # Å; the search needs one far below the distances of atoms
_LABEL_CUTOFF = 4.0  # Å

# moyo warns of operations that do not preserve a supercell's lattice, which are not used here.
logging.getLogger("moyo").setLevel(logging.ERROR)


class SpaceGroup(NamedTuple):
    number: int
    order: int  # of the point group


def find_space_group(geometry: Geometry, tolerance: float) -> SpaceGroup:
    """Find the space group of a primitive cell to within `tolerance` Å.

    A sheet has the group of a widely spaced AA stack of its copies. Wires and molecules have P1.
    """
    if np.count_nonzero(geometry.pbc) < 2:
        return SpaceGroup(1, 1)
    if len(geometry.numbers) > _MAX_LOOSE_TOLERANCE_ATOMS:
        tolerance = min(tolerance, 0.3 * TRANSLATION_TOLERANCE)
    is_ordered = geometry.occupancies.min() >= 1
    is_small = len(geometry.numbers) <= _MAX_UNLABELLED_ATOMS
    if is_ordered and is_small and (group := _identify_unambiguous_group(geometry, tolerance)):
        return group
    box = Box.from_geometry(geometry)
    fractions, types = box.fractions % 1, geometry.numbers
    if not is_ordered:
        fractions, types = _merge_shared_sites(geometry, fractions)
    elif not is_small:
        types = types + 1000 * _count_neighbours(geometry, tolerance)
    cell = moyopy.Cell(box.cell.tolist(), fractions.tolist(), types.tolist())
    return _get_space_group(moyopy.MoyoDataset(cell, symprec=tolerance).number)


def _identify_unambiguous_group(geometry: Geometry, tolerance: float) -> SpaceGroup | None:
    """Return the group, or None if an operation is so near `tolerance` that moyo must decide.

    That is twice as fast as moyo's search, and gives the same result.
    """
    if tolerance > _MAX_UNAMBIGUOUS_TOLERANCE:
        return None
    symmetry, max_deviation = search_operations(geometry, geometry.numbers, 2.0 * tolerance)
    translation_count = np.count_nonzero(symmetry.rotations.trace(axis1=1, axis2=2) == 3)
    if max_deviation > 0.25 * tolerance or translation_count > 1:
        return None
    # The more elongated the cell, the stricter moyo's test of its angles is than this search's.
    basis = reduce_basis(geometry.cell.compress(geometry.pbc, axis=0)).tolist()
    aspect_ratio = math.hypot(*basis[-1]) / math.hypot(*basis[0])
    if max_deviation > 0.7 * tolerance / math.sqrt(aspect_ratio):
        return None
    if symmetry.order == 1:
        return SpaceGroup(1, 1)
    # A left-handed basis is negated, since it would swap the two groups of an enantiomorphic pair.
    sign = math.copysign(1, compute_determinant(geometry.cell))
    number = moyopy.SpaceGroup(
        symmetry.rotations.mT.tolist(),
        (sign * symmetry.translations).tolist(),
        basis=(sign * geometry.cell).tolist(),
    ).number
    return _get_space_group(number)


def _count_neighbours(geometry: Geometry, tolerance: float) -> np.ndarray:
    """Count neighbours inside a radius so far from any distance that equivalent atoms must agree.

    With a defect's neighbours distinguished, the search need not try every atom as an origin.
    """
    pairs = find_neighbour_pairs(geometry, _LABEL_CUTOFF)
    distances = np.sort(np.append(pairs.distances, _LABEL_CUTOFF))
    gap_indices = np.flatnonzero(np.diff(distances) > 8 * tolerance)
    radius = distances[gap_indices[-1]] if len(gap_indices) else 0
    is_inside = pairs.distances <= radius
    atoms = np.concatenate([pairs.first[is_inside], pairs.second[is_inside]])
    return np.bincount(atoms, minlength=len(geometry.numbers))


def _merge_shared_sites(geometry: Geometry, fractions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return one position for each site, and labels that are equal for equal compositions."""
    keys = np.rint(fractions * 1e6).astype(np.int64) % 1_000_000
    _, first_atoms, sites = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    compositions = np.zeros((len(first_atoms), geometry.numbers.max() + 1))
    np.add.at(compositions, (sites, geometry.numbers), geometry.occupancies)
    return fractions[first_atoms], np.unique(compositions.round(6), axis=0, return_inverse=True)[1]


@cache
def _get_space_group(number: int) -> SpaceGroup:
    return SpaceGroup(number, len(moyopy.operations_from_number(number, primitive=True)))

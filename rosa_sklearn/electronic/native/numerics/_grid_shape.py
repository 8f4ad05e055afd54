"""The number of grid points along each axis, and the symmetry operations that preserve the grid."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from rosa_sklearn._compile import in_place_kernel, kernel
from rosa_sklearn.structures import Geometry, Symmetry

SPACING = 0.62  # Bohr
NEAREST = np.array(list(product([-1, 0, 1], repeat=3)))[14:]  # one of each pair of neighbours

# A skewed cell needs fewer points along its edges than their lengths suggest.
_REDUCTION_FACTORS = np.array(list(product([1.0, 0.93, 0.87, 0.81], repeat=3)))
# A rotation may need equal counts on these axes, and a screw axis or glide plane these divisors.
_EQUAL_AXES = np.array([[0, 0, 0], [1, 1, 0], [1, 0, 1], [0, 1, 1], [1, 1, 1]], bool)
_DIVISORS = np.array([1, 2, 3, 4, 6])
_WRAP_OFFSET, _TIE_WEIGHTS = 0.0371, np.array([0.1414, 0.1732, 0.2236])  # no simple fractions
_UNSPLIT = np.ones(3, int)
_IDENTITY = np.eye(3, dtype=int)[None], np.zeros((1, 3), int)


class GridShape(NamedTuple):
    """Operation g maps the point with the indices n to n @ rotations[g] + shifts[g]."""

    shape: np.ndarray
    origin: np.ndarray  # the first point, in lattice vectors
    splits: np.ndarray  # 2 on an axis of which only the first half is integrated
    rotations: np.ndarray
    shifts: np.ndarray


def choose_grid_shape(box: Geometry, inverse: np.ndarray, centre: np.ndarray | None) -> GridShape:
    """Return the grid with the fewest points that aliases no wavelength longer than the spacing.

    Given a `centre` of inversion, one half of the cell maps onto the other (definition 1).
    `inverse` is that of the cell.
    """
    shapes, splits = _list_shapes(box.cell), np.ones(3, int)
    if centre is not None and box.pbc.any():
        splits[(shapes[0] * box.pbc).argmax()] = 2
        shapes += shapes % splits
    shape = shapes[_find_smallest_shape(shapes, inverse)]
    origin = np.zeros(3) if centre is None else (centre + (splits - 1) / (2 * shape)) * box.pbc
    return GridShape(shape, origin, splits, *_IDENTITY)


def choose_symmetric_grid_shape(
    box: Geometry, inverse: np.ndarray, symmetry: Symmetry, centre: np.ndarray | None
) -> GridShape:
    """Return the fine enough grid with the fewest points that are inequivalent under `symmetry`."""
    if centre is None:
        # An atom of the highest site symmetry, chosen whatever the order of the atoms.
        fractions = box.positions.dot(inverse)
        scores = (symmetry.permutations == symmetry.permutations[0]).sum(axis=0)
        scores = scores + ((fractions + _WRAP_OFFSET) % 1 * box.pbc).dot(_TIE_WEIGHTS)
        mean = symmetry.translations.sum(axis=0) / symmetry.order
        origins = np.array([np.where(box.pbc, fractions[scores.argmax()], mean), mean])
    else:
        origins = centre[None]  # about it, every translation is half a lattice vector
    shape, origin, rotations, shifts = _find_cheapest_grid(
        _list_shapes(box.cell), inverse, origins, symmetry.rotations, symmetry.translations
    )
    return GridShape(shape, origin, _UNSPLIT, rotations, shifts)


def _list_shapes(cell: np.ndarray) -> np.ndarray:
    counts = [math.hypot(*edge) / SPACING for edge in cell.tolist()]
    return np.ceil(_REDUCTION_FACTORS * counts - 1e-6).astype(int)


@in_place_kernel
def _is_fine_enough(shape: np.ndarray, inverse: np.ndarray) -> bool:
    for n in range(len(NEAREST)):
        i, j, k = shape[0] * NEAREST[n, 0], shape[1] * NEAREST[n, 1], shape[2] * NEAREST[n, 2]
        squared_length = 0.0
        for v in range(3):
            squared_length += (i * inverse[v, 0] + j * inverse[v, 1] + k * inverse[v, 2]) ** 2
        if squared_length * SPACING**2 <= 1 - 1e-5:
            return False
    return True


@in_place_kernel
def _find_smallest_shape(shapes: np.ndarray, inverse: np.ndarray) -> int:
    best, min_size = 0, 1 << 62
    for index in range(len(shapes)):
        size = shapes[index, 0] * shapes[index, 1] * shapes[index, 2]
        if size < min_size and _is_fine_enough(shapes[index], inverse):
            best, min_size = index, size
    return best


@kernel
def _find_cheapest_grid(
    shapes: np.ndarray,
    inverse: np.ndarray,
    origins: np.ndarray,
    rotations: np.ndarray,
    translations: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Enlarge the smallest and the largest of `shapes` in each way that can gain an operation."""
    smallest, group_order = _find_smallest_shape(shapes, inverse), len(rotations)
    # Entry `best` is the best candidate so far, and the other entry is the current one.
    shape, origin = np.empty((2, 3), np.intp), np.empty((2, 3))
    matrices = np.empty((2, group_order, 3, 3), np.intp)
    shifts = np.empty((2, group_order, 3), np.intp)
    best, best_order, min_cost = 0, 0, 1e300
    for candidate in range(len(_DIVISORS) * 2 * len(_EQUAL_AXES) * len(origins)):
        index, origin_index = divmod(candidate, len(origins))
        divisor = _DIVISORS[index // (2 * len(_EQUAL_AXES))]
        base = shapes[0 if index // len(_EQUAL_AXES) % 2 else smallest]
        is_equal, n, o = _EQUAL_AXES[index % len(_EQUAL_AXES)], shape[1 - best], origin[1 - best]
        common = max(base[0] * is_equal[0], base[1] * is_equal[1], base[2] * is_equal[2])
        for v in range(3):
            n[v] = -(-(common if is_equal[v] else base[v]) // divisor) * divisor
            # Move the origin by whole steps to the corner, so that the grid ends at any walls.
            o[v] = origins[origin_index, v] - np.rint(origins[origin_index, v] * n[v]) / n[v]
        size, order = n[0] * n[1] * n[2], 0
        if size >= min_cost * group_order or (index and not _is_fine_enough(n, inverse)):
            continue
        for g in range(group_order):
            is_preserved = True
            for j in range(3):
                shift = translations[g, j] - o[j]
                for i in range(3):
                    shift += o[i] * rotations[g, i, j]
                    entry = rotations[g, i, j] * n[j] / n[i]
                    matrices[1 - best, order, i, j] = np.rint(entry)
                    is_preserved &= abs(entry - np.rint(entry)) < 1e-6
                shifts[1 - best, order, j] = np.rint(shift * n[j])
                is_preserved &= abs(shift * n[j] - np.rint(shift * n[j])) < 1e-6
            order += is_preserved
        if size / order < min_cost - 1e-6:
            best, best_order, min_cost = 1 - best, order, size / order
    return shape[best], origin[best], matrices[best, :best_order], shifts[best, :best_order]

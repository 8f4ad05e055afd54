"""The space-group operations of an ordered cell, and exact symmetrization.

moyopy finds the operations too, but also standardizes the cell and gives no atom permutations.
`benchmarks/speed_classical.py` compares the two.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rosa_sklearn._compile import strict_kernel
from rosa_sklearn.structures._atom_lookup import AtomLookup, build_atom_lookup, find_atom
from rosa_sklearn.structures._box import SEARCH_MARGIN, Box
from rosa_sklearn.structures._geometry import Geometry
from rosa_sklearn.structures._lattice import (
    Booleans,
    Floats,
    Integers,
    compute_cell_reduction_matrix,
    compute_squared_length,
    dot_rows,
    find_lattice_rotations,
    invert_matrix,
)
from rosa_sklearn.structures._primitive import TRANSLATION_TOLERANCE, label_atom_types

# Translations are wrapped into [-WRAP_OFFSET, 1 - WRAP_OFFSET). The offset is not near a simple
# fraction, so rounding errors do not affect the result.
WRAP_OFFSET = 0.0371
_MAX_PERMUTATION_ENTRIES = 2**18  # operations × atoms, which is quadratic in a supercell's size
_BASE_THREE_DIGITS = 3.0 ** np.arange(9)


class Symmetry(NamedTuple):
    """A group of operations, the identity first.

    With the atoms' fractional coordinates f as rows, operation g satisfies
    ``f[i] @ rotations[g] + translations[g] == f[permutations[g, i]] + shifts[g, i]``.
    """

    rotations: Integers  # (operations, 3, 3)
    translations: Floats  # (operations, 3)
    permutations: Integers  # (operations, atoms)
    shifts: Integers  # (operations, atoms, 3); zero along non-periodic directions

    @property
    def order(self) -> int:
        return len(self.rotations)

    def select_operations(self, mask: Booleans) -> Symmetry:
        """Return the operations selected by `mask`, which must form a subgroup."""
        return Symmetry(*(array.compress(mask, axis=0) for array in self))

    def symmetrize_geometry(self, geometry: Geometry) -> Geometry:
        """Average the positions and the metric over the group, so that it holds to rounding.

        The cell keeps its orientation: a lower triangular cell stays lower triangular.
        """
        if self.order == 1:
            return geometry
        fractions = geometry.positions.dot(invert_matrix(geometry.cell))
        mean_fractions, metric = np.zeros(fractions.shape), np.zeros((3, 3))
        _average_over_group(*self, fractions, geometry.cell, mean_fractions, metric)
        cell = geometry.cell.copy()
        _apply_metric(metric, cell)
        return Geometry(geometry.numbers, mean_fractions.dot(cell), cell, *geometry.fields()[3:])


def find_symmetry(geometry: Geometry, tolerance: float = TRANSLATION_TOLERANCE) -> Symmetry:
    """Find the operations that preserve the cell, the elements and the spins to `tolerance` Å.

    Non-periodic rows must be orthogonal to the periodic ones; an operation may reverse them, or
    swap two of equal length. If the operations within `tolerance` do not form a group, the most
    accurate ones that do are returned. A non-primitive cell's group includes its translations,
    except that a large supercell gets only the site symmetry of one atom, to bound the memory.

    Examples
    --------
    >>> from ase.build import bulk
    >>> from rosa_sklearn.io import to_validated_geometry
    >>> find_symmetry(to_validated_geometry(bulk("Si"))).order
    48
    """
    types = label_atom_types(geometry.numbers, geometry.spin_down)
    return search_operations(geometry, types, tolerance)[0]


def search_operations(
    geometry: Geometry, types: Integers, tolerance: float
) -> tuple[Symmetry, float]:
    """Return the group that preserves `types`, and the largest deviation within `tolerance` Å.

    The deviation covers the operations that were excluded to close the group, too.
    """
    pbc = geometry.pbc
    transform = compute_cell_reduction_matrix(geometry.cell, pbc)
    cell = transform.dot(geometry.cell)
    lengths = np.hypot.reduce(cell, axis=1)
    rotations, lattice_deviations = find_lattice_rotations(
        cell, pbc, tolerance * lengths, permute_nonperiodic=True
    )
    dimensions = sum(pbc.tolist())
    if dimensions < 3:
        # The lookup wraps every axis, so the non-periodic rows are stretched beyond the atoms.
        min_length = 4 * np.ptp(geometry.positions) + SEARCH_MARGIN
        cell[~pbc] *= min_length / lengths[~pbc].min()
    inverse = invert_matrix(cell)
    box = Box(cell, inverse, geometry.positions.dot(inverse), dimensions)

    # An atom within `tolerance` of the mean translation is within twice that of the anchor's.
    lookup, order = build_atom_lookup(box, types, 2 * tolerance)
    anchor = int(np.bincount(types).take(lookup.types).argmin())
    (targets,) = (lookup.types == lookup.types[anchor]).nonzero()
    max_operations = max(len(rotations), _MAX_PERMUTATION_ENTRIES // len(types))
    capacity = min(len(rotations) * len(targets), max_operations) + 1
    rotation_indices, deviations = np.empty(capacity, np.int64), np.empty(capacity)
    permutations = np.empty((capacity, len(types)), np.int64)
    inputs = lookup, rotations, lattice_deviations, tolerance, anchor
    count = _find_operations(*inputs, targets, rotation_indices, permutations, deviations)
    if count == capacity:
        targets = np.array([anchor])
        count = _find_operations(*inputs, targets, rotation_indices, permutations, deviations)

    ranking = deviations[:count].argsort()
    products, identity = _build_multiplication_table(rotations.tobytes())
    members = _grow_group(ranking, rotation_indices, permutations, anchor, products, identity)
    rotations = invert_matrix(transform) @ rotations.take(rotation_indices[members], 0) @ transform
    symmetry = Symmetry(
        rotations.astype(np.int64),
        np.empty((len(members), 3)),
        np.empty((len(members), len(types)), np.int64),
        np.empty((len(members), len(types), 3), np.int64),
    )
    fractions = geometry.positions.dot(invert_matrix(geometry.cell))
    _complete_operations(fractions, pbc, order, permutations.take(members, 0), *symmetry)
    return symmetry, tolerance * deviations[ranking[-1]]


@lru_cache(maxsize=512)
def _build_multiplication_table(rotation_bytes: bytes) -> tuple[Integers, int]:
    """Return the index of each product of two rotations (-1 if absent), and the identity's."""
    rotations = np.frombuffer(rotation_bytes).reshape(-1, 3, 3)
    keys = rotations.reshape(-1, 9) @ _BASE_THREE_DIGITS
    products = rotations[:, None] @ rotations
    product_keys = products.reshape(len(keys), len(keys), 9) @ _BASE_THREE_DIGITS
    indices = (product_keys[..., None] == keys).argmax(axis=2)
    indices[(rotations[indices] != products).any(axis=(2, 3))] = -1
    return indices, int((rotations == np.eye(3)).all(axis=(1, 2)).argmax())


@strict_kernel
def _find_operations(
    lookup: AtomLookup,
    rotations: Floats,
    lattice_deviations: Floats,
    tolerance: float,
    anchor: int,
    targets: Integers,
    rotation_indices: Integers,
    permutations: Integers,
    deviations: Floats,
) -> int:
    """Test each rotation with each translation that maps `anchor` to one of `targets`.

    Fills in the last three arrays, and returns the number of operations; stops if they are full.
    A deviation is the largest error of the lattice or an atom, in units of `tolerance`.
    """
    fractions, types = lookup.fractions, lookup.types
    atom_count = len(types)
    images = np.empty((atom_count, 3))
    count = last_mismatch = 0
    for rotation in range(len(rotations)):
        for target in targets:
            for offset in range(atom_count):
                # Start at the atom that ruled out the last candidate: a defect rules out most.
                i = (last_mismatch + offset) % atom_count
                for axis in range(3):
                    images[i, axis] = fractions[target, axis]
                    for row in range(3):
                        difference = fractions[i, row] - fractions[anchor, row]
                        images[i, axis] += difference * rotations[rotation, row, axis]
                j = find_atom(lookup, images[i, 0], images[i, 1], images[i, 2], types[i])
                if j < 0:
                    last_mismatch = i
                    break
                permutations[count, i] = j
            else:
                deviation = _compute_deviation(images, permutations[count], lookup) / tolerance
                deviations[count] = max(deviation, lattice_deviations[rotation])
                rotation_indices[count] = rotation
                count += deviation < 1
                if count == len(deviations):
                    return count
    return count


@strict_kernel
def _compute_deviation(images: Floats, permutation: Integers, lookup: AtomLookup) -> float:
    """Return the largest residual about the mean, in Å. Overwrites `images` with residuals."""
    atom_count = len(permutation)
    for axis in range(3):
        total = 0.0
        for i in range(atom_count):
            residual = images[i, axis] - lookup.fractions[permutation[i], axis]
            images[i, axis] = residual - np.rint(residual)
            total += images[i, axis]
        for i in range(atom_count):
            images[i, axis] -= total / atom_count
    max_square = 0.0
    for i in range(atom_count):
        square = compute_squared_length(images[i, 0], images[i, 1], images[i, 2], lookup.cell)
        max_square = max(max_square, square)
    return np.sqrt(max_square)


@strict_kernel
def _grow_group(
    candidates: Integers,
    rotation_indices: Integers,
    permutations: Integers,
    anchor: int,
    products: Integers,
    identity: int,
) -> Integers:
    """Add each of `candidates` as a generator, unless it generates a missing operation.

    Returns the indices of the group's operations, the identity first.
    """
    count = len(candidates)
    # An operation is determined by its rotation and the image of `anchor`.
    operation_table = np.empty((len(products), permutations.shape[1]), np.int64)
    for rotation in range(operation_table.shape[0]):
        for image in range(operation_table.shape[1]):
            operation_table[rotation, image] = -1
    members, generators = np.empty(count, np.int64), np.empty(count, np.int64)
    is_member = np.empty(count, np.int64)
    for operation in range(count):
        operation_table[rotation_indices[operation], permutations[operation, anchor]] = operation
        is_member[operation] = 0
    members[0] = operation_table[identity, anchor]
    is_member[members[0]] = 1
    group_order, generator_count = 1, 0
    for candidate in candidates:
        if is_member[candidate]:
            continue
        generators[generator_count] = candidate
        new_order, pair, product = group_order, 0, 0
        while product >= 0 and pair < new_order * (generator_count + 1):
            first = members[pair // (generator_count + 1)]
            second = generators[pair % (generator_count + 1)]
            rotation = products[rotation_indices[first], rotation_indices[second]]
            image = permutations[second, permutations[first, anchor]]
            product = operation_table[rotation, image] if rotation >= 0 else -1
            if product >= 0 and not is_member[product]:
                is_member[product], members[new_order] = 1, product
                new_order += 1
            pair += 1
        if product >= 0:
            group_order, generator_count = new_order, generator_count + 1
        for index in range(group_order, new_order):
            is_member[members[index]] = 0
    return members[:group_order]


@strict_kernel
def _complete_operations(
    fractions: Floats,
    pbc: Booleans,
    order: Integers,
    sorted_permutations: Integers,
    rotations: Integers,
    translations: Floats,
    permutations: Integers,
    shifts: Integers,
) -> None:
    """Fill in the last three arrays. `sorted_permutations` index the atoms sorted by `order`."""
    atom_count = len(order)
    for g in range(len(rotations)):
        for i in range(atom_count):
            permutations[g, order[i]] = order[sorted_permutations[g, i]]
        for axis in range(3):
            # The least-squares translations compose exactly, even if atoms are slightly displaced.
            total = first_offset = 0.0
            for i in range(atom_count):
                offset = -fractions[permutations[g, i], axis]
                for row in range(3):
                    offset += fractions[i, row] * rotations[g, row, axis]
                if i == 0:
                    first_offset = offset
                shifts[g, i, axis] = np.rint(offset - first_offset) if pbc[axis] else 0.0
                total += shifts[g, i, axis] - offset
            wrap = math.floor(total / atom_count + WRAP_OFFSET) if pbc[axis] else 0
            translations[g, axis] = total / atom_count - wrap
            for i in range(atom_count):
                shifts[g, i, axis] -= wrap


@strict_kernel
def _average_over_group(
    rotations: Integers,
    translations: Floats,
    permutations: Integers,
    shifts: Integers,
    fractions: Floats,
    cell: Floats,
    mean_fractions: Floats,
    mean_metric: Floats,
) -> None:
    """Accumulate the mean of the transformed `fractions`, and of the metric of `cell`."""
    weight = 1 / len(rotations)
    rotated_cell = np.empty((3, 3))
    for g in range(len(rotations)):
        for axis in range(3):
            for i in range(len(fractions)):
                image = translations[g, axis] - shifts[g, i, axis]
                for row in range(3):
                    image += fractions[i, row] * rotations[g, row, axis]
                mean_fractions[permutations[g, i], axis] += weight * image
            for i in range(3):
                rotated_cell[i, axis] = 0.0
                for row in range(3):
                    rotated_cell[i, axis] += rotations[g, i, row] * cell[row, axis]
        for i in range(3):
            for j in range(3):
                mean_metric[i, j] += weight * dot_rows(rotated_cell, i, j)


@strict_kernel
def _apply_metric(metric: Floats, cell: Floats) -> None:
    """Adjust each row of `cell`, within the span of it and the earlier rows, to match `metric`."""
    frame, cholesky = np.empty((3, 3)), np.empty((3, 3))
    for i in range(3):
        for axis in range(3):
            frame[i, axis], cell[i, axis] = cell[i, axis], 0.0
        for j in range(i + 1):
            # One step of Gram-Schmidt on `frame`, and one of the Cholesky factorization.
            projection, entry = dot_rows(frame, i, j), metric[i, j]
            for k in range(j):
                entry -= cholesky[i, k] * cholesky[j, k]
            cholesky[i, j] = entry / cholesky[j, j] if j < i else np.sqrt(entry)
            for axis in range(3):
                if j < i:
                    frame[i, axis] -= projection * frame[j, axis]
                else:
                    frame[i, axis] /= np.sqrt(projection)
                cell[i, axis] += cholesky[i, j] * frame[j, axis]

"""The smallest cell whose repetition gives a structure."""

import math

import numpy as np

from rosa_sklearn._compile import strict_kernel
from rosa_sklearn.structures._atom_lookup import AtomLookup, build_atom_lookup, find_atom
from rosa_sklearn.structures._box import Box
from rosa_sklearn.structures._geometry import Geometry
from rosa_sklearn.structures._lattice import Integers, compute_row_echelon_form, reduce_basis

TRANSLATION_TOLERANCE = 1e-3  # Å
# Å. Fractional coordinates rounded to four decimals move copies apart by up to 1e-4 of each edge.
ROUNDED_TRANSLATION_TOLERANCE = 1e-2
_MAX_GENERATORS = 64  # each generator at least doubles the group


def find_primitive_cell(
    geometry: Geometry, box: Box, magnetic: bool = False, tolerance: float = TRANSLATION_TOLERANCE
) -> Geometry:
    """Merge the atoms that a translation relates to within `tolerance` Å.

    Returns `geometry` itself if there is no such translation. Opposite spins are distinguished
    only if `magnetic`.
    """
    spin_down = geometry.spin_down if magnetic else None
    types = label_atom_types(geometry.numbers, spin_down)
    if geometry.occupancies.min() < 1:
        labels = types + 1000 * np.rint(geometry.occupancies * 1e6)
        types = np.unique(labels, return_inverse=True)[1]
    type_counts = np.bincount(types)
    max_copies = math.gcd(*type_counts.tolist())
    if max_copies == 1:
        return geometry

    lookup, order = build_atom_lookup(box, types, tolerance)
    anchor = int(type_counts.take(lookup.types).argmin())
    generators = np.zeros((_MAX_GENERATORS, 3), np.int64)
    representatives = np.arange(len(types))
    generator_count = _find_translations(lookup, anchor, max_copies, generators, representatives)
    if not generator_count:
        return geometry

    generators = np.vstack([max_copies * np.eye(3, dtype=np.int64), generators[:generator_count]])
    transform = compute_row_echelon_form(generators)[0][:3] / max_copies
    copy_count = round(1 / abs(transform.diagonal().prod()))
    kept = np.flatnonzero(representatives == np.arange(len(types)))
    if len(kept) * copy_count != len(types):
        return geometry  # partly occupied sites coincide, so the mapping is not one-to-one

    cell = box.cell.copy()
    cell[: box.dimensions] = reduce_basis(transform[: box.dimensions] @ box.cell)
    positions = geometry.positions[order]
    # The mean of the copies does not depend on the order of the atoms.
    offsets = (positions - positions[representatives]) @ np.linalg.inv(cell)
    np.add.at(positions, representatives, (offsets - np.rint(offsets)) @ cell / copy_count)
    cell[box.dimensions :] /= np.linalg.norm(cell[box.dimensions :], axis=1, keepdims=True)
    kept = kept[np.argsort(order[kept])]
    return Geometry(
        geometry.numbers[order[kept]],
        positions[kept],
        cell,
        np.arange(3) < box.dimensions,
        geometry.occupancies[order[kept]],
        geometry.charge / copy_count,
        None if spin_down is None else spin_down[order[kept]],
    )


def label_atom_types(numbers: Integers, spin_down: np.ndarray | None) -> Integers:
    """Return integer labels that are equal for atoms of the same element and spin."""
    return numbers if spin_down is None else numbers + 200 * spin_down


@strict_kernel
def _find_translations(
    lookup: AtomLookup,
    anchor: int,
    max_copies: int,
    generators: Integers,
    representatives: Integers,
) -> int:
    """Fill in `generators` and each atom's representative; return the number of generators.

    A translation maps `anchor` to an atom of the same type. It is rounded to an exact multiple of
    1 / `max_copies`, the unit of `generators`, so the result does not depend on `anchor`.
    """
    fractions, types = lookup.fractions, lookup.types
    atom_count = len(types)
    images, shift = np.empty(atom_count, np.int64), np.empty(3)
    generator_count = last_mismatch = 0
    for target in range(atom_count):
        if types[target] != types[anchor]:
            continue
        if _find_root(representatives, target) == _find_root(representatives, anchor):
            continue
        for axis in range(3):
            step = np.rint((fractions[target, axis] - fractions[anchor, axis]) * max_copies)
            generators[generator_count, axis] = step % max_copies
            shift[axis] = step / max_copies
        # Test the anchor, then the atom that ruled out the last candidate: a defect rules out all.
        for offset in range(-1, atom_count):
            i = anchor if offset < 0 else (last_mismatch + offset) % atom_count
            x, y, z = fractions[i, 0], fractions[i, 1], fractions[i, 2]
            images[i] = find_atom(lookup, x + shift[0], y + shift[1], z + shift[2], types[i])
            if offset < 0 and images[i] != target:
                break
            if images[i] < 0:
                last_mismatch = i
                break
        else:
            generator_count += 1
            for i in range(atom_count):
                root = _find_root(representatives, images[i])
                representatives[_find_root(representatives, i)] = root
    for i in range(atom_count):
        representatives[i] = _find_root(representatives, i)
    return generator_count


@strict_kernel
def _find_root(parents: Integers, atom: int) -> int:
    """Return the root of `atom` in a disjoint-set forest, with path halving."""
    while parents[atom] != atom:
        parents[atom] = parents[parents[atom]]
        atom = parents[atom]
    return atom

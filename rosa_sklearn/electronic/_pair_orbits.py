"""Pairs of atoms under the symmetry operations that reduced the k-mesh.

A block of a real-space matrix, summed over the irreducible k-points only, becomes the sum over the
whole mesh by M[a, b] = mean over the operations g of D(g)ᵀ M[g a, g b] D(g).
"""

from typing import NamedTuple

import numpy as np

from rosa_sklearn._compile import in_place_kernel
from rosa_sklearn.electronic._driver import OneShotStep

_ZERO_TOLERANCE = 1e-6  # most entries of a rotation about a Cartesian axis are 0


class PairOrbits(NamedTuple):
    """The requested pairs and all their images, each in one direction only."""

    pairs: np.ndarray  # columns: the two atoms, the second's lattice shift, orbit and block offset
    element_count: int  # of all the pairs' blocks
    images: np.ndarray  # [orbit, operation]: the image's index in `pairs`, or ~index if reversed
    harmonic_rotations: np.ndarray  # D of each of those operations
    orbit_indices: np.ndarray  # of each requested pair


def find_pair_orbits(
    step: OneShotStep,
    first: np.ndarray,
    second: np.ndarray,
    vectors: np.ndarray,
    orbital_starts: np.ndarray,
) -> PairOrbits:
    """Group the pairs into orbits. Shifts that differ by the k-mesh's supercell are equal."""
    assert step.populations is not None
    rotations, permutations, harmonic_rotations = step.symmetry[:3]
    partners = step.populations.atoms.take(step.populations.images.take(orbital_starts[:-1]))
    if step.states[0].coefficients is not None:
        # The states already have a definite parity, so only the proper rotations are averaged. The
        # improper ones, which follow them, only identify equivalent pairs.
        is_proper = np.linalg.det(rotations) > 0
        rotations, permutations = rotations[is_proper], permutations[is_proper]
        rotations = np.concatenate([rotations, -rotations])
        permutations = np.concatenate([permutations, partners.take(permutations)])
        harmonic_rotations = harmonic_rotations[is_proper]
    atom_count = len(partners)
    inverse, mesh_size = np.linalg.inv(step.box.cell), np.asarray(step.mesh.size)
    lookup = np.zeros((atom_count, atom_count, mesh_size.prod()), np.int32)
    images = np.empty((len(first), len(harmonic_rotations)), np.int64)
    pairs = np.empty((min(images.size, lookup.size), 7), np.int64)
    orbit_indices = np.empty(len(first), np.int64)
    pair_count, orbit_count, element_count = _list_orbits(
        np.array([first, second]),
        np.ascontiguousarray(vectors),
        step.box.positions @ inverse,
        rotations @ inverse,
        permutations,
        orbital_starts,
        mesh_size,
        lookup,
        pairs,
        images,
        orbit_indices,
    )
    return PairOrbits(
        pairs[:pair_count], element_count, images[:orbit_count], harmonic_rotations, orbit_indices
    )


@in_place_kernel
def _list_orbits(
    atoms: np.ndarray,
    vectors: np.ndarray,
    fractions: np.ndarray,
    transforms: np.ndarray,
    permutations: np.ndarray,
    orbital_starts: np.ndarray,
    mesh_size: np.ndarray,
    lookup: np.ndarray,
    pairs: np.ndarray,
    images: np.ndarray,
    orbit_indices: np.ndarray,
) -> tuple[int, int, int]:
    """Fill in the last four arrays, and return the numbers of pairs, orbits and block elements.

    `transforms` rotate a Cartesian vector and convert it to fractional coordinates. `lookup` holds
    a pair's index plus 1, negated for its reverse. Operations beyond the columns of `images` add no
    pair, and only point `lookup` to the orbit's first.
    """
    pair_count = orbit_count = element_count = 0
    for requested in range(len(vectors)):
        for g in range(len(transforms)):
            a, b = permutations[g, atoms[0, requested]], permutations[g, atoms[1, requested]]
            cell = reversed_cell = 0
            for axis in range(3):
                shift = fractions[a, axis] - fractions[b, axis]
                for n in range(3):
                    shift += vectors[requested, n] * transforms[g, n, axis]
                size = mesh_size[axis]
                steps = np.int64(np.floor(shift + 0.5)) % size
                cell, reversed_cell = cell * size + steps, reversed_cell * size + -steps % size
            entry = int(lookup[a, b, cell])
            if entry and g == 0:  # the identity: this orbit is already listed
                orbit_indices[requested] = pairs[abs(entry) - 1, 5]
                break
            if g >= images.shape[1]:
                if not entry:
                    lookup[a, b, cell] = lookup[b, a, reversed_cell] = images[orbit_count, 0] + 1
                continue
            if not entry:
                pairs[pair_count, 6] = element_count
                height = orbital_starts[a + 1] - orbital_starts[a]
                element_count += height * (orbital_starts[b + 1] - orbital_starts[b])
                pairs[pair_count, 0], pairs[pair_count, 1], pairs[pair_count, 5] = a, b, orbit_count
                remainder = cell
                for axis in range(2, -1, -1):
                    remainder, pairs[pair_count, 2 + axis] = divmod(remainder, mesh_size[axis])
                entry = pair_count = pair_count + 1
                lookup[b, a, reversed_cell] = -entry
                lookup[a, b, cell] = entry
            images[orbit_count, g] = entry - 1 if entry > 0 else entry
        else:
            orbit_indices[requested] = orbit_count
            orbit_count += 1
    return pair_count, orbit_count, element_count


def sum_symmetrized_blocks(
    blocks: np.ndarray, orbits: PairOrbits, harmonics: np.ndarray, orbital_starts: np.ndarray
) -> np.ndarray:
    """Return Σ D H, Σ D S, Σ P Pᵀ, Σ D², Σ H² and Σ S² over each requested pair's block.

    The columns of `blocks` are the symmetric matrices D, H and S, then P and its transpose.
    """
    size = (orbital_starts[1:] - orbital_starts[:-1]).max()
    sums = np.zeros((len(orbits.images), 6))
    _sum_orbits(
        blocks,
        orbits.pairs,
        orbits.images,
        orbits.harmonic_rotations,
        harmonics,
        orbital_starts,
        np.empty((2, size, size, 5), np.float32),
        sums,
    )
    return sums.take(orbits.orbit_indices, axis=0)


@in_place_kernel
def _sum_orbits(
    blocks: np.ndarray,
    pairs: np.ndarray,
    images: np.ndarray,
    rotations: np.ndarray,
    harmonics: np.ndarray,
    orbital_starts: np.ndarray,
    scratch: np.ndarray,
    sums: np.ndarray,
) -> None:
    partial, mean = scratch[0], scratch[1]
    scale = np.float32(1 / images.shape[1])
    for orbit in range(len(images)):
        first, second = pairs[images[orbit, 0], 0], pairs[images[orbit, 0], 1]
        row_start, column_start = orbital_starts[first], orbital_starts[second]
        height = orbital_starts[first + 1] - row_start
        width = orbital_starts[second + 1] - column_start
        _clear_block(mean, height, width)
        for g in range(images.shape[1]):
            image = images[orbit, g]
            is_reversed = image < 0  # then the block is transposed, and P changes places with Pᵀ
            start = pairs[~image if is_reversed else image, 6]
            row_stride, column_stride = (1, height) if is_reversed else (width, 1)
            _clear_block(partial, height, width)
            for i in range(height):
                harmonic = harmonics[row_start + i]
                for other in _get_shell_harmonics(harmonic):
                    factor = rotations[g, other, harmonic]
                    if abs(factor) > _ZERO_TOLERANCE:
                        index = start + (i + other - harmonic) * row_stride
                        for j in range(width):
                            source = np.uint64(index + j * column_stride)
                            for n in range(3):
                                partial[i, j, n] += factor * blocks[source, n]
                            partial[i, j, 3] += factor * blocks[source, 3 + is_reversed]
                            partial[i, j, 4] += factor * blocks[source, 4 - is_reversed]
            for j in range(width):
                harmonic = harmonics[column_start + j]
                for other in _get_shell_harmonics(harmonic):
                    factor = rotations[g, other, harmonic]
                    if abs(factor) > _ZERO_TOLERANCE:
                        column = np.uint64(j + other - harmonic)
                        for i in range(height):
                            for n in range(5):
                                mean[i, j, n] += scale * factor * partial[i, column, n]
        for i in range(height):
            for j in range(width):
                sums[orbit, 0] += mean[i, j, 0] * mean[i, j, 1]
                sums[orbit, 1] += mean[i, j, 0] * mean[i, j, 2]
                sums[orbit, 2] += mean[i, j, 3] * mean[i, j, 4]
                for n in range(3):
                    sums[orbit, 3 + n] += mean[i, j, n] ** 2


@in_place_kernel
def _get_shell_harmonics(harmonic: int) -> range:
    """Return the indices l² + l + m of all the harmonics with the l of this one."""
    l = (harmonic >= 1) + (harmonic >= 4) + (harmonic >= 9)
    return range(l * l, (l + 1) * (l + 1))


@in_place_kernel
def _clear_block(block: np.ndarray, height: int, width: int) -> None:
    for i in range(height):
        for j in range(width):
            for n in range(block.shape[2]):
                block[i, j, n] = 0

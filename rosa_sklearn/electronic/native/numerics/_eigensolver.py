"""H c = ε S c at each k-point, in the single precision that the matrices have."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rosa_sklearn._compile import kernel
from rosa_sklearn.electronic.native.numerics._cholesky import (
    back_transform,
    reduce_to_standard_form,
)
from rosa_sklearn.electronic.native.numerics._hermitian import diagonalise_hermitian
from rosa_sklearn.electronic.native.numerics._lattice_matrix import (
    LatticeMatrices,
    compute_bloch_sums,
)
from rosa_sklearn.electronic.native.numerics._parity import (
    EVEN,
    ODD,
    UNSPLIT,
    Parity,
    project_on_sector,
)

# In a dense metal some sums of orbitals nearly vanish, and rounding could give them any energy.
# A small overlap at a high energy moves them there, and does not affect the physical levels.
_OVERLAP_REGULARIZER, _REGULARIZER_ENERGY = 4e-6, 5.0
_REGULARIZERS = np.array([_OVERLAP_REGULARIZER * _REGULARIZER_ENERGY, _OVERLAP_REGULARIZER])
_BATCH_ELEMENTS, _MAX_BATCH_SIZE = 2**16, 32  # of the k-points that share one pass over the blocks


class Eigenproblem(NamedTuple):
    k: int  # this and the next two are the fields of `States`
    orbitals: np.ndarray
    coefficients: np.ndarray | None
    transposes: np.ndarray  # of H and of S


def iter_bloch_problems(
    matrices: LatticeMatrices, kpoints: np.ndarray, parity: Parity | None
) -> Iterator[Eigenproblem]:
    """Yield each k-point's eigenproblem, or its two if `parity` splits it."""
    size = int(matrices.starts[-1])
    all_orbitals = np.arange(size, dtype=np.uint32)
    batch_size = min(_BATCH_ELEMENTS // size**2 + 1, _MAX_BATCH_SIZE)
    # The matrices are real where k is its own opposite.
    part_counts = 2 + 2 * (abs(2 * kpoints - np.rint(2 * kpoints)) > 1e-9).any(axis=1)
    for k, part_count in enumerate(part_counts.tolist()):
        if k % batch_size == 0:
            batch = kpoints[k : k + batch_size], part_counts[k : k + batch_size]
            sums = compute_bloch_sums(*matrices[:2], matrices.starts, *batch, _REGULARIZERS)
        parts, sums, is_complex = sums[:part_count], sums[part_count:], part_count == 4
        if parity is None:
            transposes = _combine_conjugates(parts) if is_complex else parts[:, :size]
            yield Eigenproblem(k, all_orbitals, None, transposes)
            continue
        for sector in (UNSPLIT,) if is_complex else (EVEN, ODD):
            orbitals, coefficients, transposes = project_on_sector(
                parts, *parity, kpoints[k], sector
            )
            if len(orbitals):
                coefficients = coefficients if is_complex else coefficients.real
                yield Eigenproblem(k, orbitals, coefficients, transposes)


@kernel
def _combine_conjugates(parts: np.ndarray) -> np.ndarray:
    """Return the complex conjugates of H and S, which are their transposes."""
    size = parts.shape[2]
    out = np.empty((2, size, size), np.complex64)
    for operator in range(2):
        for i in range(size):
            for j in range(size):
                out[operator, i, j] = complex(parts[operator, i, j], -parts[2 + operator, i, j])
    return out


def solve_generalized(transposes: np.ndarray, with_vectors: bool) -> tuple[np.ndarray, ...]:
    """Return the levels, c and S c; the last two are empty unless `with_vectors`.

    Overwrites `transposes`, which holds those of H and S.
    """
    h, factor = transposes[0], transposes[1]
    firsts = reduce_to_standard_form(h, factor)
    if not len(firsts):
        raise ValueError("The orbitals are linearly dependent: the atoms are too close together.")
    levels, vectors = diagonalise_hermitian(h.T, with_vectors)
    if not with_vectors:
        return levels, vectors, vectors
    return levels, vectors, back_transform(factor, firsts, vectors.T).T

"""The eigenproblem of a Hermitian matrix that far outgrows the cache.

LAPACK makes it tridiagonal. Its own driver would then spend a cubic time on the tridiagonal
matrix's eigenvectors, and apply the reflections in blocks so narrow that memory limits the speed.
"""

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from rosa_sklearn.electronic.native.numerics._tridiagonal import diagonalise_tridiagonal

_WORK_PER_ROW = 64  # LAPACK's blocks need a larger workspace than SciPy's default
_BLOCK_SIZE = 256  # reflections


def diagonalise_large(matrix: np.ndarray, with_vectors: bool) -> tuple[np.ndarray, np.ndarray]:
    """Do the same as `diagonalise_hermitian`."""
    size, values = len(matrix), np.empty(len(matrix))
    reduce = get_lapack_funcs("hetrd" if matrix.dtype.kind == "c" else "sytrd", (matrix,))
    matrix, diagonal, off_diagonal, factors, _ = reduce(
        matrix, lwork=_WORK_PER_ROW * size, overwrite_a=True
    )
    bands = np.array([diagonal, np.append(off_diagonal, 0)], float)
    vectors = diagonalise_tridiagonal(bands, values, with_vectors)
    if not with_vectors:
        return values, matrix[:, :0]
    vectors = np.ascontiguousarray(vectors.swapaxes(0, 1), matrix.dtype).reshape(size, -1)
    multiply = get_blas_funcs("gemm", (matrix,))
    for start in range(0, size - 1, _BLOCK_SIZE):
        # Reflection i is 1 − τ v v†, where v ends in a 1 at row i and is stored in column i + 1.
        stop = min(start + _BLOCK_SIZE, size - 1)
        v, tau = np.triu(matrix[:stop, start + 1 : stop + 1], 1 - start), factors[start:stop]
        np.fill_diagonal(v[start:], 1)
        # The product of the block's reflections is 1 − V T V†.
        adjoint = v.conj().T
        coupling = np.eye(len(tau)) + tau[:, None] * np.tril(adjoint @ v, -1)
        t = (np.linalg.inv(coupling) * tau).astype(matrix.dtype)
        overlaps = t @ (adjoint @ vectors[:stop])
        multiply(-1, overlaps.T, v.T, 1, vectors[:stop].T, overwrite_c=True)
    for start in range(0, size, _BLOCK_SIZE):  # a transposition is faster by blocks
        matrix[start : start + _BLOCK_SIZE] = vectors[start : start + _BLOCK_SIZE, :size]
    return values, matrix

"""The eigenvalues and eigenvectors of a Hermitian matrix, in single precision.

Householder's reflections make the matrix tridiagonal, and back-transform its eigenvectors. On the
small matrices of most cells LAPACK's routines for this spend their time between calls to BLAS.
Here a strip of columns stays in the registers while the rows stream past, so one pass both applies
a reflection and prepares the next.
"""

import numpy as np

from rosa_sklearn._compile import in_place_kernel, kernel
from rosa_sklearn.electronic.native.numerics._lanes import (
    STRIP,
    allocate_strips,
    as_strips,
    broadcast_like,
)
from rosa_sklearn.electronic.native.numerics._large_hermitian import diagonalise_large
from rosa_sklearn.electronic.native.numerics._tridiagonal import diagonalise_tridiagonal

_MAX_SIMD_SIZE = 2000  # rows; a matrix that far outgrows the cache needs LAPACK's blocks
_MIN_SQUARED_NORM = 1e-24  # a smaller column needs no reflection


def diagonalise_hermitian(
    matrix: np.ndarray, with_vectors: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues, ascending, and an eigenvector column for each if `with_vectors`.

    The matrix is in Fortran's order. Its upper triangle is read, and all of it is overwritten.
    """
    size = len(matrix)
    if size <= _MAX_SIMD_SIZE:
        values, rows = _diagonalise_stack(matrix.T[None], np.array([size]), with_vectors)
        return values[0], rows[0].T
    return diagonalise_large(matrix, with_vectors)


def diagonalise_stack(transposes: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Diagonalise the leading `sizes[i]` rows and columns of each `transposes[i].T`.

    Returns the eigenvalues and eigenvector columns, padded with zeros. Overwrites `transposes`.
    """
    if transposes.shape[-1] <= _MAX_SIMD_SIZE:
        values, rows = _diagonalise_stack(transposes, sizes, True)
        return values, rows.mT
    values, vectors = np.zeros(transposes.shape[:2]), np.zeros_like(transposes)
    for i, size in enumerate(sizes):
        matrix = np.asfortranarray(transposes[i, :size, :size].T)
        values[i, :size], vectors[i, :size, :size] = diagonalise_hermitian(matrix)
    return values, vectors


@kernel
def _diagonalise_stack(
    transposes: np.ndarray, sizes: np.ndarray, with_vectors: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues, and the eigenvectors as rows."""
    width, dtype = transposes.shape[2], transposes.dtype
    values = np.zeros((len(sizes), width))
    out = np.zeros((len(sizes), width if with_vectors else 0, width), dtype)
    for n in range(len(sizes)):
        size, count = sizes[n], -(-sizes[n] // STRIP)
        if size == 0:
            continue
        strips, vectors = allocate_strips(count, size, dtype), allocate_strips(3, count, dtype)
        factors, bands, rows = np.empty(size, dtype), np.empty((2, size)), transposes[n, :size]
        _tridiagonalize_matrix(
            rows, strips, vectors, vectors.reshape(3, count * STRIP), factors, bands
        )
        columns = diagonalise_tridiagonal(bands, values[n], with_vectors)
        if with_vectors:
            _back_transform(rows, factors, columns, strips[0], out[n, :size])
    return values, out


@in_place_kernel
def _tridiagonalize_matrix(
    rows: np.ndarray,
    workspace: np.ndarray,
    vectors: np.ndarray,
    flat: np.ndarray,
    factors: np.ndarray,
    bands: np.ndarray,
) -> None:
    """Row k, which is the matrix's column k, becomes the v of its reflection 1 − τ v v†.

    `factors` gets each τ, and `bands` the tridiagonal matrix. `vectors` and `flat` are one array.
    """
    size, count = len(rows), len(workspace)
    strips, by_strip = as_strips(workspace), as_strips(vectors)
    u = np.uintp  # unsigned indices skip the check for wrapping around
    for j in range(count * STRIP):
        flat[0, j] = flat[1, j] = flat[2, j] = 0
    for s in range(count):
        first = s * STRIP
        for i in range(size):
            strips[s, i] = by_strip[0, 0]
            for j in range(min(STRIP, size - first)):
                column = u(first + j)
                workspace[s, i, j] = (
                    rows[i, column] if first + j <= i else rows[column, i].conjugate()
                )
    v, w, p = flat[0], flat[1], flat[2]  # the matrix still lacks − v w† − w v†
    for k in range(size):
        # Update column k, and find the reflection that eliminates it.
        start, reflector = k // STRIP, rows[k]
        a, b = w[k].conjugate(), v[k].conjugate()
        for s in range(start, count):
            by_strip[2, u(s)] = strips[u(s), k] - by_strip[0, u(s)] * a - by_strip[1, u(s)] * b
        bands[0, k] = p[k].real
        if k + 1 == size:
            break
        head, squared_norm = p[k + 1], np.float32(0)
        for j in range(u(k + 1), u(size)):
            squared_norm += p[j].real ** 2 + p[j].imag ** 2
        length = np.sqrt(squared_norm) * np.float32(-1 if head.real > 0 else 1)
        bands[1, k], factors[k], scale = length, 0, head * np.float32(0)
        if squared_norm > _MIN_SQUARED_NORM:
            factors[k], scale = (length - head) / length, np.float32(1) / (head - length)
        for j in range(u(k + 2), u(size)):
            reflector[j] = p[j] * scale
        reflector[k], reflector[k + 1] = 0, 1
        # One pass applies the previous reflection, and finds p = τ A v for the new one.
        factor = factors[k]
        for s in range((k + 1) // STRIP, count):
            old_v, old_w = by_strip[0, u(s)], by_strip[1, u(s)]
            total = broadcast_like(old_v, 0)
            for i in range(u(k + 1), u(size)):
                row = strips[u(s), i] - old_v * w[i].conjugate() - old_w * v[i].conjugate()
                strips[u(s), i] = row
                total += row * reflector[i]
            by_strip[2, u(s)] = total * factor
        # w = p − ½ τ (p† v) v
        overlap = scale * np.float32(0)
        for j in range(u(k + 1), u(size)):
            overlap += p[j].conjugate() * reflector[j]
        overlap *= factor * np.float32(0.5)
        v[k] = w[k] = 0
        for j in range(u(k + 1), u(size)):
            v[j], w[j] = reflector[j], p[j] - overlap * reflector[j]


@in_place_kernel
def _back_transform(
    reflections: np.ndarray,
    factors: np.ndarray,
    columns: np.ndarray,
    workspace: np.ndarray,
    out: np.ndarray,
) -> None:
    """Apply the reflections, the last first, to each strip of columns. `out` gets them as rows."""
    size, strip, u = len(out), as_strips(workspace), np.uintp
    for s in range(len(columns)):
        for i in range(size):
            for j in range(STRIP):
                workspace[i, j] = columns[s, i, j]
        total = strip[size - 1]
        for k in range(size - 2, -1, -1):
            current, following = reflections[k], reflections[max(k - 1, 0)]
            overlap, total = total * factors[k], strip[k]
            for i in range(u(k + 1), u(size)):
                strip[i] = row = strip[i] - overlap * current[i]
                total += row * following[i].conjugate()
        for j in range(min(STRIP, size - s * STRIP)):
            for i in range(size):
                out[u(s * STRIP + j), i] = workspace[i, j]

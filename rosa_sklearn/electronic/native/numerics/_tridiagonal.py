"""The eigenvalues and eigenvectors of a tridiagonal matrix, a strip of them at a time.

LAPACK spends half of a small eigenproblem here, in scalar code. Bisection and twisted factorisation
treat each eigenvalue independently, so they suit the processor's vectors. Their results are
orthogonal only to within an eigenvalue's error over its gap. So the matrix, which has single
precision, is perturbed in its last digit to split equal eigenvalues, and is then solved in double
precision.
"""

import numpy as np

from rosa_sklearn._compile import in_place_kernel, kernel
from rosa_sklearn.electronic.native.numerics._lanes import (
    STRIP,
    allocate_strips,
    any_below,
    as_strips,
    broadcast_like,
    select_if_below,
    select_if_opposite,
)

_PERTURBATION = 1e-7
_MIN_COUPLING = 1e-12  # keeps the minors of a split matrix from vanishing
_RESCALE_INTERVAL = 6  # rows between two rescalings of the minors
_BISECTION_STEPS, _BISECTION_STEPS_FOR_VALUES = 48, 27
# Newton's method takes over once a strip's gaps exceed the bisection's uncertainty by this factor.
_MIN_BISECTION_STEPS, _ISOLATION = 12, 32
_MAX_NEWTON_STEPS, _NEWTON_TOLERANCE = 6, 0.02  # of the last step, over that uncertainty
_PIVOT_OFFSET = 1e-100  # prevents a zero pivot


@kernel
def diagonalise_tridiagonal(
    bands: np.ndarray, values: np.ndarray, with_vectors: bool
) -> np.ndarray:
    """Fill in `values`, ascending, and return the eigenvectors as [strip, row, lane].

    `bands` holds the diagonal, and then the off-diagonal.
    """
    size = bands.shape[1]
    vectors = np.empty((-(-size // STRIP) if with_vectors else 0, size, STRIP), np.float32)
    workspace = allocate_strips(3, size + 1, np.float64)
    uncertainties = np.zeros(-(-size // STRIP))
    matrix = np.empty((2, size + _RESCALE_INTERVAL))
    _solve_tridiagonal(bands[0], bands[1], matrix, workspace, uncertainties, values, vectors)
    return vectors


@in_place_kernel
def _bisect_eigenvalues(
    d: np.ndarray,
    e: np.ndarray,
    size: int,
    with_vectors: bool,
    workspace: np.ndarray,
    uncertainties: np.ndarray,
) -> None:
    """Fill `workspace[2]` with the eigenvalues. A strip that stops early gets its uncertainty."""
    strips, estimates = as_strips(workspace), workspace[2]
    for j in range(STRIP):
        workspace[0, 0, j] = j + 0.5
    ranks, step = strips[0, 0], 0.5001
    zero, active_count = broadcast_like(ranks, 0), len(uncertainties)
    for s in range(len(uncertainties)):
        strips[2, s] = zero + 0.5
    for iteration in range(_BISECTION_STEPS if with_vectors else _BISECTION_STEPS_FOR_VALUES):
        step /= 2
        is_checked = with_vectors and iteration >= _MIN_BISECTION_STEPS
        for s in range(len(uncertainties)):
            if uncertainties[s]:
                continue
            # Sturm: the leading minors change sign once for each eigenvalue below x.
            x, previous, minor, below = strips[2, s], zero, zero + 1, zero
            for start in range(0, size, _RESCALE_INTERVAL):
                for n in range(_RESCALE_INTERVAL):
                    row = np.uintp(start + n)
                    previous, minor = minor, (d[row] - x) * minor - e[row] * e[row] * previous
                    below = select_if_opposite(previous, minor, below + 1, below)
                growth = select_if_below(previous * previous + minor * minor, 1e-80, 1e60, 1)
                previous, minor = previous * growth, minor * growth
            strips[2, s] = x + select_if_below(below, ranks + s * STRIP, step, -step)
        for s in range(len(uncertainties) if is_checked else 0):
            is_isolated = not uncertainties[s]
            for i in range(max(s * STRIP, 1), min(s * STRIP + STRIP + 1, size)):
                gap = (
                    estimates[i // STRIP, i % STRIP] - estimates[(i - 1) // STRIP, (i - 1) % STRIP]
                )
                if not is_isolated or gap < _ISOLATION * step:
                    is_isolated = False
                    break
            if is_isolated:
                uncertainties[s] = step
                active_count -= 1
        if active_count == 0:
            break


@in_place_kernel
def _compute_newton_step(d: np.ndarray, e: np.ndarray, size: int, x: float) -> float:
    """Return −p(x) / p′(x) for the characteristic polynomial p, lane by lane."""
    zero = broadcast_like(x, 0)
    previous, minor, previous_derivative, derivative = zero, zero + 1, zero, zero
    for start in range(0, size, _RESCALE_INTERVAL):
        for row in range(np.uintp(start), np.uintp(min(start + _RESCALE_INTERVAL, size))):
            shifted, coupling = d[row] - x, e[row] * e[row]
            next_derivative = shifted * derivative - coupling * previous_derivative - minor
            previous_derivative, derivative = derivative, next_derivative
            previous, minor = minor, shifted * minor - coupling * previous
        growth = select_if_below(previous * previous + minor * minor, 1e-80, 1e60, 1)
        previous, minor = previous * growth, minor * growth
        previous_derivative, derivative = previous_derivative * growth, derivative * growth
    return (zero - minor) / derivative


@in_place_kernel
def _solve_tridiagonal(
    diagonal: np.ndarray,
    off_diagonal: np.ndarray,
    matrix: np.ndarray,
    workspace: np.ndarray,
    uncertainties: np.ndarray,
    values: np.ndarray,
    vectors: np.ndarray,
) -> None:
    size, strips = len(diagonal), as_strips(workspace)
    d, e = matrix[0], matrix[1]  # scaled to eigenvalues from 0 to 1; e[i] joins rows i − 1 and i
    for i in range(len(d)):
        d[i] = 2.0  # the padding's eigenvalues lie above all the others
        e[i] = off_diagonal[i - 1] if 0 < i < size else 0.0
    low = high = 0.0
    for i in range(size):
        radius = abs(e[i]) + abs(e[i + 1]) + 1e-30
        low, high = min(low, diagonal[i] - radius), max(high, diagonal[i] + radius)
    for i in range(size):
        d[i] = (diagonal[i] - low) / (high - low) + _PERTURBATION * (np.sin(1.0 * i * i) / 2)
        e[i] = e[i] / (high - low)
        if i and abs(e[i]) < _MIN_COUPLING:
            e[i] = _MIN_COUPLING

    _bisect_eigenvalues(d, e, size, len(vectors) > 0, workspace, uncertainties)
    zero = broadcast_like(strips[2, 0], 0)
    for first in range(0, size, STRIP):
        x, uncertainty = strips[2, first // STRIP], uncertainties[first // STRIP]
        for j in range(STRIP):
            workspace[0, size, j] = uncertainty if first + j < size else 0.0
        limit = strips[0, size]  # padding lanes do not move
        for _ in range(_MAX_NEWTON_STEPS if uncertainty else 0):
            step = _compute_newton_step(d, e, size, x)
            step = select_if_below(step * step, 4 * limit * limit, step, 0)
            x += step
            if not any_below((_NEWTON_TOLERANCE * uncertainty) ** 2 - step * step, 0):
                break
        strips[0, size] = x
        for j in range(min(STRIP, size - first)):
            values[first + j] = low + (high - low) * workspace[0, size, j]
        if not len(vectors):
            continue

        # Factorised from each end, the matrix gives the ratios of neighbouring components.
        ratio = zero
        for i in range(size):
            strips[0, i] = ratio
            ratio = -e[i + 1] / (d[i] - x + e[i] * ratio + _PIVOT_OFFSET)
        ratio, min_residual, twist = zero, zero + 1e300, zero
        for i in range(size - 1, -1, -1):
            pivot = d[i] - x + e[i + 1] * ratio + _PIVOT_OFFSET
            residual = pivot + e[i] * strips[0, i]
            twist = select_if_below(residual * residual, min_residual, i, twist)
            min_residual = select_if_below(
                residual * residual, min_residual, residual * residual, min_residual
            )
            strips[1, i] = ratio = -e[i] / pivot
        # The two meet at the largest component, from which the others follow outwards.
        down, up, squared_norm = zero, zero, zero - 1
        for i in range(size):
            k = size - 1 - i
            down = select_if_below(
                twist, i - 0.5, down * strips[1, i], select_if_below(twist, i + 0.5, 1, 0)
            )
            here = select_if_below(k + 0.5, twist, up, select_if_below(k - 0.5, twist, 1, 0))
            down = select_if_below(down * down, 1e-200, 0, down)
            up = select_if_below(here * here, 1e-200, 0, here) * strips[0, k]
            strips[1, i], strips[0, k] = down, here
            squared_norm += down * down + here * here
        strips[0, size] = squared_norm
        for j in range(STRIP):
            workspace[0, size, j] = 1 / np.sqrt(workspace[0, size, j])
        for i in range(size):
            component = select_if_below(twist, i, strips[1, i], strips[0, i]) * strips[0, size]
            strips[1, size] = select_if_below(component * component, 1e-24, 0, component)
            for j in range(STRIP):
                vectors[first // STRIP, i, j] = workspace[1, size, j]

"""The reduction of H c = ε S c to a standard eigenproblem by S = L L†, and its back-transformation.

The levels are those of L⁻¹ H L⁻†, whose vectors y give c = L⁻† y and S c = L y. On the matrices of
most cells, BLAS's triangular solves run at a fraction of the speed of a product. Here four rows of
a strip accumulate in registers, and the zeros before each row's first entry are skipped.

Every square array is C-ordered, and holds the transpose of the matrix that it is named after. The
`factor` is the exception: it holds L below its diagonal, and L† above.
"""

import numpy as np

from rosa_sklearn._compile import in_place_kernel, kernel
from rosa_sklearn.electronic.native.numerics._lanes import (
    STRIP,
    allocate_strips,
    as_strips,
    broadcast_like,
)

_ROWS = 4  # that share each load of a strip
_MIN_ENTRY = 1e-15  # of L; smaller entries would lead to subnormal numbers, which are slow


@kernel
def reduce_to_standard_form(h: np.ndarray, s: np.ndarray) -> np.ndarray:
    """Overwrite `s` with the factor, and the lower triangle of `h` with L⁻¹ H L⁻†.

    Returns each row's first nonzero column in L, or an empty array unless S is positive definite.
    """
    size = len(h)
    firsts = np.zeros(size, np.intp)
    for i in range(size):
        while firsts[i] < i and s[i, firsts[i]] == 0:
            firsts[i] += 1
    is_positive = _reduce_eigenproblem(h, s, firsts, allocate_strips(1, size + _ROWS, h.dtype)[0])
    return firsts if is_positive else firsts[:0]


@kernel
def back_transform(factor: np.ndarray, firsts: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Overwrite each row y of `states` with c, and return the rows S c."""
    size, duals = len(states), np.empty_like(states)
    stops = np.zeros(size, np.intp)  # one past each row's last nonzero column in L†
    for i in range(size):
        stops[firsts[i]] = i + 1
    for i in range(1, size):
        stops[i] = max(stops[i], stops[i - 1])
    workspace = allocate_strips(2, size + _ROWS, states.dtype)
    _back_transform(factor, firsts, stops, states, duals, workspace)
    return duals


@in_place_kernel
def _multiply_rows(
    factor: np.ndarray, row: int, start: int, stop: int, strip: np.ndarray
) -> tuple[float, float, float, float]:
    """Return Σ factor[i, j] strip[j] over `start` ≤ j < `stop`, for the four i from `row` on."""
    last = len(factor) - 1
    a, b = factor[row], factor[min(row + 1, last)]
    c, d = factor[min(row + 2, last)], factor[min(row + 3, last)]
    first = second = third = fourth = broadcast_like(strip[0], 0)
    for j in range(np.uintp(start), np.uintp(stop)):
        x = strip[j]
        first += x * a[j]
        second += x * b[j]
        third += x * c[j]
        fourth += x * d[j]
    return first, second, third, fourth


@in_place_kernel
def _get_first_column(firsts: np.ndarray, row: int) -> int:
    """Return the first nonzero column of L in the four rows from `row` on, at most `row`."""
    first = row
    for i in range(row, min(row + _ROWS, len(firsts))):
        first = min(first, firsts[i])
    return first


@in_place_kernel
def _reduce_eigenproblem(
    h: np.ndarray, factor: np.ndarray, firsts: np.ndarray, workspace: np.ndarray
) -> bool:
    """Solve L X = B by strips three times: for L† from S, for W = L⁻¹ H, and for L⁻¹ W†."""
    size, strip, u = len(h), as_strips(workspace), np.uintp
    for stage in range(3):
        source = factor if stage == 0 else h
        for left in range(0, size, STRIP):
            width = min(STRIP, size - left)
            height, top = size if stage == 1 else left + width, left if stage < 2 else 0
            for lane in range(width):
                top = min(top, firsts[left + lane]) if stage == 0 else top
            if stage == 1:  # the rows above the first nonzero one stay zero
                for lane in range(width):
                    for i in range(top):
                        if h[left + lane, i] != 0:
                            top = i
                            break
            top -= top % _ROWS
            for i in range(top, height + _ROWS):
                strip[i] = broadcast_like(strip[0], 0)
            if stage == 2:
                for i in range(height):
                    for lane in range(width):
                        workspace[i, lane] = source[i, u(left + lane)]
            else:
                for lane in range(width):
                    for i in range(u(top), u(height)):
                        workspace[i, lane] = source[u(left + lane), i]

            for row in range(top, height, _ROWS):
                start = max(top, _get_first_column(firsts, row))
                sums = _multiply_rows(factor, row, start, row, strip)
                strip[row], strip[row + 1] = strip[row] - sums[0], strip[row + 1] - sums[1]
                strip[row + 2], strip[row + 3] = strip[row + 2] - sums[2], strip[row + 3] - sums[3]
                for i in range(row, min(row + _ROWS, height)):
                    x = strip[i]
                    for j in range(row, i):
                        x = x - strip[j] * factor[i, j]
                    if stage == 0 and i >= left:
                        strip[i] = x
                        if not workspace[i, i - left].real > 0:
                            return False
                        factor[i, i] = np.sqrt(workspace[i, i - left].real)
                    strip[i] = x * (np.float32(1) / factor[i, i].real)
                    if stage == 0:
                        for lane in range(max(i + 1 - left, 0), width):
                            entry, column = workspace[i, u(lane)], u(left + lane)
                            if abs(entry.real) + abs(entry.imag) < _MIN_ENTRY:
                                entry = workspace[i, u(lane)] = entry - entry
                            factor[i, column], factor[column, i] = entry, entry.conjugate()

            for lane in range(width if stage else 0):
                out = h[left + lane]
                if stage == 1:  # the last stage reads only this part of W†
                    for i in range(u(left), u(size)):
                        out[i] = workspace[i, lane].conjugate()
                else:
                    for i in range(left + lane + 1):
                        out[i] = workspace[i, lane]
    return True


@in_place_kernel
def _back_transform(
    factor: np.ndarray,
    firsts: np.ndarray,
    stops: np.ndarray,
    states: np.ndarray,
    duals: np.ndarray,
    workspace: np.ndarray,
) -> None:
    size, u = len(states), np.uintp
    strip, products = as_strips(workspace)[0], as_strips(workspace)[1]
    for left in range(0, size, STRIP):
        width = min(STRIP, size - left)
        for i in range(size + _ROWS):
            strip[i] = broadcast_like(strip[0], 0)
        for lane in range(width):
            for i in range(size):
                workspace[0, i, lane] = states[u(left + lane), i]
        # From the last row up, L y reads only rows that c = L⁻† y has not yet overwritten.
        for row in range((size - 1) // _ROWS * _ROWS, -1, -_ROWS):
            end = min(row + _ROWS, size)
            sums = _multiply_rows(factor, row, _get_first_column(firsts, row), row, strip)
            products[row], products[row + 1], products[row + 2], products[row + 3] = sums
            for i in range(row, end):
                for j in range(row, i + 1):
                    products[i] += strip[j] * factor[i, j]
            sums = _multiply_rows(factor, row, end, stops[end - 1], strip)
            strip[row], strip[row + 1] = strip[row] - sums[0], strip[row + 1] - sums[1]
            strip[row + 2], strip[row + 3] = strip[row + 2] - sums[2], strip[row + 3] - sums[3]
            for i in range(end - 1, row - 1, -1):
                x = strip[i]
                for j in range(i + 1, end):
                    x = x - strip[j] * factor[i, j]
                strip[i] = x * (np.float32(1) / factor[i, i].real)
        for lane in range(width):
            for i in range(size):
                states[u(left + lane), i] = workspace[0, i, lane]
                duals[u(left + lane), i] = workspace[1, i, lane]

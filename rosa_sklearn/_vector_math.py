"""exp and log for compiled loops, accurate to about 13 digits.

The C library's functions are scalar, which prevents vectorisation of the enclosing loop. These use
only arithmetic on a float's exponent and mantissa.
"""

from math import factorial

import numpy as np

from rosa_sklearn._compile import in_place_kernel

_LN2 = np.log(2)
_MANTISSA_BITS, _EXPONENT_BIAS = 52, 1023
_ROOT_HALF_BITS = np.float64(0.5**0.5).view(np.int64)
_MIN_EXPONENT = -700.0
_EXP_SERIES = tuple(1 / factorial(n) for n in range(12, -1, -1))
_ATANH_SERIES = tuple(1 / n for n in range(19, 0, -2))


@in_place_kernel
def exp(x: float) -> float:
    """eˣ for x up to 700, as 2ᵏ eʳ with |r| ≤ ½ ln 2. It is 0 below −700."""
    k = np.rint(max(x, _MIN_EXPONENT) / _LN2)
    power = np.int64((np.int32(k) + _EXPONENT_BIAS) << _MANTISSA_BITS).view(np.float64)
    value = power * _evaluate_polynomial(_EXP_SERIES, x - k * _LN2)
    return value if x > _MIN_EXPONENT else 0.0


@in_place_kernel
def log(x: float) -> float:
    """ln x for positive x, as k ln 2 + 2 atanh((m − 1) / (m + 1)) with √½ ≤ m < √2."""
    bits = np.float64(x).view(np.int64)
    k = (bits - _ROOT_HALF_BITS) >> _MANTISSA_BITS
    m = np.int64(bits - (k << _MANTISSA_BITS)).view(np.float64)
    z = (m - 1) / (m + 1)
    return np.int32(k) * _LN2 + 2 * z * _evaluate_polynomial(_ATANH_SERIES, z * z)


@in_place_kernel
def _evaluate_polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """Highest power first. Even and odd powers are summed in independent chains."""
    even = odd = 0.0
    for n in range(len(coefficients)):
        even, odd = odd * (x * x) + coefficients[n], even
    return even + odd * x

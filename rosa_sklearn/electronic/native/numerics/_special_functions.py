"""Radial functions and real harmonics.

A radial function's transform is f(q) = ∫ r² f(r) jₗ(qr) dr. The solid harmonic rˡ Yₗₘ is in row
l² + l + m.
"""

from functools import cache

import numpy as np
from scipy.special import spherical_jn

from rosa_sklearn._compile import in_place_kernel
from rosa_sklearn.electronic.native.numerics._lanes import (
    LANES,
    allocate_lanes,
    as_lanes,
    broadcast_scalar,
)

CUTOFF_RADIUS = 8.0  # Bohr; GPAW truncates its minimal basis here
RADII = np.linspace(0.0, CUTOFF_RADIUS, 401)
RADIAL_WEIGHTS = RADII**2 * RADII[1]

# The midpoint rule is exact for products of two functions of finite support while the step is under
# 2π / (4 CUTOFF_RADIUS), and it avoids the Coulomb singularity.
_STEP = 0.19
WAVENUMBERS = (np.arange(160) + 0.5) * _STEP
WAVENUMBER_WEIGHTS = WAVENUMBERS**2 * _STEP


@cache
def get_bessel_table(l: int) -> np.ndarray:
    """Return jₗ(qr), indexed as [r, q]."""
    return spherical_jn(l, np.outer(RADII, WAVENUMBERS))


def compute_bessel_transform(reduced: np.ndarray, l: int = 0) -> np.ndarray:
    """Return the transform of rˡ times `reduced`."""
    return (reduced * RADIAL_WEIGHTS * RADII**l) @ get_bessel_table(l)


def inverse_bessel_transform(spectrum: np.ndarray) -> np.ndarray:
    """Return the spherical function with this transform."""
    return (spectrum * WAVENUMBER_WEIGHTS * (2 / np.pi)) @ get_bessel_table(0).T


def integrate_volume(function: np.ndarray) -> np.ndarray:
    return 4 * np.pi * function @ RADIAL_WEIGHTS


def stack_derivatives(function: np.ndarray) -> np.ndarray:
    """Return rows f, f₁ = f′/r and f₂ = f₁′/r, so that ∇f = f₁ r and ∇∇f = f₁ + f₂ r r."""
    step = RADII[1]
    padded = np.concatenate([function[1:2], function, [0.0]])
    second = np.diff(padded, 2) / step**2
    reduced = np.r_[second[0], (padded[3:] - padded[1:-2]) / (2 * step * RADII[1:])]
    return np.array([function, reduced, np.r_[0.0, (second - reduced)[1:] / RADII[1:] ** 2]])


MAX_L = 3  # of an orbital or projector; their products reach twice that


def _build_recursion_coefficients() -> np.ndarray:
    table = np.zeros(((2 * MAX_L + 1) ** 2, 2), np.float32)
    for l in range(1, 2 * MAX_L + 1):
        for m in range(1 - l, l):
            z_factor = (4 * l * l - 1) / (l * l - m * m)
            r2_factor = (2 * l + 1) * ((l - 1) ** 2 - m * m) / (abs(2 * l - 3) * (l * l - m * m))
            table[l * l + l + m] = np.sqrt([z_factor, r2_factor])
        table[l * l, 0] = np.sqrt((2 * l + 1) / (2 * l) * (2 if l == 1 else 1))
    return table


_COEFFICIENTS = _build_recursion_coefficients()
Y00 = np.float32(1 / np.sqrt(4 * np.pi))


@in_place_kernel
def fill_solid_harmonics(max_l: int, points: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` up to `max_l`, from the points' x, y, z and r². Both arrays are of lanes."""
    x, y, z, r2 = points[0], points[1], points[2], points[3]
    cosine, sine = broadcast_scalar(Y00), broadcast_scalar(0)
    out[0] = cosine
    for l in range(1, max_l + 1):
        centre, previous, second_previous = l * l + l, l * l - l, (l - 1) * (l - 2)
        for m in range(1 - l, l):
            z_factor, r2_factor = _COEFFICIENTS[centre + m, 0], _COEFFICIENTS[centre + m, 1]
            lower = out[second_previous + m if abs(m) < l - 1 else 0]
            out[centre + m] = z_factor * z * out[previous + m] - r2_factor * r2 * lower
        scale = _COEFFICIENTS[l * l, 0]
        cosine, sine = scale * (x * cosine - y * sine), scale * (y * cosine + x * sine)
        out[centre + l], out[centre - l] = cosine, sine


def compute_spherical_harmonics(max_l: int, vectors: np.ndarray) -> np.ndarray:
    """Return Yₗₘ in the direction of each row of `vectors`; a zero vector gives only Y₀₀."""
    padded = np.zeros((-(-len(vectors) // LANES), LANES, 3))
    padded.reshape(-1, 3)[: len(vectors)] = vectors
    lengths = np.sqrt((padded**2).sum(axis=2))
    points, out = allocate_lanes(len(padded), 4), allocate_lanes(len(padded), (max_l + 1) ** 2)
    points[:, :3] = padded.transpose(0, 2, 1) / np.maximum(lengths, 1e-30)[:, None]
    points[:, 3] = lengths > 0
    _fill_harmonics(max_l, points, out)
    return np.concatenate(out, axis=1)[:, : len(vectors)]


@in_place_kernel
def _fill_harmonics(max_l: int, points: np.ndarray, out: np.ndarray) -> None:
    for n in range(len(out)):
        fill_solid_harmonics(max_l, as_lanes(points)[n], as_lanes(out)[n])


@cache
def get_gaunt_coefficients() -> np.ndarray:
    """Return ∫ Y Y Y dΩ, by a product quadrature that is exact for these degrees."""
    heights, weights = np.polynomial.legendre.leggauss(2 * MAX_L + 1)
    angles = np.linspace(0, 2 * np.pi, 4 * MAX_L + 1, endpoint=False)
    z, angle = (a.ravel() for a in np.meshgrid(heights, angles))
    sines = np.sqrt(1 - z * z)
    vectors = np.column_stack([sines * np.cos(angle), sines * np.sin(angle), z])
    products = compute_spherical_harmonics(2 * MAX_L, vectors).astype(float)
    factors = products[: (MAX_L + 1) ** 2]
    areas = np.tile(weights, len(angles)) * 2 * np.pi / len(angles)
    integrals = (factors[:, None] * factors * areas) @ products.T
    return np.where(abs(integrals) > 1e-5, integrals, 0.0)


def expand_shells(shell_l: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the shell and the harmonic of each of the shells' 2l + 1 functions."""
    shells = np.repeat(np.arange(len(shell_l)), 2 * shell_l + 1)
    return shells, np.concatenate([np.arange(l * l, (l + 1) ** 2) for l in shell_l])


def expand_spherical_matrix(radial: np.ndarray, shell_l: np.ndarray) -> np.ndarray:
    """Return the full matrix of a spherical operator, from its matrix between radial functions."""
    shells, harmonics = expand_shells(shell_l)
    return radial[np.ix_(shells, shells)] * (harmonics[:, None] == harmonics)

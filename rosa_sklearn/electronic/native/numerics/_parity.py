"""The symmetry-adapted basis in which inversion makes the eigenproblem real, or splits it.

Inversion with time reversal takes the Bloch sum φ to (−1)ˡ exp(−2πi k·shift) φ′, on the partner
atom. With w the root of that factor, it leaves w (α φ + ᾱ φ′) invariant for any α, and H is real
between such sums. Where k is its own opposite, each sum is also even (w α real) or odd, and H does
not couple the two parities.
"""

import math
from typing import NamedTuple

import numpy as np

from rosa_sklearn._compile import kernel

EVEN, ODD, UNSPLIT = range(3)
_ALPHAS = np.array([0.5, 0.5**0.5, 1j * 0.5**0.5])  # on a centre; the first partner; the second
_POWERS_OF_I = np.array([1, 1j, -1, -1j])


class Parity(NamedTuple):
    images: np.ndarray  # [orbital]
    shifts: np.ndarray  # [orbital, axis]
    coefficients: np.ndarray  # of the orbital and its image, at Γ

    @classmethod
    def from_inversion(
        cls, partners: np.ndarray, shifts: np.ndarray, atoms: np.ndarray, l: np.ndarray
    ) -> Parity:
        """Build it from each atom's partner and shift, and each orbital's atom and l."""
        starts = atoms.searchsorted(np.arange(len(partners)))
        offsets = (starts.take(partners) - starts).take(atoms)
        images = (np.arange(len(l)) + offsets).astype(np.uint32)
        alphas = _ALPHAS.take(np.sign(offsets))
        coefficients = np.array([alphas, alphas.conj()]) * _POWERS_OF_I.take(l)
        return cls(images, shifts.take(atoms, axis=0), coefficients)


@kernel
def project_on_sector(
    parts: np.ndarray,
    images: np.ndarray,
    shifts: np.ndarray,
    gamma_coefficients: np.ndarray,
    kpoint: np.ndarray,
    sector: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a sector's orbitals, their coefficients, and H and S, from `compute_bloch_sums`."""
    size, count = len(images), 0
    orbitals, factors = np.empty(size, np.uint32), np.zeros((4, size), np.float32)
    angle, phase = 0.0, 1 + 0j
    for i in range(size):
        new_angle = shifts[i, 0] * kpoint[0] + shifts[i, 1] * kpoint[1] + shifts[i, 2] * kpoint[2]
        if new_angle != angle:
            angle = new_angle
            phase = complex(math.cos(np.pi * angle), -math.sin(np.pi * angle))
        is_even = abs((gamma_coefficients[0, i] * phase).real) > 0.25
        if sector == UNSPLIT or is_even == (sector == EVEN):
            for side in range(2):
                value = gamma_coefficients[side, i] * phase
                if sector == UNSPLIT:
                    factors[side, count], factors[2 + side, count] = value.real, value.imag
                else:  # an odd sum's common factor i is dropped
                    factors[side, count] = value.real + value.imag
            orbitals[count] = i
            count += 1

    coefficients, partners = np.empty((2, count), np.complex64), np.empty(count, np.uint32)
    for i in range(count):
        partners[i] = images[orbitals[i]]
        for side in range(2):
            coefficients[side, i] = complex(factors[side, i], factors[2 + side, i])
    out, row = np.empty((2, count, count), np.float32), np.zeros((2, size), np.float32)
    for operator in range(2):
        real = parts[operator]
        for i in range(count):
            first, second, a, b = orbitals[i], partners[i], factors[0, i], factors[1, i]
            for j in range(size):
                row[0, j] = a * real[first, j] + b * real[second, j]
            if sector == UNSPLIT:
                imaginary, c, d = parts[2 + operator], factors[2, i], factors[3, i]
                for j in range(size):
                    row[0, j] += c * imaginary[first, j] + d * imaginary[second, j]
                    value = a * imaginary[first, j] + b * imaginary[second, j]
                    row[1, j] = value - c * real[first, j] - d * real[second, j]
            for j in range(np.uintp(i + 1)):
                p, q = orbitals[j], partners[j]
                value = factors[0, j] * row[0, p] + factors[1, j] * row[0, q]
                value -= factors[2, j] * row[1, p] + factors[3, j] * row[1, q]
                out[operator, i, j] = out[operator, j, i] = value
    return orbitals[:count], coefficients, out

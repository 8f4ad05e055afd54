"""The Hartree potential of the pseudo density and the compensation charges, ∇²v = −4πρ.

Truncating the orbitals loses a little charge, and GPAW restores it by scaling the whole density, so
single atoms need not be neutral. As in Ewald's method, a wide Gaussian screens each atom's net
charge: the screened potential ends at the orbitals' cutoff, and the Gaussians' own is so smooth
that a few plane waves represent it.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from rosa_sklearn._compile import kernel
from rosa_sklearn._vector_math import exp
from rosa_sklearn.electronic.native.numerics._special_functions import WAVENUMBERS
from rosa_sklearn.structures import compute_determinant, invert_matrix

_WIDTH = 2.2  # Bohr; the widest Gaussian that fits inside the orbitals' cutoff
_CUTOFF = 2.6  # 1/Bohr
_GAUSSIAN = np.exp(-((WAVENUMBERS * _WIDTH) ** 2) / 4)


def compute_screened_potential(
    density: np.ndarray, compensation: np.ndarray | float, net_charge: np.ndarray
) -> np.ndarray:
    """Return the transform of an atom's potential, less that of its Gaussian."""
    return (4 * np.pi * density + compensation - net_charge * _GAUSSIAN) / WAVENUMBERS**2


def compute_screened_source(potential: np.ndarray, net_charge: np.ndarray) -> np.ndarray:
    """Return the energy's source term: half the screened charge, plus the whole Gaussian."""
    return (potential * WAVENUMBERS**2 / 2 + net_charge * _GAUSSIAN) / (4 * np.pi)


class GaussianField:
    """The potential of wide Gaussian charges, neutral in sum, in Hartree and Bohr.

    Its mean is zero on the walls of the open directions or, without any, over the cell.
    """

    def __init__(
        self, cell: np.ndarray, pbc: np.ndarray, positions: np.ndarray, charges: np.ndarray
    ) -> None:
        self._is_zero = abs(charges).max() <= 1e-9  # neutral atoms have no field
        if self._is_zero:
            self.energy, self.at_atoms = 0.0, np.zeros(len(charges))
            return
        x, y, z = (int(_CUTOFF / (2 * np.pi) * math.hypot(*edge)) for edge in cell.tolist())
        self._max_orders, reciprocal = (x, y, z), 2 * np.pi * invert_matrix(cell)
        volume = abs(compute_determinant(cell))
        coulomb, form_factors = _tabulate_waves(reciprocal.T.dot(reciprocal), volume, x, y, z)
        a, b, c = self._compute_phases(*positions.dot(reciprocal).T)
        ab = (a[:, :, None] * b[:, None, :]).reshape(len(charges), -1)
        structure_factor = ab.T.dot(c * charges[:, None].astype(np.float32)).conj()
        self._waves = waves = structure_factor.reshape(coulomb.shape) * coulomb
        self.energy = float(np.vdot(structure_factor, waves * form_factors).real) / 2
        if not pbc.all():
            walls = np.array([waves[:, y, 0].sum(), waves[x, :, 0].sum(), waves[x, y].sum()])
            waves[x, y, 0] = -walls[~pbc].real.mean()
        self.at_atoms = (ab @ waves.reshape(-1, z + 1) * c).sum(axis=1).real

    def evaluate_on_grid(self, shape: np.ndarray, origin: ArrayLike = 0) -> np.ndarray:
        if self._is_zero:
            return np.zeros(shape, np.float32)
        axes = (start + np.arange(n) / n for start, n in np.broadcast(origin, shape))
        a, b, c = self._compute_phases(*(2 * np.pi * axis for axis in axes))
        planes = (a @ self._waves.reshape(a.shape[1], -1)).reshape(len(a), b.shape[1], -1)
        lines = (b @ planes).reshape(-1, c.shape[1])
        return (lines.view(np.float32) @ c.conj().view(np.float32).T).reshape(shape)

    def _compute_phases(self, *angles: np.ndarray) -> list[np.ndarray]:
        # Waves with k < 0 are the complex conjugates of those that are kept.
        x, y, z = self._max_orders
        return [
            _tabulate_phases(np.ascontiguousarray(angle), first, last)
            for angle, first, last in zip(angles, (-x, -y, 0), (x, y, z), strict=True)
        ]


@kernel
def _tabulate_phases(angles: np.ndarray, first: int, last: int) -> np.ndarray:
    """Return exp(i n angle), with a column for each n from `first` to `last`."""
    out = np.empty((len(angles), last - first + 1), np.complex64)
    for i in range(len(angles)):
        step = complex(math.cos(angles[i]), math.sin(angles[i]))
        phase = complex(math.cos(first * angles[i]), math.sin(first * angles[i]))
        for n in range(out.shape[1]):
            out[i, n] = phase
            phase *= step
    return out


@kernel
def _tabulate_waves(
    metric: np.ndarray, volume: float, x: int, y: int, z: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each wave's potential per unit of structure factor, and the Gaussian's form factor."""
    shape = 2 * x + 1, 2 * y + 1, z + 1
    coulomb, form_factors = np.empty(shape, np.float32), np.empty(shape)
    for i in range(-x, x + 1):
        for j in range(-y, y + 1):
            constant = (metric[0, 0] * i + 2 * metric[0, 1] * j) * i + metric[1, 1] * j * j
            linear = 2 * (metric[0, 2] * i + metric[1, 2] * j)
            potentials, factors = coulomb[i + x, j + y], form_factors[i + x, j + y]
            for k in range(z + 1):
                g_squared = max(constant + (linear + metric[2, 2] * k) * k, 1e-20)
                factors[k] = exp(-(_WIDTH**2) / 4 * g_squared)
                potentials[k] = factors[k] / g_squared * (1 + (k > 0)) * 4 * np.pi / volume
    coulomb[x, y, 0] = 0  # the cell is neutral, so G = 0 only sets the zero
    return coulomb, form_factors

"""The domain of both engines: a simulation cell, and a Γ-centred mesh of k-points."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rosa_sklearn._compile import kernel
from rosa_sklearn.structures import Geometry

_IDENTITY = np.eye(3, dtype=int)[None]
VACUUM = 4.5  # Å between the outermost atom and each wall; just past the orbitals' cutoff


def build_simulation_cell(geometry: Geometry) -> Geometry:
    """Wrap the atoms into the cell, and bound each non-periodic direction on a principal axis.

    The cell depends only on the atoms, so neither their orientation nor the input's vacuum
    changes the result. The walls are the zero of the potential.
    """
    nonperiodic = ~geometry.pbc
    cell = geometry.cell.copy()
    if nonperiodic.any():
        coordinates = geometry.positions @ cell[nonperiodic].T
        coordinates -= coordinates.mean(axis=0)
        principal = np.linalg.eigh(coordinates.T @ coordinates)[1]
        third_moments = ((coordinates @ principal) ** 3).sum(axis=0)
        principal[:, third_moments < -1e-6] *= -1  # fixes the sign, unless rounding would decide it
        axes = principal.T @ cell[nonperiodic]
        widths = np.ptp(geometry.positions @ axes.T, axis=0) + 2 * VACUUM
        cell[nonperiodic] = axes * widths[:, None]
    fractions = geometry.positions @ np.linalg.inv(cell)
    if all(geometry.pbc.tolist()):
        fractions %= 1.0
    else:
        midpoint = (fractions.min(axis=0) + fractions.max(axis=0)) / 2
        fractions = np.where(nonperiodic, fractions - midpoint + 0.5, fractions % 1.0)
    return replace(geometry, positions=fractions @ cell, cell=cell)


class KMesh(NamedTuple):
    """The irreducible points of a Γ-centred mesh."""

    size: np.ndarray
    points: np.ndarray  # in reciprocal lattice vectors, Γ first
    weights: np.ndarray  # sum to one
    indices: np.ndarray  # of shape `size`: the irreducible point that each mesh point maps to


def choose_mesh_size(geometry: Geometry, length: float) -> list[int]:
    """Return the smallest mesh whose supercell has edges of at least `length` Å."""
    repeats = np.ceil(length / np.linalg.norm(geometry.cell, axis=1) - 1e-6)
    return np.maximum(repeats * geometry.pbc, 1).astype(int).tolist()


def mask_mesh_rotations(size: np.ndarray, rotations: np.ndarray) -> np.ndarray:
    """Return which of the lattice's integer `rotations` map the mesh onto itself."""
    return ~(rotations * size[:, None] % size).any(axis=(1, 2))


def build_gamma_centred_mesh(size: np.ndarray, rotations: np.ndarray = _IDENTITY) -> KMesh:
    """Keep the first point of each orbit of time reversal and the group `rotations`.

    The `rotations` act on fractional positions, and must map the mesh onto itself.
    """
    indices = np.full(tuple(size), -1)
    points, weights = _reduce_mesh(rotations * size[:, None] // size, indices)
    return KMesh(size, points, weights, indices)


@kernel
def _reduce_mesh(rotations: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fill in `indices`, and return the irreducible points and their weights."""
    n0, n1, n2 = indices.shape
    points, weights, count = np.empty((indices.size, 3)), np.zeros(indices.size), 0
    for i in range(n0):
        for j in range(n1):
            for k in range(n2):
                if indices[i, j, k] >= 0:
                    continue
                for g in range(2 * len(rotations)):
                    r, sign = rotations[g // 2], 1 - 2 * (g % 2)
                    a = sign * (r[0, 0] * i + r[0, 1] * j + r[0, 2] * k) % n0
                    b = sign * (r[1, 0] * i + r[1, 1] * j + r[1, 2] * k) % n1
                    c = sign * (r[2, 0] * i + r[2, 1] * j + r[2, 2] * k) % n2
                    weights[count] += indices[a, b, c] < 0
                    indices[a, b, c] = count
                points[count, 0] = i / n0 - (2 * i > n0)
                points[count, 1] = j / n1 - (2 * j > n1)
                points[count, 2] = k / n2 - (2 * k > n2)
                weights[count] /= indices.size
                count += 1
    return points[:count], weights[:count]

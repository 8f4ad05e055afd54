"""A continuous density of states from the bands on a coarse k-mesh.

The levels of the mesh alone would give a comb of peaks, with false gaps inside the bands.
"""

from collections.abc import Iterable
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_scalar

from rosa_sklearn.electronic import OneShotStep, build_gamma_centred_mesh, mask_mesh_rotations

# Even factors put points on the zone boundary, where bands often touch.
_MESH_FACTORS = (8, 6, 4, 2)
_MAX_DIAGONALISATION_COST = 1e9  # k-points times orbitals cubed: a fraction of a second
_MAX_KPOINTS = 1000  # irreducible ones
_MAX_SAMPLES = 1_000_000  # interpolated levels
_MAX_SUBDIVISIONS = 256  # of a mesh interval
_BIN_WIDTH = 0.002  # eV
_BINS_PER_WIDTH = 8
_BIN_CHUNK_SIZE = 2048  # bounds the temporary arrays


class LevelHistogram(NamedTuple):
    """The non-empty bins of a fine histogram of levels."""

    energies: np.ndarray  # eV
    weights: np.ndarray  # states

    def compute_density(self, energies: ArrayLike, width: float) -> np.ndarray:
        """Return the states per eV, with a Gaussian of standard deviation `width` on each bin."""
        check_scalar(width, "width", Real, min_val=0, include_boundaries="neither")
        column = np.reshape(energies, (-1, 1))
        # Bins that are much narrower than the Gaussian are merged at their centre of mass.
        groups = np.unique(self.energies * _BINS_PER_WIDTH // width, return_inverse=True)[1]
        weights = np.bincount(groups, self.weights)
        centres = np.bincount(groups, self.weights * self.energies) / weights
        density = np.zeros(len(column))
        for start in range(0, len(weights), _BIN_CHUNK_SIZE):
            chunk = slice(start, start + _BIN_CHUNK_SIZE)
            exponents = np.square((column - centres[chunk]) / width) / 2
            density += np.exp(-np.minimum(exponents, 50)) @ weights[chunk]
        return density / (np.sqrt(2 * np.pi) * width)


def compute_dense_bands(step: OneShotStep) -> np.ndarray:
    """Return the levels as [k₁, k₂, k₃, band], on a denser mesh if that is cheap.

    An axis with one k-point keeps it. A charged cell keeps its mesh, because `compute_levels`
    omits the potential of the charge.
    """
    size, cell = np.asarray(step.mesh.size), step.box.cell
    max_kpoints = min(_MAX_KPOINTS, _MAX_DIAGONALISATION_COST / step.eigenvalues.shape[1] ** 3)
    if size.prod() > 1 and not step.box.charge:
        cartesian = step.symmetry.rotations if step.populations else np.eye(3)[None]
        rotations = np.rint(cell @ cartesian @ np.linalg.inv(cell)).astype(int)
        for factor in _MESH_FACTORS:
            if factor * len(step.kpoints) > max_kpoints:
                continue  # not worth building the mesh
            dense_size = np.where(size > 1, factor * size, 1)
            is_symmetry = mask_mesh_rotations(dense_size, rotations)
            mesh = build_gamma_centred_mesh(dense_size, rotations[is_symmetry])
            if len(mesh.points) <= max_kpoints:
                return step.compute_levels(mesh.points)[mesh.indices]
    return step.eigenvalues[step.mesh.indices]


def build_level_histogram(weighted_bands: Iterable[tuple[float, np.ndarray]]) -> LevelHistogram:
    """Interpolate each array of bands, and bin its levels with a total of its weight per band."""
    levels, weights = [], []
    for weight, bands in weighted_bands:
        samples = _interpolate_bands(bands)
        levels.append(samples.ravel())
        weights.append(np.full(samples.size, weight * bands.shape[-1] / samples.size))
    bins = np.rint(np.concatenate(levels) / _BIN_WIDTH).astype(int)
    totals = np.bincount(bins - bins.min(), np.concatenate(weights))
    indices = np.flatnonzero(totals)
    return LevelHistogram((indices + bins.min()) * _BIN_WIDTH, totals[indices])


def _interpolate_bands(bands: np.ndarray) -> np.ndarray:
    """Sample each band between the mesh points, in no particular order.

    Multilinear interpolation fills a band's range, and cannot put a level into a true gap.
    """
    axes = [axis for axis in range(3) if bands.shape[axis] > 1]
    if not axes:
        return bands
    count = int(np.clip((_MAX_SAMPLES / bands.size) ** (1 / len(axes)), 1, _MAX_SUBDIVISIONS))
    fractions = np.arange(count) / count
    for axis in axes:
        bands = bands[..., None] + (np.roll(bands, -1, axis) - bands)[..., None] * fractions
    return bands

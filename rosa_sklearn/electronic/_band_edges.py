"""A search for the band edges between the mesh points.

A metal whose bands cross the Fermi level only between the mesh points has a gap on the mesh. So a
small gap is refined by a pattern search around the highest occupied and the lowest empty level,
with a step that halves in each round.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from rosa_sklearn.electronic._driver import OneShotStep
from rosa_sklearn.structures import find_symmetry

# A gap on the mesh is real if it exceeds this fraction of the widths of its two bands, within these
# limits in eV. The correction tapers to 0 over the last quarter.
_MAX_GAP_PER_WIDTH, _MAX_GAP_LIMITS = 0.6, (1.5, 5.0)
_MIN_GAP = 0.05  # eV; a smaller gap is not worth refining
_MAX_BANDS = 160  # the cost of a k-point grows with the cube of this
_ROUND_COUNT = 5
_MIN_IMPROVEMENT = 0.02  # eV; an edge that a round moves by less has converged
# A steep band can cross a narrow gap between the points of a round, so it gets a minimum of rounds.
_NARROW_GAP, _NARROW_GAP_ROUNDS = 0.5, 3
_STENCIL_RADIUS = 1.2  # in units of the longest step along a reciprocal lattice vector
_OFFSETS = np.array([offset for offset in product((-1, 0, 1), repeat=3) if any(offset)])


class EdgeCorrections(NamedTuple):
    """How far the search moves each band edge into the gap, and lowers the direct gap, in eV."""

    valence: float = 0.0
    conduction: float = 0.0
    direct_gap: float = 0.0

    @property
    def gap(self) -> float:
        return self.valence + self.conduction


def compute_mesh_gap(step: OneShotStep, extra_electrons: int = 0) -> float:
    """Return the gap on the mesh with `extra_electrons` more in the same bands; 0 in a metal."""
    band, is_odd = divmod(round(step.electrons) + extra_electrons, 2)
    if is_odd or not 0 < band < step.eigenvalues.shape[1]:
        return 0.0
    return max(step.eigenvalues[:, band].min() - step.eigenvalues[:, band - 1].max(), 0.0)


def search_band_edges(step: OneShotStep) -> EdgeCorrections:
    """Return the corrections to the mesh's band edges. They close the gap at most."""
    if len(step.kpoints) == 1 or step.eigenvalues.shape[1] > _MAX_BANDS:
        return EdgeCorrections()
    gap = compute_mesh_gap(step)
    if not _MIN_GAP < gap < _MAX_GAP_LIMITS[1]:
        return EdgeCorrections()

    # Both edges are minima of `heights`: of the negated valence band, and of the conduction band.
    band = round(step.electrons) // 2
    signs, bands = np.array([-1, 1]), slice(band - 1, band + 1)
    heights = signs * step.eigenvalues[:, bands]
    max_gap = np.clip(_MAX_GAP_PER_WIDTH * np.ptp(heights, axis=0).sum(), *_MAX_GAP_LIMITS)
    taper = min(4 * (1 - gap / max_gap), 1)
    if taper <= 0:
        return EdgeCorrections()

    grid = _FineGrid(step)
    addresses = np.rint(step.kpoints * grid.size).astype(int)
    if step.box.charge:  # `compute_levels` omits the potential of the charge
        heights = signs * step.compute_levels(step.kpoints)[:, bands]
    mesh_edges, mesh_direct_gap = heights.min(axis=0), heights.sum(axis=1).min()
    edges, is_active = mesh_edges, np.ones(2, bool)
    for round_index in range(_ROUND_COUNT):
        centres = addresses[heights.argmin(axis=0)[is_active]]
        neighbours = grid.list_neighbours(centres, 2 ** (_ROUND_COUNT - 1 - round_index))
        addresses = np.vstack([addresses, neighbours])
        levels = step.compute_levels(neighbours / grid.size)
        heights = np.vstack([heights, signs * levels[:, bands]])
        previous_edges, edges = edges, heights.min(axis=0)
        is_active = previous_edges - edges > _MIN_IMPROVEMENT
        is_active |= edges.sum() < _NARROW_GAP and round_index + 1 < _NARROW_GAP_ROUNDS
        if edges.sum() <= 0 or not is_active.any():
            break

    corrections = mesh_edges - edges
    corrections *= gap / max(corrections.sum(), gap)
    direct_correction = mesh_direct_gap - heights.sum(axis=1).min()
    valence, conduction = taper * corrections
    return EdgeCorrections(valence, conduction, taper * direct_correction)


class _FineGrid:
    """The mesh of the last round. Its points have integer addresses."""

    def __init__(self, step: OneShotStep) -> None:
        box, mesh_size = step.box, step.mesh.size
        self.size = mesh_size * 2**_ROUND_COUNT
        steps = np.linalg.inv(box.cell).T / mesh_size[:, None]
        offsets = _OFFSETS[~_OFFSETS[:, ~box.pbc].any(axis=1)]
        radius = _STENCIL_RADIUS * np.linalg.norm(steps[box.pbc], axis=1).max()
        self._stencil = offsets[np.linalg.norm(offsets @ steps, axis=1) < radius]
        rotations = find_symmetry(box, 1e-4).rotations.mT * self.size / self.size[:, None]
        rotations = rotations[(rotations % 1 == 0).all(axis=(1, 2))].astype(int)
        self._rotations = np.concatenate([rotations, -rotations])  # with time reversal

    def list_neighbours(self, centres: np.ndarray, distance: int) -> np.ndarray:
        """Return the stencil's points around `centres`, one of each equivalent set."""
        points = (centres[:, None] + distance * self._stencil).reshape(-1, 3)
        images = np.moveaxis(points @ self._rotations, -1, 0)
        labels = np.ravel_multi_index(tuple(images), tuple(self.size), mode="wrap").min(axis=0)
        return points[np.unique(labels, return_index=True)[1]]

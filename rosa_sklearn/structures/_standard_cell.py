"""A canonical cell and setting for a material, independent of how the input was written."""

from dataclasses import replace
from itertools import product

import numpy as np

from rosa_sklearn.structures._box import Box
from rosa_sklearn.structures._geometry import Geometry, cache_on_geometry
from rosa_sklearn.structures._lattice import compute_niggli_cell, find_lattice_rotations
from rosa_sklearn.structures._primitive import TRANSLATION_TOLERANCE, find_primitive_cell

# A setting's score is a fixed linear combination of these structure factors. Any uncorrelated
# coefficients would do.
_SCORE_WAVEVECTORS = np.array(list(product(range(-3, 4), repeat=3)))[172::5]
_SCORE_COEFFICIENTS = np.exp(1j * np.arange(1, len(_SCORE_WAVEVECTORS) + 1) ** 2)


def build_standard_cell(
    geometry: Geometry, magnetic: bool = False, tolerance: float = TRANSLATION_TOLERANCE
) -> Geometry:
    """Return the primitive Niggli cell of a validated geometry.

    The cell is right-handed and lower triangular, with its periodic rows first: a wire runs
    along x and a sheet lies in the xy plane. Atoms are wrapped along periodic directions and
    centred on zero along non-periodic ones. A molecule is only centred. The origin and the order
    of the atoms still follow the input.

    If `magnetic`, the cell is a period of `spin_down` too; otherwise `spin_down` is dropped.
    Atoms that a translation relates to within `tolerance` Å are merged.

    Examples
    --------
    >>> from ase.build import bulk
    >>> from rosa_sklearn.io import to_validated_geometry
    >>> build_standard_cell(to_validated_geometry(bulk("Si", cubic=True).repeat(2))).numbers
    array([14, 14])
    """
    # Equivalent calls are normalized to the same arguments, so that they share a cache entry.
    return _build_standard_cell(geometry, magnetic and geometry.spin_down is not None, tolerance)


@cache_on_geometry
def _build_standard_cell(geometry: Geometry, magnetic: bool, tolerance: float) -> Geometry:
    if not magnetic and geometry.spin_down is not None:
        geometry = replace(geometry, spin_down=None)
    if not geometry.pbc.any():
        return replace(geometry, positions=geometry.positions - geometry.positions.mean(axis=0))
    box = Box.from_geometry(geometry)
    dimensions = box.dimensions
    primitive = find_primitive_cell(geometry, box, magnetic, tolerance)
    cell = compute_niggli_cell(box.basis if primitive is geometry else primitive.cell[:dimensions])
    fractions = primitive.positions @ np.linalg.inv(cell)
    fractions[:, :dimensions] %= 1
    cell = np.asarray(np.linalg.cholesky(cell @ cell.T), np.float64)
    if dimensions < 3:
        fractions[:, dimensions:] -= fractions[:, dimensions:].mean(axis=0)
        cell[dimensions:] = np.eye(3)[dimensions:]
    return replace(primitive, positions=fractions @ cell, cell=cell, pbc=np.arange(3) < dimensions)


def apply_canonical_setting(geometry: Geometry) -> Geometry:
    """Select one of the equivalent origins and orientations of a `build_standard_cell` result.

    The atoms then have the same positions relative to a grid or k-mesh for every input. The
    origin is an atom of the rarest element. Each such origin and each rotation of the lattice gets
    an arbitrary but fixed score, so only settings related by a symmetry of the material tie.
    """
    cell, pbc, numbers = geometry.cell, geometry.pbc, geometry.numbers
    dimensions = np.count_nonzero(pbc)
    if not dimensions:
        return geometry
    fractions = geometry.positions @ np.linalg.inv(cell)
    wavevectors = _SCORE_WAVEVECTORS
    if dimensions == 3:
        weights = np.sqrt(numbers)
    else:
        weights = np.sqrt(numbers + (fractions[:, ~pbc] ** 2).sum(axis=1))
        # Heights, in Å, distinguish a sheet's two faces. A wire has no preferred normal.
        wavevectors = wavevectors * np.where(pbc, 1.0, 0.05 if dimensions == 2 else 0.0)
    weights += 1e-3 * (geometry.occupancies - 1)  # only to break ties
    if geometry.spin_down is not None:
        weights += 2e-3 * geometry.spin_down
    element_counts = np.bincount(numbers)
    (elements,) = element_counts.nonzero()
    (origins,) = (numbers == elements[element_counts.take(elements).argmin()]).nonzero()

    tolerances = np.array([0.5e-9 * cell.dot(cell.T).max()] * 3)
    rotations, _ = find_lattice_rotations(cell, pbc, tolerances, permute_nonperiodic=False)
    settings = fractions @ rotations
    phases = np.exp(2j * np.pi * (settings[: len(settings) // 2] @ wavevectors.T))
    factors, phases = weights @ phases, phases.take(origins, axis=1)
    # The second half of the settings is the first half inverted, so its phases are the conjugates.
    factors = np.concatenate([factors, factors[::-1].conj()]) * _SCORE_COEFFICIENTS
    scores = np.einsum("sop,sp->so", np.concatenate([phases.conj(), phases[::-1]]), factors)
    setting, origin = divmod(scores.real.argmax(), len(origins))
    fractions = settings[setting] - settings[setting, origins[origin]] * pbc
    return replace(geometry, positions=fractions @ cell)

"""The choice of k-points: the mesh of a step, and the submesh of the spin iteration."""

from functools import lru_cache

import numpy as np

from rosa_sklearn.electronic._domain import KMesh, choose_mesh_size
from rosa_sklearn.structures import Geometry

_SMALL_CELL_ATOMS = 4.5  # a smaller cell gets a denser mesh
_MAX_EVEN_MESH_ATOMS = 20
_MIN_SUBMESH_LENGTH = 5.5  # Å, of the shortest vector of the submesh's supercell
_MIN_SUBMESH_ATOMS = 16  # in that supercell
_MAX_SUBMESH_POINTS = 32
_MAX_FULL_MESH_ATOMS = 2  # a Fermi surface of so few bands needs every k-point
_ERROR_RANGE = 11.0  # Å; longer vectors of a supercell cause no quadrature error
_ERROR_DECAY_LENGTH = 1.5  # Å
_TIE_TOLERANCE = 1.02


def choose_adaptive_mesh_size(geometry: Geometry, length: float) -> list[int]:
    """Return `choose_mesh_size`, refined for the smallest cells.

    Their few, highly degenerate levels sample a Fermi surface badly, and each k-point is cheap.
    The mesh does not depend on the symmetry, so a small displacement leaves it unchanged.
    """
    scale = max((_SMALL_CELL_ATOMS / len(geometry.numbers)) ** (2 / 3), 1)
    sizes = choose_mesh_size(geometry, scale * length)
    if geometry.pbc.all() and len(geometry.numbers) <= _MAX_EVEN_MESH_ATOMS:
        # Three points miss the zone boundary, where many band edges lie. Every supercell's mesh of
        # two points has it, so a series of compounds would otherwise step at its smallest cells.
        return [4 if size == 3 else size for size in sizes]
    return sizes


def compute_submesh_weights(cell: Geometry, mesh: KMesh, symmetric: bool) -> np.ndarray:
    """Return weights on `mesh.points` for a cyclic submesh: the multiples of one k-point.

    Its supercell has the lattice vectors R for which k·R is an integer. The submesh with the
    fewest points that meets the minimum length and atom count is chosen, or else the full mesh.
    With `symmetric`, the best such submeshes are averaged. The result then has the symmetry of the
    lattice, so it is the same whether or not the mesh was reduced by the crystal's point group.
    """
    atom_count = len(cell.numbers)
    if symmetric and atom_count <= _MAX_FULL_MESH_ATOMS:
        return mesh.weights
    addresses, orders = _list_generators(tuple(mesh.size.tolist()))
    radius = _ERROR_RANGE if symmetric else _MIN_SUBMESH_LENGTH
    max_shifts = (radius * np.linalg.norm(np.linalg.inv(cell.cell), axis=0)).astype(int) * cell.pbc
    shifts = np.indices(tuple(2 * max_shifts + 1)).reshape(3, -1).T - max_shifts
    shifts = shifts[len(shifts) // 2 + 1 :]  # one of each pair ±R
    lengths = np.linalg.norm(shifts @ cell.cell, axis=1)
    shifts, lengths = shifts[lengths < radius], lengths[lengths < radius]
    phases = addresses / mesh.size @ shifts.T
    in_supercell = abs(phases - np.rint(phases)) < 1e-6
    is_suitable = ~in_supercell[:, lengths < _MIN_SUBMESH_LENGTH - 1e-6].any(axis=1)
    is_suitable &= orders * atom_count >= _MIN_SUBMESH_ATOMS
    if not is_suitable.any():
        return mesh.weights
    order = orders[is_suitable].min()
    chosen = np.flatnonzero(is_suitable & (orders == order))
    if symmetric:
        errors = in_supercell[chosen] @ np.exp(-lengths / _ERROR_DECAY_LENGTH)
        chosen = chosen[errors <= _TIE_TOLERANCE * errors.min()]
    else:
        chosen = chosen[:1]
    points = (np.arange(order)[:, None, None] * addresses[chosen] % mesh.size).reshape(-1, 3)
    return np.bincount(mesh.indices[*points.T], minlength=len(mesh.points)) / len(points)


@lru_cache(maxsize=256)
def _list_generators(size: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the integer addresses of the mesh points with few multiples, and that number."""
    addresses = np.indices(size).reshape(3, -1).T
    orders = np.lcm.reduce(size // np.gcd(addresses, size), axis=1)
    is_small = orders <= _MAX_SUBMESH_POINTS
    return addresses[is_small], orders[is_small]

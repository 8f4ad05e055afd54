"""Basis reduction and point groups for lattices of one, two or three dimensions."""

import math
from functools import lru_cache
from itertools import product

import numpy as np
from numpy.typing import NDArray

from rosa_sklearn._compile import strict_kernel

type Floats = NDArray[np.float64]
type Integers = NDArray[np.int64]
type Booleans = NDArray[np.bool_]

_NIGGLI_TOLERANCE = 2e-4  # relative; relaxed cells deviate from their symmetry by up to about this
_ROUNDING_TOLERANCE = 1e-10
_IDENTITY = np.eye(3)
_PADDING_FACTORS = np.array([[2.0], [3.0], [4.0]])
# The non-zero integer vectors with components in {-1, 0, 1}. Negation reverses their order.
_SHORT_VECTORS = np.array([v for v in product((-1.0, 0.0, 1.0), repeat=3) if any(v)])
_BASIS_VECTOR_INDICES = (_IDENTITY[:, None] == _SHORT_VECTORS).all(axis=2).argmax(axis=1)


def compute_determinant(matrix: Floats) -> float:
    """Return the determinant of a 3 × 3 matrix, several times faster than NumPy does."""
    (a, b, c), (d, e, f), (g, h, i) = matrix.tolist()
    return a * (e * i - f * h) + b * (f * g - d * i) + c * (d * h - e * g)


def invert_matrix(matrix: Floats) -> Floats:
    """Return the inverse of a 3 × 3 matrix, twice as fast as NumPy does."""
    (a, b, c), (d, e, f), (g, h, i) = matrix.tolist()
    p, q, r = e * i - f * h, f * g - d * i, d * h - e * g
    adjugate = [p, c * h - b * i, b * f - c * e]
    adjugate += [q, a * i - c * g, c * d - a * f]
    adjugate += [r, b * g - a * h, a * e - b * d]
    determinant = a * p + b * q + c * r
    return np.array([entry / determinant for entry in adjugate]).reshape(3, 3)


def find_nonperiodic_directions(basis: Floats) -> Floats:
    """Return the orthonormal rows that complete `basis` to a right-handed frame."""
    if len(basis) in (0, 3):
        return _IDENTITY[len(basis) :].copy()
    if len(basis) == 2:
        (a, b, c), (d, e, f) = basis.tolist()
        if not c and not f:  # most sheets are given in the xy plane
            return np.array([[0.0, 0.0, math.copysign(1, a * e - b * d)]])
    directions = np.linalg.svd(basis)[2][len(basis) :]
    directions[-1] *= np.sign(compute_determinant(np.concatenate([basis, directions])))
    return directions


def pad_basis(basis: Floats, min_length: float) -> Floats:
    """Complete `basis` with orthogonal vectors longer than its rows and than `min_length`.

    In such a cell, code for crystals also handles sheets, wires and molecules.
    """
    if len(basis) == 3:
        return basis
    lengths = (min_length + np.abs(basis).sum()) * _PADDING_FACTORS[: 3 - len(basis)]
    return np.concatenate([basis, find_nonperiodic_directions(basis) * lengths])


def reduce_basis(basis: Floats) -> Floats:
    """Return the Minkowski-reduced basis, shortest vector first."""
    return compute_reduction_matrix(basis).dot(basis) if len(basis) > 1 else basis


def compute_reduction_matrix(basis: Floats) -> Floats:
    """Return the integer matrix that transforms `basis` to the Minkowski-reduced basis."""
    dimensions = len(basis)
    transform = _IDENTITY[:dimensions, :dimensions].copy()
    squared_lengths = np.array([1.0] * dimensions)
    _reduce_in_place(np.array(basis, order="C"), transform, squared_lengths)
    return transform.take(squared_lengths.argsort(kind="stable"), axis=0)


def compute_cell_reduction_matrix(cell: Floats, pbc: Booleans) -> Floats:
    """Return the 3 × 3 integer matrix that reduces the periodic rows and preserves the others."""
    if all(pbc.tolist()):
        return compute_reduction_matrix(cell)
    transform = _IDENTITY.copy()
    transform[np.ix_(pbc, pbc)] = compute_reduction_matrix(cell[pbc])
    return transform


def compute_niggli_cell(basis: Floats) -> Floats:
    """Return the right-handed Niggli cell of a Minkowski-reduced basis, non-periodic rows last.

    Of the cells with the shortest edges, Niggli's is the one whose angles are all acute or all
    non-acute, and furthest from right angles.
    """
    cell = pad_basis(basis, 1.0)
    if compute_determinant(cell) < 0:
        cell = -cell
    vectors = _SHORT_VECTORS @ cell
    lengths = np.sqrt((vectors**2).sum(axis=1))
    edge_lengths = lengths.take(_BASIS_VECTOR_INDICES)
    is_candidate = np.abs(lengths - edge_lengths[:, None]) < _NIGGLI_TOLERANCE * edge_lengths[0]
    cosines = vectors @ vectors.T / (lengths[:, None] * lengths)
    edges = _select_niggli_edges(is_candidate, lengths, cosines)
    cell = vectors.take(edges, axis=0)
    if len(basis) < 3:
        cell[len(basis) :] /= lengths[edges[len(basis) :], None]
    return cell


def _select_niggli_edges(is_candidate: Booleans, lengths: Floats, cosines: Floats) -> Integers:
    """Return the indices of the three short vectors that form the Niggli cell."""
    bases, angle_indices = _enumerate_bases(is_candidate.tobytes())
    angles = cosines.take(angle_indices)
    is_acute = angles > _NIGGLI_TOLERANCE
    (remaining,) = ((is_acute[0] == is_acute[1]) & (is_acute[1] == is_acute[2])).nonzero()
    if len(remaining) > 1:
        # Niggli's three conditions allow for rounded input. The exact lengths and angles then
        # break the remaining ties, so a nearly symmetric lattice has one cell in any input basis.
        magnitudes = np.abs(angles)
        niggli_keys = [-magnitudes.sum(axis=0), magnitudes[0], magnitudes[1]]
        keys = [*niggli_keys, *lengths.take(bases[:2]), *angles]
        for rank, key in enumerate(keys):
            tolerance = 3 * _NIGGLI_TOLERANCE if rank < len(niggli_keys) else _ROUNDING_TOLERANCE
            values = key.take(remaining)
            remaining = remaining[values <= values[values.argmin()] + tolerance]
            if len(remaining) == 1:
                break
    return bases[:, remaining[0]]


@lru_cache(maxsize=1024)
def _enumerate_bases(candidate_bytes: bytes) -> tuple[Integers, Integers]:
    """List the right-handed triples of short vectors that span the lattice, as columns.

    `candidate_bytes` is a 3 × 26 mask of the vectors allowed in each row. The second result holds
    the flat indices of each triple's angles α, β and γ in a 26 × 26 table.
    """
    a, b, c = np.frombuffer(candidate_bytes, bool).reshape(3, -1)
    bases = np.argwhere(a[:, None, None] & b[:, None] & c)
    bases = bases[np.linalg.det(_SHORT_VECTORS[bases]).round() == 1].T
    return bases, bases[[1, 0, 0]] * len(_SHORT_VECTORS) + bases[[2, 2, 1]]


def find_lattice_rotations(
    cell: Floats, pbc: Booleans, tolerances: Floats, *, permute_nonperiodic: bool
) -> tuple[Floats, Floats]:
    """Return the integer matrices that preserve a reduced cell's metric, and their deviations.

    Entry (i, j) of the metric may change by less than ``tolerances[i] + tolerances[j]``, and a
    deviation is the largest such change over its limit. Non-periodic rows may be reversed, and
    swapped too if `permute_nonperiodic`. Negating the matrices reverses their order.
    """
    is_allowed, signs = _get_allowed_rows(pbc.tobytes(), permute_nonperiodic)
    return _list_rotations(_SHORT_VECTORS.dot(cell), is_allowed, signs, tolerances)


@lru_cache
def _get_allowed_rows(pbc_bytes: bytes, permute_nonperiodic: bool) -> tuple[Booleans, Floats]:
    """Return which short vectors may be each row of a rotation, and a sign for each row."""
    pbc = np.frombuffer(pbc_bytes, bool)
    is_lattice_vector = ~_SHORT_VECTORS[:, ~pbc].any(axis=1)
    is_along_axis = (abs(_SHORT_VECTORS) == _IDENTITY[:, None]).all(axis=2)
    if permute_nonperiodic:
        is_along_axis = is_along_axis[~pbc].any(axis=0)
    # The signs list an unreversed non-periodic row first, which breaks ties between settings.
    return np.where(pbc[:, None], is_lattice_vector, is_along_axis), np.where(pbc, 1.0, -1.0)


def compute_row_echelon_form(matrix: Integers) -> tuple[Integers, Integers]:
    """Return an echelon form of an integer matrix, and the unimodular matrix that produces it."""
    row_count, column_count = matrix.shape
    rows = np.hstack([matrix, np.eye(row_count, dtype=np.int64)])
    for pivot in range(column_count):
        for other in range(pivot + 1, row_count):
            while rows[other, pivot]:  # Euclid's algorithm
                rows[pivot] -= rows[pivot, pivot] // rows[other, pivot] * rows[other]
                rows[[pivot, other]] = rows[[other, pivot]]
    return rows[:, :column_count], rows[:, column_count:]


@strict_kernel
def compute_squared_length(x: float, y: float, z: float, cell: Floats) -> float:
    """Return the squared length of the vector with fractional coordinates (x, y, z)."""
    u = x * cell[0, 0] + y * cell[1, 0] + z * cell[2, 0]
    v = x * cell[0, 1] + y * cell[1, 1] + z * cell[2, 1]
    w = x * cell[0, 2] + y * cell[1, 2] + z * cell[2, 2]
    return u * u + v * v + w * w


@strict_kernel
def compute_squared_image_length(x: float, y: float, z: float, cell: Floats) -> float:
    """Return the minimum image's squared length. Exact if it is short relative to the cell."""
    return compute_squared_length(x - np.rint(x), y - np.rint(y), z - np.rint(z), cell)


@strict_kernel
def _reduce_in_place(vectors: Floats, transform: Floats, squared_lengths: Floats) -> None:
    """Shorten each vector by the others until none can be, and fill in `squared_lengths`."""
    dimensions = len(vectors)
    improved = True
    while improved:
        improved = False
        for pair in range(dimensions * dimensions):
            i, j = divmod(pair, dimensions)
            squared_lengths[j] = dot_rows(vectors, j, j)
            if squared_lengths[j] < 1e-6:
                return  # the reduction of a singular cell does not terminate
            projection = dot_rows(vectors, i, j) / squared_lengths[j]
            if i != j and abs(projection) > 0.5 + _ROUNDING_TOLERANCE:
                _add_row(vectors, transform, i, j, -np.rint(projection))
                improved = True
        if improved or dimensions < 3:
            continue
        for i in range(3):
            j, k = (i + 1) % 3, (i + 2) % 3
            ab, ac = dot_rows(vectors, i, j), dot_rows(vectors, i, k)
            s, t = -np.sign(ab), -np.sign(ac)
            bb, cc = dot_rows(vectors, j, j), dot_rows(vectors, k, k)
            increase = bb + cc + 2 * s * t * dot_rows(vectors, j, k)
            if s * t != 0 and 2 * (abs(ab) + abs(ac)) > increase * (1 + _ROUNDING_TOLERANCE):
                _add_row(vectors, transform, i, j, s)
                _add_row(vectors, transform, i, k, t)
                improved = True


@strict_kernel
def _list_rotations(
    vectors: Floats, is_allowed: Booleans, signs: Floats, tolerances: Floats
) -> tuple[Floats, Floats]:
    """Test each triple of the Cartesian short `vectors` that have the basis vectors' lengths."""
    candidates, counts = np.empty((3, len(vectors)), np.int64), np.empty(3, np.int64)
    for row in range(3):
        counts[row], basis_vector = 0, _BASIS_VECTOR_INDICES[row]
        for v in range(len(vectors)):
            change = dot_rows(vectors, v, v) - dot_rows(vectors, basis_vector, basis_vector)
            candidates[row, counts[row]] = v
            counts[row] += is_allowed[row, v] & (abs(change) < 2 * tolerances[row])
    capacity = counts[0] * counts[1] * counts[2]
    rotations, deviations = np.empty((capacity, 3, 3)), np.empty(capacity)
    count = 0
    for a in range(counts[0]):
        for b in range(counts[1]):
            for c in range(counts[2]):
                rows = candidates[0, a], candidates[1, b], candidates[2, c]
                deviation = 0.0
                for i, j in (0, 1), (0, 2), (1, 2), (0, 0), (1, 1), (2, 2):
                    actual = signs[i] * signs[j] * dot_rows(vectors, rows[i], rows[j])
                    p, q = _BASIS_VECTOR_INDICES[i], _BASIS_VECTOR_INDICES[j]
                    change = abs(actual - dot_rows(vectors, p, q))
                    deviation = max(deviation, change / (tolerances[i] + tolerances[j]))
                    if deviation >= 1:
                        break
                else:
                    for i in range(3):
                        for j in range(3):
                            rotations[count, i, j] = signs[i] * _SHORT_VECTORS[rows[i], j]
                    deviations[count] = deviation
                    count += 1
    return rotations[:count], deviations[:count]


@strict_kernel
def dot_rows(rows: Floats, i: int, j: int) -> float:
    return rows[i, 0] * rows[j, 0] + rows[i, 1] * rows[j, 1] + rows[i, 2] * rows[j, 2]


@strict_kernel
def _add_row(vectors: Floats, transform: Floats, target: int, source: int, factor: float) -> None:
    for axis in range(3):
        vectors[target, axis] += factor * vectors[source, axis]
        if axis < len(transform):
            transform[target, axis] += factor * transform[source, axis]

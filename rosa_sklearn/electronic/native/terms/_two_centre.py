"""Overlaps of functions on two centres, from their Bessel transforms.

⟨f Y₁ | g Y₂ at R⟩ = 8 Σₗₘ i^(l₁−l₂−l) ⟨Y₁ Y₂ Yₗₘ⟩ Yₗₘ(R̂) ∫ q² f(q) g(q) jₗ(qR) dq
"""

import threading
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from scipy.special import spherical_jn

from rosa_sklearn._compile import in_place_kernel
from rosa_sklearn.electronic.native.numerics._lanes import (
    LANES,
    allocate_lanes,
    as_lanes,
    broadcast_scalar,
)
from rosa_sklearn.electronic.native.numerics._special_functions import (
    CUTOFF_RADIUS,
    MAX_L,
    WAVENUMBER_WEIGHTS,
    WAVENUMBERS,
    compute_bessel_transform,
    fill_solid_harmonics,
    get_gaunt_coefficients,
)
from rosa_sklearn.electronic.native.numerics._tiles import QUAD, add_tile, dot_tile
from rosa_sklearn.structures import Geometry, Pairs, find_neighbour_pairs

_NODE_SPACING = 1 / 16  # Bohr, between tabulated distances
_NODES = np.arange(round(2 * CUTOFF_RADIUS / _NODE_SPACING) + 4) * _NODE_SPACING
_WAVENUMBER_VECTORS = len(WAVENUMBERS) // LANES
_MAX_SHELLS = 16  # of one element, on either side
_MAX_CURVES = 256  # (l, shell, shell) combinations of two elements, with padding


class Shells(NamedTuple):
    """One element's orbitals, projectors or other radial functions."""

    l: np.ndarray
    spectra: np.ndarray

    @classmethod
    def from_radial(cls, shell_l: np.ndarray, reduced: np.ndarray) -> Shells:
        return cls(
            shell_l,
            np.array(
                [compute_bessel_transform(f, l) for f, l in zip(reduced, shell_l, strict=True)]
            ),
        )


class BlockDestination(NamedTuple):
    """The location of each pair's block in a flattened array, and the factor on it."""

    offsets: np.ndarray  # [pair]
    weights: np.ndarray  # [pair]
    rows: np.ndarray  # [second species, row]: added to the offset
    columns: np.ndarray  # [second species, column]

    @classmethod
    def from_row_major(
        cls, offsets: np.ndarray, shape: tuple[int, int], species_count: int
    ) -> BlockDestination:
        """Locate unweighted, row-major blocks of this `shape`."""
        rows = np.arange(0, shape[0] * shape[1], shape[1])[None].repeat(species_count, axis=0)
        columns = np.arange(shape[1])[None].repeat(species_count, axis=0)
        return cls(offsets, np.ones(len(offsets), np.float32), rows, columns)


def add_two_centre_blocks(
    out: np.ndarray,
    destination: BlockDestination,
    left: Sequence[Shells],
    right: Sequence[Shells],
    species: np.ndarray,
    pairs: Pairs,
) -> None:
    """For each pair, add the overlaps of `left` on its first atom with `right` on its second.

    `left` and `right` have one entry for each species.
    """
    pair_types = species.take(pairs.first) * len(right) + species.take(pairs.second)
    order = pair_types.astype(np.uint16).argsort(kind="stable")
    _add_blocks(
        out.reshape(-1),
        destination,
        (*_stack_shells(left), *_stack_shells(right)),
        _build_couplings(),
        (pairs.vectors, pairs.distances, pair_types, order),
        _build_bessel_tiles(),
        _get_workspace(threading.get_ident()),
    )


def compute_pair_weights(species: np.ndarray, pairs: Pairs) -> np.ndarray:
    """Return W[a, b, q]: Σ W f_a(q) g_b(q) sums ∫ f g over ordered pairs, for spherical f, g.

    `pairs` has each pair once.
    """
    species_count = species.max() + 1
    counts = np.zeros((species_count, species_count, len(_NODES)))
    _bin_distances(species[pairs.first], species[pairs.second], pairs.distances, counts)
    return (counts + counts.transpose(1, 0, 2)) @ _build_distance_transform(0)


def _stack_shells(shells: Sequence[Shells]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    starts = np.array([0, *accumulate(len(s.l) for s in shells)])
    spectra = np.concatenate([s.spectra for s in shells], dtype=np.float32)
    return starts, np.concatenate([s.l for s in shells]), spectra


@cache
def _build_distance_transform(l: int) -> np.ndarray:
    """Return 8 q² jₗ(qR) dq, indexed as [node, q]."""
    return 8 * WAVENUMBER_WEIGHTS * spherical_jn(l, np.outer(_NODES, WAVENUMBERS))


@cache
def _build_bessel_tiles() -> np.ndarray:
    """Return every l's distance transform for `dot_tile`: [l, node // 4, q // 16, node % 4]."""
    tiles = allocate_lanes(2 * MAX_L + 1, len(_NODES) // QUAD, _WAVENUMBER_VECTORS, QUAD)
    for l, table in enumerate(tiles):
        transform = _build_distance_transform.__wrapped__(l)
        table[:] = transform.reshape(-1, QUAD, _WAVENUMBER_VECTORS, LANES).swapaxes(1, 2)
    return tiles


@cache
def _build_couplings() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return, for each (l, l₁, l₂), its range of (element, lm) and Gaunt coefficients."""
    gaunt = get_gaunt_coefficients()
    harmonics = np.argwhere(gaunt)
    l1, l2, l = np.sqrt(harmonics.T).astype(int)
    values = gaunt[tuple(harmonics.T)] * (-1.0) ** ((l1 - l2 - l) // 2)
    shape = (2 * MAX_L + 1, MAX_L + 1, MAX_L + 1)
    keys = np.ravel_multi_index((l, l1, l2), shape)
    order = np.argsort(keys, kind="stable")
    counts = np.bincount(keys, minlength=np.prod(shape)).reshape(shape)
    ends = counts.cumsum().reshape(shape)
    first, second, lm = harmonics.T
    terms = np.column_stack([(first - l1 * l1) * (2 * l2 + 1) + second - l2 * l2, lm])
    runs = np.stack([ends - counts, ends], axis=-1).astype(np.uint32)
    return runs, terms[order].astype(np.uint32), values[order].astype(np.float32)


@in_place_kernel
def _compute_cubic_stencil(distance: float) -> tuple[int, tuple[float, float, float, float]]:
    """Return the first of four nodes around `distance`, and their Lagrange weights."""
    coordinate = distance / _NODE_SPACING
    node = max(int(coordinate) - 1, 0)
    a, b, c, d = (
        coordinate - node,
        coordinate - node - 1,
        coordinate - node - 2,
        coordinate - node - 3,
    )
    return node, (-b * c * d / 6, a * c * d / 2, -a * b * d / 2, a * b * c / 6)


@in_place_kernel
def _bin_distances(
    first: np.ndarray, second: np.ndarray, distances: np.ndarray, counts: np.ndarray
) -> None:
    for pair in range(len(distances)):
        node, weights = _compute_cubic_stencil(distances[pair])
        weight = 0.5 if distances[pair] == 0 else 1.0
        for k in range(4):
            counts[first[pair], second[pair], node + k] += weight * weights[k]


class _Workspace(NamedTuple):
    """The radial integrals of two species, and a group of their pairs, one in each lane."""

    curve_indices: np.ndarray  # [left shell, right shell, l]
    curve_l: np.ndarray  # [curve // 4]
    products: np.ndarray  # [curve // 4, q // 16, curve % 4]: f(q) g(q)
    curves: np.ndarray  # [node, curve]
    is_tabulated: np.ndarray  # [node // 4]
    offsets: np.ndarray  # [lane]
    interpolated: np.ndarray  # [lane, curve]
    directions: np.ndarray  # x, y, z and their squared length
    harmonics: np.ndarray
    # Between the two current shells:
    radial: np.ndarray
    elements: np.ndarray


@lru_cache(maxsize=8)
def _get_workspace(thread_id: int) -> _Workspace:
    """Return this thread's work arrays, whose allocation would dominate for a small cell."""
    size = (2 * MAX_L + 1) ** 2
    workspace = _Workspace(
        curve_indices=np.empty((_MAX_SHELLS, _MAX_SHELLS, 2 * MAX_L + 1), np.uint32),
        curve_l=np.empty(_MAX_CURVES // QUAD, np.uint32),
        products=allocate_lanes(_MAX_CURVES // QUAD, _WAVENUMBER_VECTORS, QUAD),
        curves=np.empty((len(_NODES), _MAX_CURVES + LANES), np.float32),
        is_tabulated=np.empty(len(_NODES) // QUAD, bool),
        offsets=np.empty(LANES, np.uint64),
        interpolated=np.empty((LANES, _MAX_CURVES + LANES), np.float32),
        directions=allocate_lanes(4),
        harmonics=allocate_lanes(size),
        radial=allocate_lanes(1),
        elements=allocate_lanes(size),
    )
    for array in workspace:
        array.fill(0)  # idle lanes are computed too, and subnormal numbers there would be slow
    return workspace


@in_place_kernel
def _add_blocks(
    out: np.ndarray,
    destination: BlockDestination,
    shells: tuple,
    gaunt: tuple,
    pairs: tuple,
    bessel_tiles: np.ndarray,
    work: _Workspace,
) -> None:
    left_starts, left_l, _, right_starts, right_l, _ = shells
    vectors, distances, pair_types, order = pairs
    position, pair_type = 0, -1
    a = b = curve_count = max_l = np.intp(0)
    while position < len(order):
        if pair_types[order[position]] != pair_type:
            pair_type = pair_types[order[position]]
            a, b = divmod(pair_type, len(right_starts) - 1)
            curve_count, max_l = _multiply_spectra(work, shells, a, b)
        count = np.intp(0)
        while count < LANES and position < len(order) and pair_types[order[position]] == pair_type:
            pair, distance = order[position], distances[order[position]]
            work.offsets[count] = destination.offsets[pair]
            weight = destination.weights[pair]
            _interpolate_curves(work, bessel_tiles, curve_count, distance, weight, count)
            for v in range(3):
                work.directions[v, count] = vectors[pair, v] / max(distance, 1e-30)
            work.directions[3, count] = distance > 0
            count, position = count + 1, position + 1
        fill_solid_harmonics(max_l, as_lanes(work.directions), as_lanes(work.harmonics))

        row = 0
        for i in range(left_starts[a + 1] - left_starts[a]):
            l1, column = left_l[left_starts[a] + i], 0
            for j in range(right_starts[b + 1] - right_starts[b]):
                l2 = right_l[right_starts[b] + j]
                _couple_shells(work, count, l1, l2, work.curve_indices[i, j], gaunt)
                for m1 in range(2 * l1 + 1):
                    for m2 in range(2 * l2 + 1):
                        offset = destination.rows[b, row + m1] + destination.columns[b, column + m2]
                        values = work.elements[m1 * (2 * l2 + 1) + m2]
                        for lane in range(count):  # unsigned indices cannot wrap around
                            out[work.offsets[lane] + np.uint64(offset)] += values[lane]
                column += 2 * l2 + 1
            row += 2 * l1 + 1


@in_place_kernel
def _multiply_spectra(work: _Workspace, shells: tuple, a: int, b: int) -> tuple[int, int]:
    """List the curves of species `a` and `b` by l. Return their padded count, and the highest l."""
    left_starts, left_l, left_spectra, right_starts, right_l, right_spectra = shells
    count = max_l = 0
    for l in range(2 * MAX_L + 1):
        for i in range(left_starts[a], left_starts[a + 1]):
            for j in range(right_starts[b], right_starts[b + 1]):
                l1, l2 = left_l[i], right_l[j]
                if abs(l1 - l2) <= l <= l1 + l2 and (l1 + l2 + l) % 2 == 0:
                    work.curve_indices[i - left_starts[a], j - right_starts[b], l] = count
                    work.curve_l[count // QUAD] = max_l = l
                    products, f, g = work.products[count // QUAD], left_spectra[i], right_spectra[j]
                    for vector in range(_WAVENUMBER_VECTORS):
                        for lane in range(LANES):
                            q = np.uintp(vector * LANES + lane)
                            products[vector, count % QUAD, lane] = f[q] * g[q]
                    count += 1
        count += -count % QUAD
    for group in range(len(work.is_tabulated)):
        work.is_tabulated[group] = False
    return count, max_l


@in_place_kernel
def _interpolate_curves(
    work: _Workspace,
    bessel_tiles: np.ndarray,
    curve_count: int,
    distance: float,
    weight: float,
    lane: int,
) -> None:
    """Evaluate every curve at `distance`. Nodes are tabulated on demand: a crystal needs few."""
    node, stencil = _compute_cubic_stencil(distance)
    curves, products = work.curves, as_lanes(work.products)
    for group in range(node // QUAD, (node + 3) // QUAD + 1):
        if not work.is_tabulated[group]:
            work.is_tabulated[group] = True
            for row in range(QUAD * group, QUAD * group + QUAD):
                for curve in range(curve_count):
                    curves[row, curve] = 0
            for quad in range(curve_count // QUAD):
                bessel = as_lanes(bessel_tiles)[work.curve_l[quad], group]
                tile = dot_tile(bessel, products[quad], (1 << _WAVENUMBER_VECTORS) - 1)
                add_tile(curves, QUAD * (group * curves.shape[1] + quad), tile)
    w0, w1 = np.float32(weight * stencil[0]), np.float32(weight * stencil[1])
    w2, w3 = np.float32(weight * stencil[2]), np.float32(weight * stencil[3])
    c0, c1, c2, c3 = curves[node], curves[node + 1], curves[node + 2], curves[node + 3]
    out = work.interpolated[lane]
    for curve in range(curve_count):
        out[curve] = w0 * c0[curve] + w1 * c1[curve] + w2 * c2[curve] + w3 * c3[curve]


@in_place_kernel
def _couple_shells(
    work: _Workspace, count: int, l1: int, l2: int, curve_indices: np.ndarray, gaunt: tuple
) -> None:
    """Fill `work.elements` with the overlaps of two shells, row by row."""
    runs, terms, coefficients = gaunt
    elements, harmonics = as_lanes(work.elements), as_lanes(work.harmonics)
    for element in range((2 * l1 + 1) * (2 * l2 + 1)):
        elements[element] = broadcast_scalar(0)
    for l in range(abs(l1 - l2), l1 + l2 + 1, 2):
        for lane in range(count):
            work.radial[0, lane] = work.interpolated[lane, curve_indices[l]]
        radial = as_lanes(work.radial)[0]
        for t in range(runs[l, l1, l2, 0], runs[l, l1, l2, 1]):
            elements[terms[t, 0]] += coefficients[t] * radial * harmonics[terms[t, 1]]


_PROJECTOR_CUTOFF = 2.5  # Bohr; the filtered tails beyond it are negligible


def find_orbital_pairs(box: Geometry) -> Pairs:
    """List once each pair of atoms whose orbitals overlap, after each atom with itself."""
    sites = np.arange(len(box.numbers))
    zero_shifts = np.zeros((len(sites), 3), int)
    on_site = Pairs(sites, sites, zero_shifts, np.zeros((len(sites), 3)), np.zeros(len(sites)))
    return _concatenate_pairs(on_site, find_neighbour_pairs(box, 2 * CUTOFF_RADIUS))


def find_projector_pairs(orbital_pairs: Pairs, is_selected: np.ndarray) -> Pairs:
    """List the atoms whose orbitals overlap the projectors of each selected atom, sorted."""
    first, second, _, _, distances = orbital_pairs
    is_near = distances < CUTOFF_RADIUS + _PROJECTOR_CUTOFF
    forward = np.flatnonzero(is_near & is_selected.take(first))
    backward = np.flatnonzero(is_near & is_selected.take(second) & (distances > 0))
    firsts = np.concatenate([first.take(forward), second.take(backward)])
    seconds = np.concatenate([second.take(forward), first.take(backward)])
    order = (firsts * len(is_selected) + seconds).argsort(kind="stable")
    indices = np.concatenate([forward, backward]).take(order)
    signs = np.where(order < len(forward), 1, -1)[:, None]
    shifts, vectors = (field.take(indices, axis=0) * signs for field in orbital_pairs[2:4])
    return Pairs(firsts.take(order), seconds.take(order), shifts, vectors, distances.take(indices))


def _concatenate_pairs(*lists: Pairs) -> Pairs:
    return Pairs(*map(np.concatenate, zip(*lists, strict=True)))


def select_pairs(pairs: Pairs, indices: np.ndarray) -> Pairs:
    return Pairs._make(field.take(indices, axis=0) for field in pairs)

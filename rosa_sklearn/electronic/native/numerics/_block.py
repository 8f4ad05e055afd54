"""One block of grid points, and the contribution of each atom that overlaps it.

A block has eight patches. A shell counts in the whole of a patch, or in none of it if it is
negligible there. Each patch is cut into at most eight bricks of `LANES` neighbouring points, and
only the bricks within an atom's cutoff are evaluated. A set of bricks is a 64-bit mask.
"""

import threading
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from rosa_sklearn._compile import in_place_kernel
from rosa_sklearn.electronic.native.numerics._curves import (
    CORE,
    FIRST_DERIVATIVE,
    FUNCTIONS,
    POTENTIAL,
    SECOND_DERIVATIVE,
    RadialCurves,
)
from rosa_sklearn.electronic.native.numerics._grid import PATCH_EDGE
from rosa_sklearn.electronic.native.numerics._lanes import (
    LANES,
    allocate_lanes,
    any_below,
    as_lanes,
    broadcast_scalar,
    split_integer,
    take_minimum,
    take_square_root,
)
from rosa_sklearn.electronic.native.numerics._lattice_matrix import MAX_QUADS
from rosa_sklearn.electronic.native.numerics._special_functions import (
    CUTOFF_RADIUS,
    MAX_L,
    RADII,
    fill_solid_harmonics,
)
from rosa_sklearn.electronic.native.numerics._tiles import COLUMNS, QUAD, interpolate_table, pop_bit

_PER_BOHR, _CUTOFF_RADIUS = np.float32(1 / RADII[1]), np.float32(CUTOFF_RADIUS)
WEIGHTED_QUADS = 4
_PATCHES = _PATCH_BRICKS = 8
_REUSED_CAPACITY = 1024  # quads, of 17 kB each; only the pages in use are resident
_BRICKS = _PATCHES * _PATCH_BRICKS
_PADDING_DISTANCE = 1e6  # steps; padding points of a brick lie beyond every atom's cutoff

# A block's fields are the sums of the first three curves, the density's derivatives, and the
# points' weights.
GRADIENT, DIAGONAL, OFF_DIAGONAL, WEIGHT, _FIELDS = 3, 6, 9, 12, 13


@cache
def _build_patch_orders() -> np.ndarray:
    """Order the points of each patch shape by bisecting each axis in turn, for compact bricks."""
    capacity, sizes = _PATCH_BRICKS * LANES, (PATCH_EDGE + 1,) * 3
    points = np.array(np.unravel_index(np.arange(capacity), (capacity, PATCH_EDGE, PATCH_EDGE)))[
        :, None
    ]
    is_inside = (points < np.indices(sizes).reshape(3, -1, 1)).all(axis=0)
    points = np.where(is_inside, points, PATCH_EDGE)  # the others sort last
    for axis in range(3):
        points = points.reshape(3, -1, capacity >> axis)
        points = np.take_along_axis(points, points[axis].argsort(kind="stable")[None], axis=2)
    return np.stack(list(points), axis=-1).reshape(*sizes, capacity, 3).astype(np.uint8)


class Block(NamedTuple):
    """Work arrays. The comments omit a last axis of length `LANES`."""

    orders: np.ndarray  # of `_build_patch_orders`
    points: np.ndarray  # [brick, axis], from the block's corner
    fields: np.ndarray  # [brick, field]
    orbitals: np.ndarray  # [quad, brick, orbital]
    brick_masks: np.ndarray  # each quad's set of bricks
    weighted: np.ndarray  # [quad, brick, orbital]: a few quads times the potential
    # Of the current atom:
    rows: np.ndarray  # its quads' indices in `orbitals`
    relative: np.ndarray  # [brick]: x, y, z and r² from it
    nodes: np.ndarray  # [brick]: the points' indices on its radial grid
    remainders: np.ndarray
    innermost: np.ndarray  # [patch]: the minimum radial coordinate
    radial: np.ndarray  # [function], in one brick
    harmonics: np.ndarray


def get_block(quad_count: int) -> Block:
    """Return work arrays for `quad_count` quads. Those of the usual size are reused by a thread."""
    if quad_count > _REUSED_CAPACITY:
        return _allocate_block(quad_count)
    return _get_reused_block(threading.get_ident())


@lru_cache(maxsize=8)
def _get_reused_block(thread_id: int) -> Block:
    return _allocate_block(_REUSED_CAPACITY)


def _allocate_block(capacity: int) -> Block:
    return Block(
        orders=_build_patch_orders(),
        points=allocate_lanes(_BRICKS, 3),
        fields=allocate_lanes(_BRICKS, _FIELDS),
        orbitals=allocate_lanes(capacity, _BRICKS + 1, QUAD),  # avoids a power-of-two stride
        brick_masks=np.zeros(capacity, np.int64),
        weighted=allocate_lanes(WEIGHTED_QUADS, _BRICKS + 1, QUAD),
        rows=np.empty(MAX_QUADS, np.intp),
        relative=allocate_lanes(_BRICKS, 4),
        nodes=allocate_lanes(_BRICKS).view(np.int32),
        remainders=allocate_lanes(_BRICKS),
        innermost=allocate_lanes(_PATCHES),
        radial=allocate_lanes(FUNCTIONS),
        harmonics=allocate_lanes((MAX_L + 1) ** 2),
    )


@in_place_kernel
def start_block(
    block: Block,
    steps: np.ndarray,
    edges: np.ndarray,
    a: int,
    b: int,
    c: int,
    background: np.ndarray,
    weights: np.ndarray,
) -> int:
    """Initialize the block whose first patch is (a, b, c), and return its brick mask."""
    points, fields = as_lanes(block.points), as_lanes(block.fields)
    bricks = 0
    for patch in range(_PATCHES):
        pa, pb, pc = a + patch // 4, b + patch // 2 % 2, c + patch % 2
        i0, j0, k0 = edges[0, pa], edges[1, pb], edges[2, pc]
        ni, nj, nk = edges[0, pa + 1] - i0, edges[1, pb + 1] - j0, edges[2, pc + 1] - k0
        order, count = block.orders[ni, nj, nk], 0
        for n in range(ni * nj * nk):
            i, j, k = i0 + order[n, 0], j0 + order[n, 1], k0 + order[n, 2]
            if not weights[i, j, k]:
                continue
            brick, lane = patch * _PATCH_BRICKS + count // LANES, count % LANES
            if lane == 0:
                bricks |= 1 << brick
                for field in range(_FIELDS):
                    fields[brick, field] = broadcast_scalar(0)
                for v in range(3):
                    points[brick, v] = broadcast_scalar(_PADDING_DISTANCE)
            block.points[brick, 0, lane] = i - edges[0, a]
            block.points[brick, 1, lane] = j - edges[1, b]
            block.points[brick, 2, lane] = k - edges[2, c]
            block.fields[brick, POTENTIAL, lane] = background[i, j, k]
            block.fields[brick, WEIGHT, lane] = weights[i, j, k]
            count += 1
    remaining = bricks
    while remaining:
        brick, remaining = pop_bit(remaining)
        x, y, z = points[brick, 0], points[brick, 1], points[brick, 2]
        for v in range(3):
            points[brick, v] = x * steps[0, v] + y * steps[1, v] + z * steps[2, v]
    return bricks


@in_place_kernel
def locate_atom(block: Block, bricks: int, x0: float, y0: float, z0: float) -> int:
    """Map the bricks to the radial grid of an atom at (x0, y0, z0). Return those within range."""
    points, relative = as_lanes(block.points), as_lanes(block.relative)
    overlapping = 0
    while bricks:
        brick, bricks = pop_bit(bricks)
        x, y, z = points[brick, 0] - x0, points[brick, 1] - y0, points[brick, 2] - z0
        squared_distance = x * x + y * y + z * z
        relative[brick, 0], relative[brick, 1], relative[brick, 2] = x, y, z
        relative[brick, 3] = squared_distance
        overlapping |= any_below(squared_distance, CUTOFF_RADIUS**2) << brick

    remainders, innermost = as_lanes(block.remainders), as_lanes(block.innermost)
    for patch in range(_PATCHES):
        innermost[patch] = broadcast_scalar(_PADDING_DISTANCE)
    bricks = overlapping
    while bricks:
        brick, bricks = pop_bit(bricks)
        coordinate = take_minimum(take_square_root(relative[brick, 3]), _CUTOFF_RADIUS) * _PER_BOHR
        remainders[brick] = split_integer(coordinate, block.nodes[brick])
        innermost[brick // _PATCH_BRICKS] = take_minimum(
            innermost[brick // _PATCH_BRICKS], coordinate
        )
    return overlapping


@in_place_kernel
def add_atom(block: Block, curves: RadialCurves, species: int, bricks: int) -> None:
    """Add the atom's fields and orbitals to these bricks."""
    radial, harmonics = as_lanes(block.radial), as_lanes(block.harmonics)
    quads, max_l, tables = (
        curves.sizes[species, 0],
        curves.sizes[species, 1],
        curves.sizes[species, 2],
    )
    while bricks:
        brick, bricks = pop_bit(bricks)
        nodes, remainders = block.nodes[brick], as_lanes(block.remainders)[brick]
        for table in range(tables):
            interpolate_table(
                curves.values[species, table], nodes, remainders, radial[table * COLUMNS :]
            )
        relative = as_lanes(block.relative)[brick]
        _add_fields(as_lanes(block.fields)[brick], radial, relative)

        fill_solid_harmonics(max_l, relative, harmonics)
        innermost = as_lanes(block.innermost)[brick // _PATCH_BRICKS]
        for quad in range(quads):
            if any_below(innermost, curves.quad_ends[species, quad]):
                row, factors = block.rows[quad], curves.factors[species, quad]
                orbitals = as_lanes(block.orbitals)[row, brick]
                is_initialized = block.brick_masks[row] >> brick & 1  # by another image of the atom
                block.brick_masks[row] |= 1 << brick
                for i in range(QUAD):
                    value = orbitals[i] if is_initialized else broadcast_scalar(0)
                    if any_below(innermost, curves.ends[species, quad, i]):
                        value += radial[factors[i, 0]] * harmonics[factors[i, 1]]
                    orbitals[i] = value


@in_place_kernel
def _add_fields(fields: np.ndarray, radial: np.ndarray, relative: np.ndarray) -> None:
    """Add the atom's potential, and its density with the first and second derivatives."""
    first_derivative, second_derivative = radial[FIRST_DERIVATIVE], radial[SECOND_DERIVATIVE]
    for function in range(CORE + 1):
        fields[function] += radial[function]
    for v in range(3):
        x, next_x = relative[v], relative[(v + 1) % 3]
        fields[GRADIENT + v] += first_derivative * x
        fields[DIAGONAL + v] += first_derivative + second_derivative * x * x
        fields[OFF_DIAGONAL + v] += second_derivative * x * next_x

"""SIMD operations across lanes: table interpolation, and tiles.

A tile is a 4 × 4 piece of a matrix, held in 16 lanes row by row. Every array is C-ordered.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rosa_sklearn.electronic.native.numerics._lanes import FAST, LANES, SINGLES, shuffle_lanes

QUAD = 4  # the side of a tile
COLUMNS = 8  # of a table that `interpolate_table` reads
_intrinsic: Callable = intrinsic  # its callers do not pass the first argument


def _get_vector_type(width: int) -> ir.VectorType:
    return ir.VectorType(ir.FloatType(), width)


def _get_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, index: Any, width: int
) -> Any:
    """Return a pointer to `width` floats at the flat `index`."""
    data = context.make_array(array_type)(context, builder, array).data
    floats = builder.bitcast(data, ir.FloatType().as_pointer())
    return builder.bitcast(builder.gep(floats, [index]), _get_vector_type(width).as_pointer())


@_intrinsic
def pop_bit(_: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit, and the remaining bits. `bits` must be nonzero."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_tuple(builder, signature.return_type, _pop_bit(builder, values[0]))

    return types.UniTuple(types.int64, 2)(types.int64), generate


def _pop_bit(builder: Any, bits: Any) -> tuple[Any, Any]:
    return builder.cttz(bits, cgutils.true_bit), builder.and_(bits, builder.sub(bits, bits.type(1)))


@_intrinsic
def interpolate_table(_: Any, table: Any, rows: Any, fractions: Any, out: Any) -> Any:
    """out[c] = column c of the table, interpolated at each lane's row + fraction.

    `rows` holds an int32 for each lane. Fetching whole rows, and then transposing them in
    registers, is several times faster than fetching each number.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        row_indices = context.make_array(rows)(context, builder, values[1]).data

        def load_vector(lane: int, step: int) -> Any:
            row = builder.load(cgutils.gep(builder, row_indices, lane))
            start = builder.mul(builder.zext(row, cgutils.intp_t), cgutils.intp_t(COLUMNS))
            address = _get_pointer(context, builder, table, values[0], start, COLUMNS)
            return builder.load(cgutils.gep(builder, address, step), align=4)

        vectors = []  # each holds two lanes' rows, so two squares are transposed side by side
        for lane in range(COLUMNS):
            other = lane + COLUMNS
            current, upper = (
                shuffle_lanes(
                    builder, load_vector(lane, step), load_vector(other, step), range(LANES)
                )
                for step in (0, 1)
            )
            fraction = shuffle_lanes(
                builder, values[2], values[2], [lane] * COLUMNS + [other] * COLUMNS
            )
            increment = builder.fmul(builder.fsub(upper, current), fraction, flags=FAST)
            vectors.append(builder.fadd(current, increment, flags=FAST))
        for run in 1, 2, 4:
            for i in range(COLUMNS):
                if not i & run:
                    pair = vectors[i], vectors[i + run]
                    vectors[i], vectors[i + run] = _exchange_runs(builder, *pair, run)
        for column, vector in enumerate(vectors):
            start = cgutils.intp_t(column * LANES)
            builder.store(vector, _get_pointer(context, builder, out, values[3], start, LANES))

    return types.void(table, rows, fractions, out), generate


def _exchange_runs(builder: Any, first: Any, second: Any, run: int) -> tuple[Any, Any]:
    """One step of a transposition: swap the first's odd runs of lanes for the second's even."""
    width = first.type.count
    order = [lane - run + width if lane & run else lane for lane in range(width)]
    return (
        shuffle_lanes(builder, first, second, order),
        shuffle_lanes(builder, first, second, [lane + run for lane in order]),
    )


@_intrinsic
def dot_tile(_: Any, left: Any, right: Any, mask: Any) -> Any:
    """Return the tile Σ left[n, i] · right[n, j], over the lanes and the n set in `mask`.

    At least one bit must be set.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # The running sums must fit in the registers, so smaller processors take two passes.
        is_wide = "+avx512f" in context.codegen().magic_tuple()[2]
        width, passes = (LANES, [range(4)]) if is_wide else (LANES // 2, [range(2), range(2, 4)])

        def load_vector(side: int, start: Any, row: int, lane: int) -> Any:
            index = builder.add(start, start.type(row * LANES + lane))
            array_type = signature.args[side]
            return builder.load(
                _get_pointer(context, builder, array_type, values[side], index, width)
            )

        sums = []
        for rows in passes:
            totals = {
                (i, j): cgutils.alloca_once_value(builder, _get_vector_type(width)(None))
                for i in rows
                for j in range(QUAD)
            }
            remaining = cgutils.alloca_once_value(builder, values[2])
            loop, done = builder.append_basic_block(), builder.append_basic_block()
            builder.branch(loop)
            builder.position_at_end(loop)
            index, bits = _pop_bit(builder, builder.load(remaining))
            start = builder.mul(index, index.type(QUAD * LANES))
            for lane in range(0, LANES, width):
                lefts = {i: load_vector(0, start, i, lane) for i in rows}
                rights = [load_vector(1, start, j, lane) for j in range(QUAD)]
                for (i, j), total in totals.items():
                    product = builder.fmul(lefts[i], rights[j], flags=FAST)
                    builder.store(builder.fadd(builder.load(total), product, flags=FAST), total)
            builder.store(bits, remaining)
            builder.cbranch(cgutils.is_not_null(builder, bits), loop, done)
            builder.position_at_end(done)
            sums += [builder.load(total) for total in totals.values()]

        # Halve the vectors until each sum has one lane: first within quads, which costs least.
        for run, span in [(1, QUAD)] * 2 + [(QUAD, width)] * (width // 8):
            pairs = zip(sums[::2], sums[1::2], strict=True)
            sums = [_add_neighbours(builder, *pair, run, span) for pair in pairs]
        return shuffle_lanes(builder, sums[0], sums[-1], range(LANES))

    return SINGLES(left, right, types.intp), generate


def _add_neighbours(builder: Any, first: Any, second: Any, run: int, span: int) -> Any:
    """In each span of lanes, the sums of neighbouring runs: the first's, then the second's."""
    lanes = np.arange(2 * first.type.count).reshape(2, -1, span // (2 * run), 2, run)
    even, odd = lanes.transpose(3, 1, 0, 2, 4).reshape(2, -1).tolist()
    return builder.fadd(
        shuffle_lanes(builder, first, second, even), shuffle_lanes(builder, first, second, odd)
    )


@_intrinsic
def add_tile(_: Any, matrix: Any, offset: Any, tile: Any) -> Any:
    """Add the tile to a float32 matrix, or a stack of them, at the flat `offset`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        shape = context.make_array(matrix)(context, builder, values[0]).shape
        start, stride = values[1], cgutils.unpack_tuple(builder, shape)[-1]
        for first in range(0, LANES, QUAD):
            address = _get_pointer(context, builder, matrix, values[0], start, QUAD)
            row = shuffle_lanes(builder, values[2], values[2], range(first, first + QUAD))
            builder.store(builder.fadd(builder.load(address, align=4), row), address, align=4)
            start = builder.add(start, stride)

    return types.void(matrix, types.intp, tile), generate


@_intrinsic
def broadcast_row(_: Any, array: Any, start: Any) -> Any:
    """Return the tile whose every row is the four float32 values at the flat index `start`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        row = builder.load(
            _get_pointer(context, builder, array, values[0], values[1], QUAD), align=4
        )
        return shuffle_lanes(builder, row, row, [lane % QUAD for lane in range(LANES)])

    return SINGLES(array, types.intp), generate


@_intrinsic
def transpose_tile(_: Any, tile: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        order = np.arange(LANES).reshape(QUAD, QUAD).T.ravel().tolist()
        return shuffle_lanes(builder, values[0], values[0], order)

    return SINGLES(tile), generate

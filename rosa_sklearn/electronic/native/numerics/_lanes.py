"""SIMD vector types for use inside kernels.

Numba leaves vectors to the compiler, which cannot keep a table's rows or a small matrix in
registers. These operations emit LLVM's portable vector instructions.
docs/engine.md has the measured gain.

Lanes take +, −, × and ÷, with each other or with a number. The grid has 16 of single precision.
The eigensolver has strips of 32, which may also be complex or double. Every array is C-ordered.
"""

import ctypes
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from rosa_sklearn._compile import kernel

LANES, STRIP = 16, 32
FAST = ["fast"]
INT = ir.IntType(32)
_intrinsic: Callable = intrinsic  # its callers do not pass the first argument


def allocate_lanes(*shape: int) -> np.ndarray:
    """Allocate a last axis of `LANES`, aligned to a cache line: a split load costs double."""
    size = LANES * math.prod(shape)
    buffer = np.empty(size + LANES, np.float32)
    start = -_get_address(buffer) // buffer.itemsize % LANES
    return buffer[start : start + size].reshape(*shape, LANES)


@kernel
def allocate_strips(rows: int, columns: int, dtype: Any) -> np.ndarray:
    """Like `allocate_lanes`, for use in kernels, with a last axis of `STRIP`."""
    size = rows * columns * STRIP
    buffer = np.empty(size + STRIP, dtype)
    start = -(np.intp(buffer.ctypes.data) // buffer.itemsize) % STRIP
    return buffer[start : start + size].reshape(rows, columns, STRIP)


def _get_address(array: np.ndarray) -> int:
    # Several times faster than `array.ctypes.data`.
    return ctypes.addressof(ctypes.c_char.from_buffer(array.data))


class _LanesType(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        super().__init__(f"lanes({dtype}, {count})")
        self.dtype, self.count, self.is_complex = dtype, count, dtype == types.complex64

    @property
    def vector(self) -> ir.VectorType:
        part = ir.DoubleType() if self.dtype == types.float64 else ir.FloatType()
        return ir.VectorType(part, self.count * (1 + self.is_complex))


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, numba_type.vector)


SINGLES = _LanesType(types.float32, LANES)


def shuffle_lanes(builder: Any, first: Any, second: Any, order: Iterable[int]) -> Any:
    """Select lanes by their index in the concatenation of `first` and `second`."""
    order = [int(lane) for lane in order]
    return builder.shuffle_vector(first, second, ir.VectorType(INT, len(order))(order))


def _broadcast_operands(
    context: Any, builder: Any, lanes: _LanesType, numba_types: Any, values: Any
) -> list:
    """Broadcast scalar operands to `lanes`, and leave vector operands unchanged."""
    operands = []
    for numba_type, value in zip(numba_types, values, strict=True):
        if numba_type != lanes:
            number = context.cast(builder, value, numba_type, lanes.dtype)
            parts = cgutils.unpack_tuple(builder, number, 2) if lanes.is_complex else [number]
            element = ir.VectorType(lanes.vector.element, len(parts))(None)
            for index, part in enumerate(parts):
                element = builder.insert_element(element, part, INT(index))
            value = shuffle_lanes(builder, element, element, [*range(len(parts))] * lanes.count)
        operands.append(value)
    return operands


def _make_codegen(lanes: Any, operation: Callable) -> Callable:
    """Wrap `operation(builder, *vectors)` as a Numba code generator."""
    return lambda context, builder, signature, values: operation(
        builder, *_broadcast_operands(context, builder, lanes, signature.args, values)
    )


def _find_lanes_type(left: Any, right: Any) -> Any:
    return next(
        (numba_type for numba_type in (left, right) if isinstance(numba_type, _LanesType)), None
    )


def _multiply_complex(builder: Any, left: Any, right: Any) -> Any:
    pairs = np.arange(left.type.count).reshape(-1, 2)
    real, imaginary = (shuffle_lanes(builder, right, right, pairs[:, [n, n]].flat) for n in (0, 1))
    signed = builder.fmul(imaginary, left.type([-1.0, 1.0] * len(pairs)))
    cross_terms = builder.fmul(
        shuffle_lanes(builder, left, left, pairs[:, ::-1].flat), signed, flags=FAST
    )
    return builder.fadd(builder.fmul(left, real, flags=FAST), cross_terms, flags=FAST)


def _define_operator(function: Callable, instruction: str) -> None:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = signature.return_type
        operands = _broadcast_operands(context, builder, lanes, signature.args, values)
        if lanes.is_complex and instruction == "fmul":
            return _multiply_complex(builder, *operands)
        # float64 is used for its precision, so its operations are not reassociated.
        flags = ["contract"] if lanes.dtype == types.float64 else FAST
        return getattr(builder, instruction)(*operands, flags=flags)

    type_callable(function)(lambda _: _find_lanes_type)
    for numba_types in (
        (_LanesType, _LanesType),
        (_LanesType, types.Number),
        (types.Number, _LanesType),
    ):
        lower_builtin(function, *numba_types)(generate)


_define_operator(operator.add, "fadd")
_define_operator(operator.iadd, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")  # not for complex lanes


def _build_view(array: Any, count: int) -> Any:
    view_type = types.Array(_LanesType(array.dtype, count), array.ndim - 1, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source = context.make_array(array)(context, builder, values[0])
        view = context.make_array(view_type)(context, builder)
        context.populate_array(
            view,
            data=builder.bitcast(source.data, view.data.type),
            shape=cgutils.unpack_tuple(builder, source.shape)[:-1],
            strides=cgutils.unpack_tuple(builder, source.strides)[:-1],
            itemsize=array.dtype.bitwidth // 8 * count,
            meminfo=None,
        )
        return view._getvalue()

    return view_type(array), generate


@_intrinsic
def as_lanes(_: Any, array: Any) -> Any:
    """View an array from `allocate_lanes` with its last axis as one vector."""
    return _build_view(array, LANES)


@_intrinsic
def as_strips(_: Any, array: Any) -> Any:
    """Like `as_lanes`, for a last axis of length `STRIP`."""
    return _build_view(array, STRIP)


@_intrinsic
def broadcast_scalar(_: Any, number: Any) -> Any:
    """Broadcast `number` to `LANES` float32 lanes."""
    return SINGLES(number), _make_codegen(SINGLES, lambda builder, value: value)


@_intrinsic
def broadcast_like(_: Any, lanes: Any, number: Any) -> Any:
    """Broadcast `number` to the type of `lanes`."""
    return lanes(lanes, number), _make_codegen(lanes, lambda builder, _, value: value)


@_intrinsic
def any_below(_: Any, lanes: Any, limit: Any) -> Any:
    def compare(builder: Any, value: Any, limit: Any) -> Any:
        below = builder.fcmp_ordered("<", value, limit)
        return cgutils.is_not_null(builder, builder.bitcast(below, ir.IntType(lanes.count)))

    return types.boolean(lanes, limit), _make_codegen(lanes, compare)


def _emit_select(builder: Any, value: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", value, limit), then, otherwise)


@_intrinsic
def select_if_below(_: Any, value: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    """Return `then` where `value` < `limit`, and `otherwise` elsewhere."""
    lanes = _find_lanes_type(value, limit)
    return lanes(value, limit, then, otherwise), _make_codegen(lanes, _emit_select)


@_intrinsic
def take_minimum(_: Any, lanes: Any, other: Any) -> Any:
    return lanes(lanes, other), _make_codegen(
        lanes, lambda builder, *operands: _emit_select(builder, *operands, *operands)
    )


@_intrinsic
def select_if_opposite(_: Any, first: Any, second: Any, then: Any, otherwise: Any) -> Any:
    """Return `then` where two float64 vectors differ in sign, and `otherwise` elsewhere."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = ir.VectorType(ir.IntType(64), first.vector.count)
        differences = builder.xor(*(builder.bitcast(value, bits) for value in values[:2]))
        return builder.select(builder.icmp_signed("<", differences, bits(None)), *values[2:])

    return first(first, second, then, otherwise), generate


@_intrinsic
def take_square_root(_: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        numba_type = ir.FunctionType(SINGLES.vector, [SINGLES.vector])
        root = cgutils.get_or_insert_function(builder.module, numba_type, f"llvm.sqrt.v{LANES}f32")
        return builder.call(root, values)

    return SINGLES(lanes), generate


@_intrinsic
def split_integer(_: Any, lanes: Any, integers: Any) -> Any:
    """Store the integer parts in an int32 array, and return the fractional parts."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integer = builder.fptosi(values[0], ir.VectorType(INT, LANES))
        data = context.make_array(integers)(context, builder, values[1]).data
        builder.store(integer, builder.bitcast(data, integer.type.as_pointer()), align=4)
        return builder.fsub(values[0], builder.sitofp(integer, SINGLES.vector))

    return SINGLES(lanes, integers), generate

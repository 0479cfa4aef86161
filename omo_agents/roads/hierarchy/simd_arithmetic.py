"""Arithmetic on rows of floats in SIMD registers, for use inside kernels.

The two-argument operations also take plain numbers, which stand for a row of equal entries.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from omo_agents.roads.hierarchy.simd import (
    LANE_COUNT,
    _broadcast_scalar,
    _get_row_pointer,
    _SimdVector,
)

_DOUBLE, _INDEX = ir.DoubleType(), ir.IntType(32)
_ROW = _SimdVector(types.float64)
_FRACTION_BITS, _BIAS = 52, 1023
#: A term this many binary orders below the largest one cannot change a sum.
NEGLIGIBLE_EXPONENT = -53.0


def _get_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any]:
    """The pointer to, and the LLVM type of, one entry of a vector or one row of a table."""
    pointer, row = _get_row_pointer(context, builder, signature, arguments)
    if signature.args[0].ndim == 2:
        return pointer, row
    vector = context.make_array(signature.args[0])(context, builder, arguments[0])
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.gep(vector.data, [index]), _DOUBLE


def _define_load_entry(_typing: Any, array: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, value_type = _get_pointer(context, builder, signature, arguments)
        return builder.load(pointer, align=8, typ=value_type)

    return (_ROW if array.ndim == 2 else types.float64)(array, index), generate_code


def _define_add_to(_typing: Any, array: Any, index: Any, amount: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, value_type = _get_pointer(context, builder, signature, arguments)
        value = (
            arguments[2] if arguments[2].type == value_type else _sum_lanes(builder, arguments[2])
        )
        builder.store(
            builder.fadd(builder.load(pointer, align=8, typ=value_type), value), pointer, 8
        )

    return types.void(array, index, amount), generate_code


def _sum_lanes(builder: Any, row: Any) -> Any:
    while (half := row.type.count // 2) > 0:
        row = builder.fadd(
            *(_select_lanes(builder, row, range(start, start + half)) for start in (0, half))
        )
    return builder.extract_element(row, _INDEX(0))


def _define_has_greater_lane(_typing: Any, row: Any, threshold: Any) -> Any:
    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        above = builder.fcmp_ordered(">", arguments[0], _ensure_vector(builder, arguments[1]))
        return cgutils.is_not_null(builder, builder.bitcast(above, ir.IntType(LANE_COUNT)))

    return types.boolean(row, row.dtype), generate_code


def _define_count_trailing_zeros(_typing: Any, bits: Any) -> Any:
    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return bits(bits), generate_code


def _select_lanes(builder: Any, value: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(value, value, ir.VectorType(_INDEX, len(lanes))(list(lanes)))


def _get_element_type(value: Any) -> Any:
    return getattr(value.type, "element", value.type)


def _ensure_vector(builder: Any, value: Any) -> Any:
    return value if isinstance(value.type, ir.VectorType) else _broadcast_scalar(builder, value)


def _make_constant(value: Any, number: float, element: Any = None) -> Any:
    """A constant with as many entries as `value`, and by default the same type."""
    element = element or _get_element_type(value)
    if isinstance(value.type, ir.VectorType):
        return ir.VectorType(element, value.type.count)([number] * value.type.count)
    return element(number)


def _cast_to_integer(builder: Any, value: Any) -> Any:
    integer = ir.IntType(64 if _get_element_type(value) == _DOUBLE else 32)
    return builder.bitcast(value, _make_constant(value, 0, integer).type)


def _define_elementwise(operation: Callable[[Any, Any, Any], Any]) -> Any:
    def define_operation(_typing: Any, a: Any, b: Any) -> Any:
        rows = [value_type for value_type in (a, b) if isinstance(value_type, _SimdVector)]
        result = rows[0] if rows else types.float64

        def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return operation(
                builder, *(_ensure_vector(builder, v) if rows else v for v in arguments)
            )

        number = getattr(result, "dtype", result)
        return result(*(each if each in rows else number for each in (a, b))), generate_code

    return intrinsic(define_operation)


def _define_to_float64(_typing: Any, row: Any) -> Any:
    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.fpext(arguments[0], context.get_value_type(_ROW))

    return _ROW(row), generate_code


def _emit_power_of_two(builder: Any, exponent: Any) -> Any:
    info = np.finfo(np.float64 if _get_element_type(exponent) == _DOUBLE else np.float32)
    # Adding 2^nmant leaves the biased exponent in the lowest bits.
    offset = _make_constant(exponent, 2.0**info.nmant + info.maxexp - 1)
    bits = _cast_to_integer(builder, builder.fadd(exponent, offset))
    power = builder.bitcast(builder.shl(bits, _make_constant(bits, info.nmant)), exponent.type)
    is_significant = builder.fcmp_ordered(
        ">", exponent, _make_constant(exponent, NEGLIGIBLE_EXPONENT)
    )
    return builder.select(is_significant, power, _make_constant(exponent, 0.0))


def _define_power_of_two(_typing: Any, exponent: Any) -> Any:
    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return _emit_power_of_two(builder, arguments[0])

    return exponent(exponent), generate_code


def _define_add_triangle(_typing: Any, sums: Any, shortcut: Any, arcs: Any, i: Any, j: Any) -> Any:
    """An arc's two directions fill one register: exponent, mantissa, exponent, mantissa."""
    arc_type = ir.VectorType(_DOUBLE, 4)

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def get_arc_pointer(table: int, arc: int) -> Any:
            array = context.make_array(signature.args[table])(context, builder, arguments[table])
            index = context.cast(builder, arguments[arc], signature.args[arc], types.intp)
            return builder.gep(builder.bitcast(array.data, arc_type.as_pointer()), [index])

        def shuffle_lanes(a: Any, b: Any, *lanes: int) -> Any:
            return builder.shuffle_vector(a, b, ir.VectorType(_INDEX, 4)(list(lanes)))

        pointers = get_arc_pointer(0, 1), get_arc_pointer(2, 3), get_arc_pointer(2, 4)
        total, first, second = (builder.load(p, align=8, typ=arc_type) for p in pointers)
        first = shuffle_lanes(first, first, 2, 3, 0, 1)
        exponents = shuffle_lanes(total, builder.fadd(first, second), 0, 4, 2, 6)
        mantissas = shuffle_lanes(total, builder.fmul(first, second), 1, 5, 3, 7)
        top = _emit_maximum(builder, exponents, shuffle_lanes(exponents, exponents, 1, 0, 3, 2))
        terms = builder.fmul(mantissas, _emit_power_of_two(builder, builder.fsub(exponents, top)))
        mantissas = builder.fadd(terms, shuffle_lanes(terms, terms, 1, 0, 3, 2))
        builder.store(shuffle_lanes(top, mantissas, 0, 5, 2, 7), pointers[0], 8)

    return types.void(sums, shortcut, arcs, i, j), generate_code


def _emit_maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _emit_add_exponent(builder: Any, start: Any, value: Any) -> Any:
    bits = _cast_to_integer(builder, value)
    field = builder.lshr(bits, _make_constant(bits, _FRACTION_BITS))
    unbiased = builder.sub(field, _make_constant(bits, _BIAS))
    return builder.fadd(start, builder.sitofp(unbiased, value.type))


def _emit_with_exponent_of(builder: Any, value: Any, exponent_source: Any) -> Any:
    bits = _cast_to_integer(builder, value)
    fraction = builder.and_(bits, _make_constant(bits, 2**_FRACTION_BITS - 1))
    return builder.bitcast(
        builder.or_(fraction, _cast_to_integer(builder, exponent_source)), value.type
    )


#: load_entry(array, index): a number from a vector, or a row from a table
load_entry = intrinsic(_define_load_entry)
#: add_to(array, index, amount): add to a table's row, or add the lanes' sum to a vector's entry
add_to = intrinsic(_define_add_to)
#: has_greater_lane(row, threshold): whether any entry exceeds the threshold
has_greater_lane = intrinsic(_define_has_greater_lane)
#: count_trailing_zeros(bits): the index of the lowest set bit of a nonzero integer
count_trailing_zeros = intrinsic(_define_count_trailing_zeros)
#: to_float64(row): the row in double precision
to_float64 = intrinsic(_define_to_float64)
add = _define_elementwise(lambda builder, a, b: builder.fadd(a, b))
subtract = _define_elementwise(lambda builder, a, b: builder.fsub(a, b))
multiply = _define_elementwise(lambda builder, a, b: builder.fmul(a, b))
divide = _define_elementwise(lambda builder, a, b: builder.fdiv(a, b))
#: compute_maximum(a, b): the greater one, or b if either is NaN
compute_maximum = _define_elementwise(_emit_maximum)
#: compute_power_of_two(k): 2^k for an integer k ≤ 0, or 0 if k is negligible or NaN
compute_power_of_two = intrinsic(_define_power_of_two)
#: add_triangle(sums, shortcut, arcs, i, j): add both paths over arcs i and j to `shortcut`
add_triangle = intrinsic(_define_add_triangle)
#: add_exponent(start, value): start + ⌊log₂ value⌋
add_exponent = _define_elementwise(_emit_add_exponent)
#: with_exponent_of(value, 1.0): value / 2^⌊log₂ value⌋
with_exponent_of = _define_elementwise(_emit_with_exponent_of)

"""Rows of `LANE_COUNT` numbers held in SIMD registers, for use inside kernels.

Numba's own vectoriser keeps a running row in memory and tests every loop for overlap, which
is several times slower. LLVM lowers these vectors to whatever the processor has.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model
from numpy.typing import DTypeLike, NDArray

LANE_COUNT = 16
_CACHE_LINE = 64


def allocate_aligned_array(row_count: int, dtype: DTypeLike) -> NDArray[Any]:
    """Return an uninitialised (row_count, LANE_COUNT) array, aligned to a cache line."""
    size = row_count * LANE_COUNT * np.dtype(dtype).itemsize
    raw = np.empty(size + _CACHE_LINE, np.uint8)
    offset = -raw.__array_interface__["data"][0] % _CACHE_LINE
    return np.ndarray((row_count, LANE_COUNT), dtype, raw, offset)


class _SimdVector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Row({dtype})")


@register_model(_SimdVector)
class _SimdVectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, row: _SimdVector) -> None:
        element = manager.lookup(row.dtype).get_value_type()
        super().__init__(manager, row, ir.VectorType(element, LANE_COUNT))


class _VolatileStore(ir.StoreInstr):  # type: ignore[misc]
    """A store that LLVM cannot fuse with a load and a select into a masked store.

    Masked stores are several times slower than that sequence on AMD processors.
    """

    align = 4

    def descr(self, buffer: list[str]) -> None:
        super().descr(buffer)
        buffer[-1] = buffer[-1].replace("store", "store volatile", 1)


def _get_row_pointer(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, Any]:
    """Return the pointer to, and the LLVM type of, row args[1] of the table args[0]."""
    table = context.make_array(signature.args[0])(context, builder, args[0])
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    vector = context.get_value_type(_SimdVector(signature.args[0].dtype))
    return builder.gep(builder.bitcast(table.data, vector.as_pointer()), [index]), vector


def _broadcast_scalar(builder: Any, number: Any) -> Any:
    undefined = ir.Constant(ir.VectorType(number.type, LANE_COUNT), None)
    first = builder.insert_element(undefined, number, ir.IntType(32)(0))
    return builder.shuffle_vector(
        first, undefined, ir.Constant(ir.VectorType(ir.IntType(32), LANE_COUNT), None)
    )


def _define_load(_: Any, table: Any, index: Any) -> Any:
    """table[index]"""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, vector = _get_row_pointer(context, builder, signature, args)
        return builder.load(pointer, align=4, typ=vector)

    return _SimdVector(table.dtype)(table, index), generate_code


def _define_store(_: Any, table: Any, index: Any, row: Any) -> Any:
    """table[index] = row, which may also be one number for all lanes."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = args[2] if isinstance(row, _SimdVector) else _broadcast_scalar(builder, args[2])
        pointer = _get_row_pointer(context, builder, signature, args)[0]
        volatile_store = _VolatileStore(builder.block, vector, pointer)
        builder.block.replace(builder.store(vector, pointer), volatile_store)

    return types.void(table, index, row), generate_code


def _define_plus(_: Any, row: Any, number: Any) -> Any:
    """row + number"""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        add = builder.fadd if isinstance(row.dtype, types.Float) else builder.add
        return add(args[0], _broadcast_scalar(builder, args[1]))

    return row(row, row.dtype), generate_code


def _define_where_less(_: Any, left: Any, right: Any, chosen: Any, otherwise: Any) -> Any:
    """np.where(left < right, chosen, otherwise), where `chosen` may be one number."""
    is_row = isinstance(chosen, _SimdVector)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        less = builder.fcmp_ordered("<", args[0], args[1])
        return builder.select(
            less, args[2] if is_row else _broadcast_scalar(builder, args[2]), args[3]
        )

    return otherwise(left, right, chosen if is_row else otherwise.dtype, otherwise), generate_code


load = intrinsic(_define_load)
store = intrinsic(_define_store)
plus = intrinsic(_define_plus)
where_less = intrinsic(_define_where_less)

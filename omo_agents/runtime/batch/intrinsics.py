"""Memory operations for kernels that Numba's own vectorizer does not generate."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_INT32, _VECTOR = ir.IntType(32), ir.VectorType(ir.DoubleType(), 4)
_OFFSETS = types.UniTuple(types.int64, 4)


def _get_data(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    return context.make_array(array_type)(context, builder, array).data


def _define_transpose_block(
    _typing: Any, source: Any, source_offsets: Any, target: Any, target_offsets: Any
) -> Any:
    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        def get_pointers(array_type: Any, array: Any, offsets: Any) -> list[Any]:
            data = _get_data(context, builder, array_type, array)
            pointers = (builder.gep(data, [i]) for i in cgutils.unpack_tuple(builder, offsets))
            return [builder.bitcast(pointer, _VECTOR.as_pointer()) for pointer in pointers]

        def shuffle_pair(first: Any, second: Any, *masks: list[int]) -> list[Any]:
            mask_type = ir.VectorType(_INT32, 4)
            return [builder.shuffle_vector(first, second, mask_type(mask)) for mask in masks]

        rows = [builder.load(p, align=8, typ=_VECTOR) for p in get_pointers(source, *arguments[:2])]
        even_top, odd_top = shuffle_pair(rows[0], rows[1], [0, 4, 2, 6], [1, 5, 3, 7])
        even_bottom, odd_bottom = shuffle_pair(rows[2], rows[3], [0, 4, 2, 6], [1, 5, 3, 7])
        first, third = shuffle_pair(even_top, even_bottom, [0, 1, 4, 5], [2, 3, 6, 7])
        second, fourth = shuffle_pair(odd_top, odd_bottom, [0, 1, 4, 5], [2, 3, 6, 7])
        pointers = get_pointers(target, *arguments[2:])
        for column, pointer in zip((first, second, third, fourth), pointers, strict=True):
            builder.store(column, pointer, align=8)

    return types.void(source, _OFFSETS, target, _OFFSETS), generate_code


def _define_prefetch_entry(_typing: Any, array: Any, offset: Any) -> Any:
    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        pointer = builder.gep(_get_data(context, builder, array, arguments[0]), [arguments[1]])
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[_INT32] * 3])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        # The constants request a read into all cache levels of data.
        builder.call(
            function, [builder.bitcast(pointer, cgutils.voidptr_t), *map(_INT32, (0, 3, 1))]
        )

    return types.void(array, types.int64), generate_code


#: transpose_block(source, source_offsets, target, target_offsets): reads four doubles at each of
#: four flat offsets, and writes the transposed 4 × 4 block at the other four.
transpose_block = intrinsic(_define_transpose_block)
#: prefetch_entry(array, offset): starts to load the cache line at a flat offset, valid or not.
prefetch_entry = intrinsic(_define_prefetch_entry)

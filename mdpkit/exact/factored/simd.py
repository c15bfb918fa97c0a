"""Vectors of reals for numba code. LLVM splits them into whatever registers the processor has.

numba's own vectoriser cannot keep a sum over a varying number of rows in registers, and ran four times slower.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from mdpkit.exact.factored.row_program import LANES

_REALS = ir.VectorType(ir.DoubleType(), LANES)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("mdpkit_vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _REALS)


_VECTOR = _VectorType()


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, position: Any) -> tuple[Any, Any]:
    stored = ir.VectorType(context.get_data_type(array_type.dtype), LANES)
    first = builder.gep(context.make_array(array_type)(context, builder, array).data, [position])
    return builder.bitcast(first, stored.as_pointer()), stored


@intrinsic
def load(_: Any, array: Any, position: Any) -> Any:
    """From a contiguous array of reals, signed integers or bools, at a flat position that is not checked."""

    def generate(context: Any, builder: Any, signature: Any, parts: Any) -> Any:
        pointer, stored = _pointer(context, builder, signature.args[0], *parts)
        loaded = builder.load(pointer, align=1)
        return loaded if stored == _REALS else builder.sitofp(loaded, _REALS)

    return _VECTOR(array, types.int64), generate


@intrinsic
def store(_: Any, array: Any, position: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, parts: Any) -> Any:
        pointer, stored = _pointer(context, builder, signature.args[0], *parts[:2])
        builder.store(parts[2] if stored == _REALS else builder.fptosi(parts[2], stored), pointer, align=1)
        return context.get_dummy_value()

    return types.void(array, types.int64, _VECTOR), generate


@intrinsic
def splat(_: Any, value: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, parts: Any) -> Any:
        single = builder.insert_element(_REALS(None), parts[0], ir.IntType(32)(0))
        return builder.shuffle_vector(single, single, ir.VectorType(ir.IntType(32), LANES)(None))

    return _VECTOR(types.float64), generate


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, parts: Any) -> Any:
        return builder.fadd(builder.fmul(*parts[:2], flags=["contract"]), parts[2], flags=["contract"])

    return _VECTOR(_VECTOR, _VECTOR, _VECTOR), generate


@intrinsic
def add(_: Any, a: Any, b: Any) -> Any:
    return _VECTOR(_VECTOR, _VECTOR), lambda _context, builder, _signature, parts: builder.fadd(*parts)


@intrinsic
def divide(_: Any, a: Any, b: Any) -> Any:
    return _VECTOR(_VECTOR, _VECTOR), lambda _context, builder, _signature, parts: builder.fdiv(*parts)


@intrinsic
def if_greater(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, parts: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *parts[:2]), *parts[2:])

    return _VECTOR(_VECTOR, _VECTOR, _VECTOR, _VECTOR), generate

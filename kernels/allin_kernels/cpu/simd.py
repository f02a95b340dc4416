"""A register-resident vector of LANES floats for numba kernels.

numba's vectoriser keeps no accumulator in registers across an outer loop, which is what a matrix
product needs. LLVM splits this type into the machine's own registers. Nothing is bounds-checked.
"""

from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

# Six accumulators and one operand must fit the register file: 7 x 4 of AVX-512's 32 registers,
# 7 x 2 of AVX2's 16, 7 x 4 of NEON's 32.
_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()
LANES = 64 if "+avx512f" in _FEATURES else 16

_INT32 = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_MASK = ir.VectorType(ir.IntType(1), LANES)


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


_vector = _Vector()


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def _splat(builder: Any, scalar: Any) -> Any:
    blank = ir.Constant(ir.VectorType(scalar.type, LANES), None)
    first = builder.insert_element(blank, scalar, _INT32(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(_INT32, LANES), None))


def _first_lanes(builder: Any, count: Any) -> Any:
    lanes = ir.Constant(ir.VectorType(_INT32, LANES), list(range(LANES)))
    return builder.icmp_signed("<", lanes, _splat(builder, builder.trunc(count, _INT32)))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


@intrinsic
def zeros(_: Any) -> Any:
    return _vector(), lambda *_: ir.Constant(_FLOATS, None)


@intrinsic
def item(_: Any, array: Any, offset: Any) -> Any:
    """array[offset], without numba's test for a negative index."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values))

    return array.dtype(array, types.int64), emit


@intrinsic
def load(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """array[offset : offset + count], padded with zeros. A constant LANES costs no mask."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = _address(context, builder, array, *values[:2])
        pointer = builder.bitcast(address, _FLOATS.as_pointer())
        mask, padding = _first_lanes(builder, values[2]), ir.Constant(_FLOATS, None)
        name = f"llvm.masked.load.v{LANES}f32.p0"
        return _call(builder, name, _FLOATS, pointer, _INT32(4), mask, padding)

    return _vector(array, types.int64, types.int64), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, count: Any, vector: Any) -> Any:
    """array[offset : offset + count] = vector[:count]"""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = _address(context, builder, array, *values[:2])
        pointer = builder.bitcast(address, _FLOATS.as_pointer())
        name, mask = f"llvm.masked.store.v{LANES}f32.p0", _first_lanes(builder, values[2])
        _call(builder, name, ir.VoidType(), values[3], pointer, _INT32(4), mask)

    return types.void(array, types.int64, types.int64, _vector), emit


@intrinsic
def add(_: Any, left: Any, right: Any) -> Any:
    return _vector(_vector, _vector), lambda _, builder, __, values: builder.fadd(*values)


@intrinsic
def fma(_: Any, scalar: Any, vector: Any, total: Any) -> Any:
    """scalar * vector + total"""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        name = f"llvm.fmuladd.v{LANES}f32"
        return _call(builder, name, _FLOATS, _splat(builder, values[0]), *values[1:])

    return _vector(types.float32, _vector, _vector), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """Start to bring array[offset : offset + count] into the cache. Any offset is safe."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address, length = _address(context, builder, array, *values[:2]), values[2]
        for line in range(0, LANES, 16):
            with builder.if_then(builder.icmp_signed(">", length, length.type(line)), likely=True):
                pointer = builder.bitcast(builder.gep(address, [_INT32(line)]), cgutils.voidptr_t)
                hints = _INT32(0), _INT32(3), _INT32(1)  # read, keep, data
                _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, *hints)

    return types.void(array, types.int64, types.int64), emit

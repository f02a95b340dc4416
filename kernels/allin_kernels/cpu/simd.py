"""Register-resident vectors of LANES, HALF, NARROW, SHORT or LONG floats for numba kernels.

numba's vectoriser keeps no accumulator in registers across an outer loop, which is what a matrix
product needs. LLVM splits such a type into the machine's own registers. Nothing is bounds-checked.
"""

from collections.abc import Iterable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

# Six accumulators and one operand must fit the register file: 7 x 4 of AVX-512's 32 registers,
# 7 x 2 of AVX2's 16, 7 x 4 of NEON's 32.
FEATURES = config.CPU_FEATURES
if FEATURES is None:
    FEATURES = binding.get_host_cpu_features().flatten()
LANES = 64 if "+avx512f" in FEATURES else 16

NARROW = 16  # one cache line
SHORT = 8  # one register of AVX2
LONG = 64  # for a kernel with one accumulator
HALF = max(NARROW, LANES // 2)
HAS_AVX2 = "+avx2" in FEATURES
HAS_BFLOAT16 = "+avx512f" in FEATURES and "+avx512bf16" in FEATURES

FLAGS = ["contract"]  # numba would let LLVM reorder an operation that has no flags

_INT32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(name=f"float32x{lanes}")


def _floats(lanes: int) -> Any:
    return ir.VectorType(ir.FloatType(), lanes)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _floats(numba_type.lanes))


_wide = Vector(LANES)


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def _shuffled(builder: Any, left: Any, right: Any, lanes: Iterable[int]) -> Any:
    lanes = list(lanes)
    return builder.shuffle_vector(left, right, ir.VectorType(_INT32, len(lanes))(lanes))


def splat(builder: Any, scalar: Any, lanes: int) -> Any:
    blank = ir.Constant(ir.VectorType(scalar.type, lanes), None)
    return _shuffled(builder, builder.insert_element(blank, scalar, _INT32(0)), blank, [0] * lanes)


def _first_lanes(builder: Any, count: Any, lanes: int) -> Any:
    numbers = ir.VectorType(_INT32, lanes)(list(range(lanes)))
    return builder.icmp_signed("<", numbers, splat(builder, builder.trunc(count, _INT32), lanes))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _registers(builder: Any, vector: Any) -> list[Any]:
    """Splits a vector into registers of 16 lanes, for the instructions that LLVM cannot split."""
    return [_shuffled(builder, vector, vector, range(i, i + 16)) for i in range(0, LANES, 16)]


def _joined(builder: Any, registers: list[Any]) -> Any:
    parts = [builder.bitcast(register, _floats(16)) for register in registers]
    halves = [_shuffled(builder, parts[i], parts[i + 1], range(32)) for i in (0, 2)]
    return _shuffled(builder, halves[0], halves[1], range(64))


def _rounded(builder: Any, low: Any, high: Any) -> Any:
    """Rounds two registers of floats into one of bfloat16, which LLVM lets us type as integers."""
    name = "llvm.x86.avx512bf16.cvtne2ps2bf16.512"
    return _call(builder, name, ir.VectorType(ir.IntType(16), 32), high, low)


def _zeros_of(lanes: int) -> Any:
    @intrinsic
    def zeros(_: Any) -> Any:
        return Vector(lanes)(), lambda *_: ir.Constant(_floats(lanes), None)

    return zeros


zeros, half_zeros, narrow_zeros = _zeros_of(LANES), _zeros_of(HALF), _zeros_of(NARROW)
short_zeros, long_zeros = _zeros_of(SHORT), _zeros_of(LONG)


@intrinsic
def item(_: Any, array: Any, offset: Any) -> Any:
    """array[offset], without numba's test for a negative index."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values))

    return array.dtype(array, types.int64), emit


@intrinsic
def pinned(_: Any, array: Any, offset: Any) -> Any:
    """array[offset:], for use only by `load`, with its address pinned in one register.

    LLVM would otherwise address it as base + index, which costs Intel's cores an extra operation.
    """

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        view = context.make_array(array)(context, builder)
        address = _address(context, builder, array, *values)
        unchanged = ir.FunctionType(address.type, [address.type])
        view.data = builder.asm(unchanged, "", "=r,0", [address], side_effect=False)
        return view._getvalue()  # noqa: SLF001

    return array(array, types.int64), emit


@intrinsic
def load(_: Any, array: Any, offset: Any, count: Any, padding: Any) -> Any:
    """array[offset : offset + count], and then `padding`. A constant full count costs no mask."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address, lanes = _address(context, builder, array, *values[:2]), padding.lanes
        pointer = builder.bitcast(address, _floats(lanes).as_pointer())
        name, mask = f"llvm.masked.load.v{lanes}f32.p0", _first_lanes(builder, values[2], lanes)
        return _call(builder, name, _floats(lanes), pointer, _INT32(4), mask, values[3])

    return padding(array, types.int64, types.int64, padding), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, count: Any, vector: Any) -> Any:
    """array[offset : offset + count] = vector[:count]"""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address, lanes = _address(context, builder, array, *values[:2]), vector.lanes
        pointer = builder.bitcast(address, _floats(lanes).as_pointer())
        name, mask = f"llvm.masked.store.v{lanes}f32.p0", _first_lanes(builder, values[2], lanes)
        _call(builder, name, ir.VoidType(), values[3], pointer, _INT32(4), mask)

    return types.void(array, types.int64, types.int64, vector), emit


@intrinsic
def summed(_: Any, vector: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        sums, lanes = values[0], vector.lanes
        while lanes := lanes // 2:
            halves = (_shuffled(builder, sums, sums, range(at, at + lanes)) for at in (0, lanes))
            sums = builder.fadd(*halves, flags=FLAGS)
        return builder.extract_element(sums, _INT32(0))

    return types.float32(vector), emit


@intrinsic
def transposed(_: Any, rows: Any) -> Any:
    """Transposes a tuple of SHORT vectors of SHORT lanes, in three rounds of AVX's shuffles."""
    rounds = {
        1: ([0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]),
        2: ([0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]),
        4: ([0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]),
    }

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        vectors = cgutils.unpack_tuple(builder, values[0])
        for apart, orders in rounds.items():
            pairs = [
                (vectors[i & ~apart], vectors[i | apart], orders[i & apart > 0]) for i in range(8)
            ]
            vectors = [_shuffled(builder, *each) for each in pairs]
        return context.make_tuple(builder, rows, [vectors[i] for i in (0, 2, 1, 3, 4, 6, 5, 7)])

    return rows(rows), emit


@intrinsic
def nonzero_lanes(_: Any, vector: Any) -> Any:
    """Bit i is set if lane i is not zero. NaN is not zero."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        is_set = builder.fcmp_unordered("!=", values[0], ir.Constant(_floats(vector.lanes), None))
        return builder.zext(builder.bitcast(is_set, ir.IntType(vector.lanes)), ir.IntType(64))

    return types.uint64(vector), emit


@intrinsic
def fma(_: Any, scalar: Any, vector: Any, total: Any, bf16: Any) -> Any:
    """scalar * vector + total. Unless `bf16` is None, each factor holds two bfloat16 numbers."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        lanes = vector.lanes
        if bf16 == types.none:
            name, scalars = f"llvm.fmuladd.v{lanes}f32", splat(builder, values[0], lanes)
            return _call(builder, name, _floats(lanes), scalars, values[1], values[2])
        name, pairs = "llvm.x86.avx512bf16.dpbf16ps.512", ir.VectorType(_INT32, 16)
        scalars = builder.bitcast(splat(builder, values[0], 16), pairs)
        factors, totals = (_registers(builder, value) for value in values[1:3])
        sums = [
            _call(builder, name, _floats(16), before, scalars, builder.bitcast(factor, pairs))
            for factor, before in zip(factors, totals, strict=True)
        ]
        return _joined(builder, sums)

    return vector(types.float32, vector, vector, bf16), emit


@intrinsic
def paired_across(_: Any, first: Any, second: Any) -> Any:
    """Lane i holds first[i] and second[i], in bfloat16."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        order = [lane + half for lane in range(16) for half in (0, 16)]
        both = zip(*(_registers(builder, value) for value in values), strict=True)
        rounded = [_rounded(builder, *each) for each in both]
        return _joined(builder, [_shuffled(builder, each, each, order) for each in rounded])

    return _wide(_wide, _wide), emit


@intrinsic
def paired_along(_: Any, first: Any, second: Any) -> Any:
    """Lane i holds elements 2 i and 2 i + 1 of the two vectors end to end, in bfloat16."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        both = [register for value in values for register in _registers(builder, value)]
        return _joined(builder, [_rounded(builder, *both[i : i + 2]) for i in range(0, 8, 2)])

    return _wide(_wide, _wide), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """Start to bring array[offset : offset + count] into the cache. Any offset is safe."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address, length = _address(context, builder, array, *values[:2]), values[2]
        for line in range(0, LONG, NARROW):
            with builder.if_then(builder.icmp_signed(">", length, length.type(line)), likely=True):
                pointer = builder.bitcast(builder.gep(address, [_INT32(line)]), cgutils.voidptr_t)
                hints = _INT32(0), _INT32(3), _INT32(1)  # read, keep, data
                _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, *hints)

    return types.void(array, types.int64, types.int64), emit


@intrinsic
def prefetch_far(_: Any, array: Any, offset: Any) -> Any:
    """As `prefetch`, for one line, and only as far as the L2 cache."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pointer = builder.bitcast(_address(context, builder, array, *values), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _INT32(0), _INT32(2), _INT32(1))

    return types.void(array, types.int64), emit

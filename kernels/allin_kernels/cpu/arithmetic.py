"""+, − and × lane by lane, for the vectors of `simd`. The right operand may be a float32."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

from .simd import FLAGS, Vector, splat


def _define(function: Any, instruction: str) -> None:
    def typed(_: Any, left: Any, right: Any) -> Any:
        def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
            other = values[1] if right == left else splat(builder, values[1], left.lanes)
            return getattr(builder, instruction)(values[0], other, flags=FLAGS)

        return left(left, right), emit

    apply: Any = intrinsic(typed)

    @overload(function, inline="always")
    def _(left, right):  # type: ignore[no-untyped-def]  # numba compares it with the lambda
        if isinstance(left, Vector) and right in (left, types.float32):
            return lambda left, right: apply(left, right)
        return None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


@intrinsic
def rectified(_: Any, vector: Any, gate: Any) -> Any:
    """Returns `vector` with zeros where `gate` is at most zero. A NaN in `gate` keeps its lane."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        zero = ir.Constant(values[0].type, None)
        return builder.select(builder.fcmp_ordered("<=", values[1], zero), zero, values[0])

    return vector(vector, vector), emit

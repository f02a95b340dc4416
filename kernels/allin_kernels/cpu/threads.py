"""Dividing a kernel's tasks among threads, each of which takes pieces until none is left.

After each of torch's ops its OpenMP threads spin for milliseconds, and would take the cores from
any other threads. So on Linux the work goes to that same team. Its members call the kernel's
machine code directly, since waiting for the GIL would take longer than a short kernel does.
"""

import ctypes
import os
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from hashlib import blake2b
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .compiling import kernel

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_DONE, _FAILED, _NOT_COMPILED = range(3)
# For each kernel, a row for each signature: its `_key`, and the address of its code.
_compiled: dict[Any, np.ndarray] = defaultdict(lambda: np.empty((0, 2), np.int64))


def on_torchs_team(function: Any, tasks: int, pieces: int, arguments: tuple[Any, ...]) -> None:
    """Always wakes the whole team, since OpenMP ends the threads that a smaller team leaves out."""
    team = _parallel(), torch.get_num_threads()
    if (status := _launch(_compiled[function], team, tasks, pieces, arguments)) == _NOT_COMPILED:
        given = numba.typeof(arguments)
        function.compile(signature := (types.int64, types.int64, *given))
        result = function.overloads[signature]
        if result.signature.return_type != types.none:
            raise TypeError(f"{function.__name__} returns a value, which threads cannot")
        row = _key(given), result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
        _compiled[function] = known = np.vstack([_compiled[function], row])
        status = _launch(known, team, tasks, pieces, arguments)
    if status != _DONE:  # kernels check nothing, so only an allocation can fail
        raise MemoryError(f"the kernel {function.__name__} ran out of memory")


def on_own_pool(function: Any, tasks: int, pieces: int, arguments: tuple[Any, ...]) -> None:
    left, count = iter(range(pieces)), torch.get_num_threads() - 1

    def work() -> None:
        for piece in left:
            function(piece * tasks // pieces, (piece + 1) * tasks // pieces, *arguments)

    helpers = [_helpers(os.getpid(), count).submit(work) for _ in range(min(count, pieces - 1))]
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()


@kernel
def _launch(known: np.ndarray, team: tuple[int, int], tasks: int, pieces: int, given: Any) -> int:
    for row in range(len(known)):
        if known[row, 0] == _key_of(given):
            return _in_parallel(team, (known[row, 1], tasks, pieces, given))
    return _NOT_COMPILED


def _key(arguments: Any) -> int:
    """Hashes a tuple's types. `_launch` is cached on disk, so every process must get this value."""
    return int.from_bytes(blake2b(str(arguments).encode(), digest_size=7).digest())


@intrinsic
def _key_of(_: Any, arguments: Any) -> Any:
    return types.int64(arguments), lambda *_: _INT64(_key(arguments))


@intrinsic
def _in_parallel(_: Any, team: Any, job: Any) -> Any:
    """GOMP_parallel(member, &state, threads, 0). The state is the job, a counter and a status."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        state = cgutils.make_anonymous_struct(builder, [values[1], _INT64(0), _INT64(_DONE)])
        state = cgutils.alloca_once_value(builder, state)
        member = _member(context, builder.module, state.type, job[3])
        entry, threads = cgutils.unpack_tuple(builder, values[0])
        given = member, state, builder.trunc(threads, _INT32), _INT32(0)
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in given])
        builder.call(builder.inttoptr(entry, kind.as_pointer()), given)
        return builder.load(cgutils.gep_inbounds(builder, state, 0, 2))

    return types.int64(team, job), emit


def _member(context: Any, module: Any, state_type: Any, arguments: Any) -> Any:
    """Emits the function that each thread runs, which is the loop `work` of `on_own_pool`."""
    member = ir.Function(module, ir.FunctionType(ir.VoidType(), [state_type]), "member")
    member.linkage = "internal"
    start, take, call, stop = (member.append_basic_block() for _ in range(4))
    builder, signature = ir.IRBuilder(start), (types.int64, types.int64, *arguments)
    job, counter, status = (cgutils.gep_inbounds(builder, member.args[0], 0, i) for i in range(3))
    address, tasks, pieces, given = cgutils.unpack_tuple(builder, builder.load(job))
    given = _borrowed(context, builder, arguments, given)
    kind = context.call_conv.get_function_type(types.none, signature)
    function = builder.inttoptr(address, kind.as_pointer())
    builder.branch(take)

    builder.position_at_end(take)
    piece = builder.atomic_rmw("add", counter, _INT64(1), "monotonic")
    builder.cbranch(builder.icmp_signed("<", piece, pieces), call, stop)

    builder.position_at_end(call)
    ends = (builder.mul(builder.add(piece, _INT64(i)), tasks) for i in range(2))
    values = *(builder.sdiv(end, pieces) for end in ends), *cgutils.unpack_tuple(builder, given)
    outcome = context.call_conv.call_function(builder, function, types.none, signature, values)[0]
    with builder.if_then(outcome.is_error):
        builder.atomic_rmw("xchg", status, _INT64(_FAILED), "monotonic")
    builder.branch(take)

    builder.position_at_end(stop)
    builder.ret_void()
    return member


def _borrowed(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Strips arrays of their reference counts, for which threads would contend at every slice."""
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        array.meminfo = array.meminfo.type(None)
        return array._getvalue()  # noqa: SLF001
    for i, item in enumerate(kind if isinstance(kind, types.BaseTuple) else ()):
        borrowed = _borrowed(context, builder, item, builder.extract_value(value, i))
        value = builder.insert_value(value, borrowed, i)
    return value


@cache
def _parallel() -> int | None:
    """The address of GOMP_parallel. It is looked up through torch, which may bundle OpenMP."""
    entry = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return None if entry is None else ctypes.cast(entry, ctypes.c_void_p).value


@cache
def _helpers(process: int, count: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits the pool but not its threads."""
    return ThreadPoolExecutor(count, thread_name_prefix="allin_kernels")


_HAS_TEAM = sys.platform == "linux" and torch.backends.openmp.is_available() and _parallel()
together = on_torchs_team if _HAS_TEAM else on_own_pool
# A thread is worth waking for so many operations: about 20 µs on the team, and 0.1 ms in the pool.
FLOPS_PER_THREAD = 2e6 if _HAS_TEAM else 1e7
FLOPS_PER_PIECE = 1e7 if _HAS_TEAM else 1e8  # in the pool, each piece waits for the GIL

"""Compiling and threading the numba kernels.

Kernels are serial and release the GIL, and `run` shares out their tasks. numba's threading layers
are each unsafe either after a fork or under Python threads. Tasks do not depend on the number of
threads, so neither do results.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from ..layout import row_major
from .threads import together

# A matrix inside a kernel: element (i, j) is data[i * stride + j].
Matrix = tuple[np.ndarray, int]

_FLOPS_PER_THREAD = 1e7  # about 0.1 ms, the cost of waking a thread
_FLOPS_PER_PIECE = 1e8  # each piece waits for the GIL
_PIECES_PER_THREAD = 8


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use. Sums may be reordered, but NaN and infinity keep their meaning."""
    compiler = partial(
        numba.njit, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"}
    )
    try:
        return compiler(cache=True)(function)
    except RuntimeError:  # neither the install nor the home folder is writable
        return compiler()(function)


inline: Any = numba.njit(inline="always")


def run(function: Callable[..., None], tasks: int, flops: float, *arguments: Any) -> None:
    """Call function(first, last, *arguments) over range(tasks), on torch's number of threads."""
    threads = min(torch.get_num_threads(), tasks, int(flops / _FLOPS_PER_THREAD))
    if threads <= 1:
        function(0, tasks, *arguments)
        return
    count = min(tasks, threads * _PIECES_PER_THREAD, int(flops / _FLOPS_PER_PIECE))
    count = max(threads, count - count % threads)
    pieces = iter(range(count))

    def work() -> None:
        for piece in pieces:
            function(piece * tasks // count, (piece + 1) * tasks // count, *arguments)

    together(work, threads)


def array(tensor: Tensor) -> np.ndarray:
    return np.asarray(tensor.numpy(force=True), order="C")


def matrix(tensor: Tensor) -> Matrix:
    if tensor.dtype != torch.float32:
        raise TypeError(f"the cpu kernels take float32, not {tensor.dtype}")
    if tensor.is_contiguous():
        return tensor.numpy(force=True).ravel(), tensor.shape[1]
    tensor = row_major(tensor.detach())
    (rows, width), stride = tensor.shape, tensor.stride(0)
    span = (rows - 1) * stride + width if rows and width else 0
    return tensor.as_strided((span,), (1,)).numpy(), stride

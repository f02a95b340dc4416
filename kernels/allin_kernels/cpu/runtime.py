"""Calling the numba kernels: on threads, and with tensors as arrays.

Kernels are serial and release the GIL, and `run` divides their tasks among threads. It replaces
numba's threading layers, each of which is unsafe either after a fork or under Python threads. Tasks
do not depend on the number of threads, so neither do results.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..layout import row_major
from .threads import FLOPS_PER_PIECE, FLOPS_PER_THREAD, together

# A matrix inside a kernel: element (i, j) is data[i * stride + j].
Matrix = tuple[np.ndarray, int]

_PIECES_PER_THREAD = 8


def run(function: Callable[..., None], tasks: int, flops: float, *arguments: Any) -> None:
    """Call function(first, last, *arguments) over range(tasks), on torch's number of threads."""
    threads = min(torch.get_num_threads(), tasks, int(flops / FLOPS_PER_THREAD))
    if threads <= 1:
        function(0, tasks, *arguments)
        return
    count = min(tasks, threads * _PIECES_PER_THREAD, int(flops / FLOPS_PER_PIECE))
    count = max(threads, count - count % threads)
    together(function, tasks, count, arguments)


def array(tensor: Tensor) -> np.ndarray:
    return np.asarray(_viewed(tensor), order="C")


def _viewed(tensor: Tensor) -> np.ndarray:
    return tensor.numpy(force=tensor.requires_grad or tensor.is_neg())  # forcing takes four ops


def matrix(tensor: Tensor) -> Matrix:
    if tensor.dtype != torch.float32:
        raise TypeError(f"the cpu kernels take float32, not {tensor.dtype}")
    if tensor.is_contiguous():
        return _viewed(tensor).ravel(), tensor.shape[1]
    tensor = row_major(tensor.detach())
    (rows, width), stride = tensor.shape, tensor.stride(0)
    span = (rows - 1) * stride + width if rows and width else 0
    return tensor.as_strided((span,), (1,)).numpy(), stride

"""The inner products of two matrices' rows, part by part."""

import numpy as np
import torch
from torch import Tensor

from .compiling import kernel
from .gemm import dot
from .runtime import Matrix, matrix, run

_COST = 16  # a float from memory takes about as long as this many operations of a dense product


@kernel
def _row_products(first: int, last: int, a: Matrix, b: Matrix, rank: int, out: np.ndarray) -> None:
    for i in range(first, last):
        for p in range(out.shape[1]):
            out[i, p] = dot(a[0], i * a[1] + p * rank, b[0], i * b[1] + p * rank, rank)


def row_products(left: Tensor, right: Tensor, parts: int) -> Tensor:
    out, rank = np.empty((len(left), parts), np.float32), left.shape[1] // parts
    run(_row_products, len(out), _COST * left.numel(), matrix(left), matrix(right), rank, out)
    return torch.from_numpy(out)

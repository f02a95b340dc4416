"""The CSR product on the CPU, with its column sums."""

import numpy as np
import torch
from torch import Tensor

from ..layout import ROW_CHUNK, Csr, ceil_div
from .dense import add_rows
from .runtime import Matrix, array, kernel, matrix, run
from .simd import LANES, add, fma, item, load, prefetch, store, zeros

_ROWS = 256
_AHEAD = 12  # entries between a prefetch and its use
_COST = 16  # a gathered float takes about as long as this many operations of a dense product


@kernel
def _propagate(
    first: int,
    last: int,
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    h: Matrix,
    out: Matrix,
    width: int,
    sums: np.ndarray,  # [tasks, width], or [tasks, 0] for none
) -> None:
    source, stride = h
    final = len(columns) - 1
    for task in range(first, last):
        start, stop = task * _ROWS, min((task + 1) * _ROWS, len(offsets) - 1)
        for row in range(start, stop):
            begin, end = item(offsets, row), item(offsets, row + 1)
            for j in range(0, width, LANES):
                count = min(LANES, width - j)
                total = zeros()
                for chunk in range(begin, end, ROW_CHUNK):
                    piece = zeros()
                    for entry in range(chunk, min(chunk + ROW_CHUNK, end)):
                        upcoming = item(columns, min(entry + _AHEAD, final))
                        prefetch(source, upcoming * stride + j, count)
                        vector = load(source, item(columns, entry) * stride + j, count)
                        piece = fma(item(values, entry), vector, piece)
                    total = add(total, piece)
                store(out[0], row * out[1] + j, count, total)
        add_rows(out[0], out[1], start, stop, sums[task])


def propagate(csr: Csr, h: Tensor, out: Tensor, with_sums: bool = False) -> Tensor | None:
    tasks, width = ceil_div(len(out), _ROWS), out.shape[1]
    sums = np.zeros((tasks, width * with_sums))
    sparse = array(csr.offsets), array(csr.columns), array(csr.values.float())
    flops = _COST * len(csr.columns) * width
    run(_propagate, tasks, flops, *sparse, matrix(h), matrix(out), width, sums)
    return torch.from_numpy(sums.sum(0)) if with_sums else None

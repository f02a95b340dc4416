"""The CSR product on the CPU, with its column sums."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..layout import ROW_CHUNK, Csr, ceil_div
from .compiling import inline, kernel, leaf
from .dense import add_rows
from .gemm import Block
from .runtime import Matrix, array, matrix, run
from .simd import (
    LONG,
    NARROW,
    SHORT,
    fma,
    item,
    load,
    long_zeros,
    narrow_zeros,
    pinned,
    prefetch,
    short_zeros,
    store,
)

_ROWS = 256
_WIDE_ROWS = 16  # so that the passes over a wide row's columns follow each other closely
_AHEAD = 32  # entries between a prefetch and its use
_COST = 16  # a gathered float takes about as long as this many operations of a dense product


Sparse = tuple[np.ndarray, np.ndarray, np.ndarray]  # offsets, columns and values


def sparse(csr: Csr) -> Sparse:
    return array(csr.offsets), array(csr.columns), array(csr.values.float())


@inline
def _rows(rows: range, csr: Sparse, h: Block, out: Block, count: int, span: int, zero: Any) -> None:
    """Computes `count` columns. Loads take the constant `span`, since masked loads are slow."""
    (offsets, columns, values), (source, at, stride), (target, to, step) = csr, h, out
    last_whole = len(source) - span
    ahead = min(_AHEAD, len(columns) - item(offsets, rows.stop))
    for row in rows:
        begin, end, total = item(offsets, row), item(offsets, row + 1), zero
        if count == span and end - begin <= ROW_CHUNK:  # the usual case, in a loop with no tests
            for entry in range(begin, end):
                prefetch(source, item(columns, entry + ahead) * stride + at, span)
                vector = load(pinned(source, item(columns, entry) * stride + at), 0, span, zero)
                total = fma(item(values, entry), vector, total, None)
            begin = end
        while begin < end:
            piece = zero
            for entry in range(begin, min(begin + ROW_CHUNK, end)):
                prefetch(source, item(columns, entry + ahead) * stride + at, span)
                place = item(columns, entry) * stride + at
                if place <= last_whole:
                    vector = load(source, place, span, zero)
                else:
                    vector = load(source, place, count, zero)
                piece = fma(item(values, entry), vector, piece, None)
            total, begin = total + piece, begin + ROW_CHUNK
        if count == span:
            store(target, to, span, total)
        else:
            store(target, to, count, total)
        to += step


@leaf
def propagate_rows(start: int, stop: int, csr: Sparse, h: Matrix, width: int, out: Block) -> None:
    """`out` begins at row `start`."""
    rows = range(start, stop)
    for j in range(0, width, LONG):
        count, source, target = min(LONG, width - j), (h[0], j, h[1]), (out[0], out[1] + j, out[2])
        if count <= SHORT:
            _rows(rows, csr, source, target, count, SHORT, short_zeros())
        elif count <= NARROW:
            _rows(rows, csr, source, target, count, NARROW, narrow_zeros())
        elif count <= 2 * NARROW:
            _rows(rows, csr, source, target, count, 2 * NARROW, long_zeros())
        elif count <= 3 * NARROW:
            _rows(rows, csr, source, target, count, 3 * NARROW, long_zeros())
        else:
            _rows(rows, csr, source, target, count, LONG, long_zeros())


@kernel
def _propagate(
    first: int,
    last: int,
    csr: Sparse,
    h: Matrix,
    out: Matrix,
    width: int,
    sums: np.ndarray,  # [tasks, width], or [tasks, 0] for none
) -> None:
    step = _ROWS if width <= LONG else _WIDE_ROWS
    for task in range(first, last):
        start, stop = task * _ROWS, min((task + 1) * _ROWS, len(csr[0]) - 1)
        for top in range(start, stop, step):
            bottom = min(top + step, stop)
            propagate_rows(top, bottom, csr, h, width, (out[0], top * out[1], out[1]))
        add_rows(out[0], out[1], start, stop, sums[task])


def propagate(csr: Csr, h: Tensor, out: Tensor, with_sums: bool = False) -> Tensor | None:
    tasks, width = ceil_div(len(out), _ROWS), out.shape[1]
    sums = np.zeros((tasks, width * with_sums))
    flops = _COST * len(csr.columns) * width
    run(_propagate, tasks, flops, sparse(csr), matrix(h), matrix(out), width, sums)
    return torch.from_numpy(sums.sum(0)) if with_sums else None

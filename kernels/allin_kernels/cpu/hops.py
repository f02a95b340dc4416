"""The centred hops Π R, Π A R … Π Aᵏ R of each graph, and their adjoint, inside the cache."""

import numpy as np
import torch
from torch import Tensor

from ..layout import Csr
from .buffers import empty
from .compiling import kernel, leaf
from .gemm import Block, put
from .propagate import Sparse, propagate_rows, sparse
from .runtime import array, run
from .simd import SHORT, fma, item, load, short_zeros

_COST = 64  # operations, for each float of the hops


@leaf
def centre(t: Block, size: int, width: int, out: Block, means: np.ndarray) -> None:
    """Subtracts each column's mean, and stores it in `means`. `out` may be t. The first row is
    subtracted before summing, so that a large offset costs no precision."""
    (data, at, stride), zero, minus = t, short_zeros(), np.float32(-1)
    for j in range(0, width, SHORT):
        count, total = min(SHORT, width - j), zero
        first = load(data, at + j, count, zero)
        for i in range(1, size):
            total = total + fma(minus, first, load(data, at + i * stride + j, count, zero), None)
        rest = fma(np.float32(1 / size), total, zero, None)
        put(means, j, count, first + rest, False, SHORT, zero)
        for i in range(size):
            row = fma(minus, first, load(data, at + i * stride + j, count, zero), None)
            centred = fma(minus, rest, row, None)
            put(out[0], out[1] + i * out[2] + j, count, centred, False, SHORT, zero)


@kernel
def _hops(
    first: int,
    last: int,
    ptr: np.ndarray,
    csr: Sparse,
    r: np.ndarray,
    out: np.ndarray,
    means: np.ndarray,
) -> None:
    rank, width, source, flat = r.shape[1], out.shape[1], r.ravel(), out.ravel()
    for graph in range(first, last):
        start, stop = ptr[graph], ptr[graph + 1]
        for i in range(start, stop):
            for j in range(rank):
                flat[np.uint64(i * width + j)] = item(source, i * rank + j)
        for at in range(rank, width, rank):
            target = flat, start * width + at, width
            propagate_rows(start, stop, csr, (flat[at - rank :], width), rank, target)
        if start < stop:
            rows = flat, start * width, width
            centre(rows, stop - start, width, rows, means[graph])


@kernel
def _adjoint(
    first: int,
    last: int,
    ptr: np.ndarray,
    transposed: Sparse,
    grads: tuple[np.ndarray, np.ndarray],  # for the hops, and for their means
    spare: np.ndarray,  # shaped like the hops
    out: np.ndarray,
) -> None:
    rank, width, flat, result = out.shape[1], spare.shape[1], spare.ravel(), out.ravel()
    unused, of_means = np.empty(width, np.float32), grads[1].ravel()
    for graph in range(first, last):
        start, stop = ptr[graph], ptr[graph + 1]
        if start == stop:
            continue
        rows, share = (grads[0].ravel(), start * width, width), np.float32(1 / (stop - start))
        centre(rows, stop - start, width, (flat, start * width, width), unused)
        result[start * rank : stop * rank] = 0
        for at in range(width - rank, -1, -rank):  # Horner's rule
            for i in range(start, stop):
                for j in range(rank):
                    term = item(flat, i * width + at + j)
                    term += share * item(of_means, graph * width + at + j)
                    result[np.uint64(i * rank + j)] += term
                for j in range(rank * (at > 0)):
                    flat[np.uint64(i * width + at + j)] = item(result, i * rank + j)
            if at:
                target = result, start * rank, rank
                propagate_rows(start, stop, transposed, (flat[at:], width), rank, target)


def centred_hops(r: Tensor, csr: Csr, ptr: Tensor, hops: int) -> tuple[Tensor, Tensor]:
    """Returns the centred hops, [n, (hops + 1) · rank], and each graph's column means."""
    out = empty(r.shape[0], (hops + 1) * r.shape[1], r)
    means = np.zeros((ptr.shape[0] - 1, out.shape[1]), np.float32)
    run(
        _hops, len(means), _COST * out.numel(), array(ptr), sparse(csr), array(r), array(out), means
    )
    return out, torch.from_numpy(means)


def adjoint(grad: Tensor, means_grad: Tensor, transposed: Csr, ptr: Tensor, hops: int) -> Tensor:
    out, spare = (
        empty(grad.shape[0], grad.shape[1] // (hops + 1), grad),
        empty(grad.shape[0], grad.shape[1], grad),
    )
    given = array(ptr), sparse(transposed), (array(grad), array(means_grad)), array(spare)
    run(_adjoint, ptr.shape[0] - 1, _COST * grad.numel(), *given, array(out))
    return out

"""A residual layer in two passes each way, over blocks of rows that stay in the cache.

A row depends on other rows only through A's input, the narrow matrix `near`, and the Gram blocks Fᵀ
Z. The first pass sends each block's part of those, and the second receives them. H W and the
gradients between the stages never reach memory.

To save memory, y may hold only the columns for I and A. The rest is recomputed from the Gram
blocks.

A batch has no Gram blocks. There K's columns go into `near` too, and `segment_product` applies K to
them between the passes.
"""

import numpy as np
import torch
from torch import Tensor

from ..layout import Epilogue, Mixing, ceil_div
from .buffers import empty
from .compiling import kernel
from .dense import partial_sums, total
from .dropout import Dropout, dropout_of
from .epilogue import backward_rows, forward_rows, rows_from
from .epilogue import epilogue as apply_epilogue
from .gemm import aligned, multiply, part, workspace
from .propagate import Sparse, propagate_rows, sparse
from .runtime import Matrix, array, matrix, run
from .segment import segment_product
from .skipping import LEAST_ROWS, add_sampled, multiply_or_skip, pays
from .slices import ROWS, Slice, copy_rows, expand_rows, reduce_rows, slice_of

Shape = tuple[int, int, int, int]  # rows; all columns, and those for I and for A
Replay = tuple[Matrix, np.ndarray, Dropout]  # an epilogue's y, affine and dropout; empty if unused


@kernel
def _send(
    start: int,
    count: int,
    z: np.ndarray,  # [count, width]
    factors: Slice,
    kept: Matrix,
    near: Matrix,
    grams: np.ndarray,  # [parts, a, b], which is added to
    shape: Shape,
    scratch: np.ndarray,
    bf16: bool | None,
) -> None:
    """Copies z's columns for I to `kept` and the next to `near`, and adds Fᵀ z to `grams`."""
    _, width, identity, _ = shape
    copy_rows((z, 0, width), (kept[0], start * kept[1], kept[1]), count, identity)
    copy_rows((z, identity, width), (near[0], start * near[1], near[1]), count, near[1])
    reduce_rows(start, count, factors, (z, width), grams, scratch, bf16)


@kernel
def _whole(y: Matrix, start: int, count: int, spare: np.ndarray, shape: Shape) -> Matrix:
    """Returns a block of y at full width, as a copy in `spare` if y lacks K's columns."""
    if y[1] >= shape[1]:
        return rows_from(y, start)
    copy_rows((y[0], start * y[1], y[1]), (spare, 0, shape[1]), count, shape[2] + shape[3])
    return spare, shape[1]


@kernel
def _forward_send(
    first: int,
    last: int,
    h: Matrix,
    weight: np.ndarray,
    factors: Slice,
    y: Matrix,
    near: Matrix,
    grams: np.ndarray,  # [chunks, parts, a, b]
    shape: Shape,
    skips: bool,
    bf16: bool | None,
) -> None:
    width = shape[1]
    z, scratch, right = aligned(ROWS * width), workspace(bf16), (weight.reshape(-1), 0, width)
    for chunk in range(first, last):
        top, height = part(shape[0], len(grams), chunk)
        for start in range(top, top + height, ROWS):
            count, left = min(ROWS, top + height - start), (h[0], start * h[1], h[1], 1)
            sizes = count, width, width
            multiply_or_skip(left, right, (z, 0, width), sizes, False, skips, scratch, bf16)
            _send(start, count, z, factors, y, near, grams[chunk], shape, scratch, bf16)


@kernel
def _forward_receive(
    first: int,
    last: int,
    adjacency: Sparse,
    factors: Slice,
    near: Matrix,
    grams: np.ndarray,
    y: Matrix,
    h: Matrix,
    affine: np.ndarray,
    dropout: Dropout,
    out: Matrix,
    shape: Shape,
    bf16: bool | None,
) -> None:
    scratch, spare = workspace(bf16), aligned(ROWS * shape[1])
    for start in range(first * ROWS, min(last * ROWS, shape[0]), ROWS):
        count, target = min(ROWS, shape[0] - start), (y[0], start * y[1] + shape[2], y[1])
        propagate_rows(start, start + count, adjacency, near, shape[3], target)
        block = _whole(y, start, count, spare, shape)
        expand_rows(start, count, factors, grams, block, scratch, bf16)
        residual, result = rows_from(h, start), rows_from(out, start)
        forward_rows(start, count, block, affine, residual, dropout, result)


@kernel
def _backward_send(
    first: int,
    last: int,
    grad: Matrix,
    y: Matrix,
    y_grams: np.ndarray,  # of the forward pass; empty if y is whole
    affine: np.ndarray,
    dropout: Dropout,
    factors: Slice,
    kept: Matrix,
    near: Matrix,
    grams: np.ndarray,  # [chunks, parts, a, b]
    affine_grads: np.ndarray,  # [chunks, 3, width]
    shape: Shape,
    bf16: bool | None,
) -> None:
    z, spare, scratch = aligned(ROWS * shape[1]), aligned(ROWS * shape[1]), workspace(bf16)
    for chunk in range(first, last):
        top, height = part(shape[0], len(grams), chunk)
        for start in range(top, top + height, ROWS):
            count, sums = min(ROWS, top + height - start), np.zeros_like(affine)
            block = _whole(y, start, count, spare, shape)
            expand_rows(start, count, factors, y_grams, block, scratch, bf16)
            incoming = rows_from(grad, start)
            backward_rows(start, count, incoming, block, affine, dropout, (z, shape[1]), sums)
            affine_grads[chunk] += sums
            _send(start, count, z, factors, kept, near, grams[chunk], shape, scratch, bf16)


@kernel
def _replay(start: int, count: int, replayed: tuple[Replay, Replay], out: Matrix) -> None:
    """Recomputes a block of h, as the sum of the outputs of the epilogues before this layer."""
    for number, (y, affine, dropout) in enumerate(replayed):
        if len(y[0]):
            residual = out[0][: number * len(out[0])], out[1]
            forward_rows(start, count, rows_from(y, start), affine, residual, dropout, out)


@kernel
def _backward_receive(
    first: int,
    last: int,
    adjacency: Sparse,
    factors: Slice,
    kept: Matrix,
    near: Matrix,
    grams: np.ndarray,
    grad: Matrix,  # without data if `out` holds it
    h: Matrix,  # without data if it is replayed
    replayed: tuple[Replay, Replay],
    weight: np.ndarray,  # transposed, unless the product is sampled
    out: Matrix,
    weight_grads: np.ndarray,  # [chunks, width, width]
    shape: Shape,
    skips: bool,
    is_sampled: bool,
    bf16: bool | None,
) -> None:
    width = shape[1]
    z, scratch, right = aligned(ROWS * width), workspace(bf16), (weight.reshape(-1), 0, width)
    spare = aligned(0 if len(h[0]) else ROWS * width), width
    for chunk in range(first, last):
        top, height = part(shape[0], len(weight_grads), chunk)
        summed = weight_grads[chunk].reshape(-1), 0, width
        for start in range(top, top + height, ROWS):
            count, block = min(ROWS, top + height - start), (z, 0, width)
            columns = shape[2] if len(grams) else width  # in a batch, K's columns are there too
            copy_rows((kept[0], start * kept[1], kept[1]), block, count, columns)
            propagate_rows(start, start + count, adjacency, near, shape[3], (z, shape[2], width))
            expand_rows(start, count, factors, grams, (z, width), scratch, bf16)
            _replay(start, count, replayed, spare)
            rows = rows_from(h, start) if len(h[0]) else spare
            left, target = (rows[0], 0, 1, rows[1]), (out[0], start * out[1], out[1])
            multiply_or_skip(left, block, summed, (width, count, width), True, skips, scratch, bf16)
            if len(grad[0]):
                copy_rows((grad[0], start * grad[1], grad[1]), target, count, width)
            sizes = count, width, width
            if is_sampled:
                add_sampled(block, right, (rows[0], 0, rows[1]), target, sizes, scratch)
            else:
                multiply((z, 0, width, 1), right, target, sizes, True, scratch, bf16)


def _prepared(h: Tensor, mixing: Mixing) -> tuple[Shape, Slice, Tensor, np.ndarray]:
    """Returns the shape, the factors, an empty `near`, and zeroed partial Gram blocks."""
    (rows, width), (_, factors, parts, identity, adjacent, segments) = h.shape, mixing
    start, near = identity + adjacent, empty(rows, width - identity if segments else adjacent, h)
    sizes = ceil_div(factors.shape[1], parts), ceil_div(width - start, parts)
    grams = partial_sums(rows, 0 if segments else parts, *sizes)
    return (rows, width, identity, adjacent), slice_of(factors, start, width - start), near, grams


def _within_graphs(mixing: Mixing, near: Tensor, out: Tensor) -> None:
    """In a batch, fills K's columns of `out`."""
    _, factors, parts, identity, adjacent, segments = mixing
    if segments:
        source, target = near[:, adjacent:], out[:, identity + adjacent :]
        segment_product(factors, factors, source, parts, segments, target)


def _input(
    h: Tensor | list[Epilogue], probability: float
) -> tuple[Matrix, tuple[Replay, ...], Tensor]:
    """Returns h and the epilogues to replay, and a sample of h's rows in which to count zeros."""
    none = (np.empty(0, np.float32), 0), np.empty((0, 0), np.float32), (0, 0, 0.0)
    if isinstance(h, Tensor):
        return matrix(h), (none, none), h
    sample = torch.zeros_like(h[0].y[:LEAST_ROWS])
    for y, affine, seed in h:
        apply_epilogue(y[:LEAST_ROWS], affine, sample, seed, probability, sample)
    replayed = [(matrix(y), array(affine), dropout_of(seed, probability)) for y, affine, seed in h]
    return none[0], (*replayed, none)[:2], sample


def layer(
    h: Tensor,
    weight: Tensor,
    mixing: Mixing,
    affine: Tensor,
    seed: Tensor,
    probability: float,
    y: Tensor,
    out: Tensor,
    bf16: bool | None = None,
) -> Tensor:
    """Returns the Gram blocks, which the backward pass needs if y is not whole."""
    (shape, factors, near, grams), flops = _prepared(h, mixing), 2 * len(h) * weight.numel()
    source, target, narrow = matrix(h), matrix(y), matrix(near)
    sent = source, array(weight), factors, target, narrow, grams
    skips = not bf16 and pays(h, shape[1])  # skipping is in float32
    run(_forward_send, len(grams), flops, *sent, shape, skips, bf16)
    _within_graphs(mixing, near, y)
    blocks = total(grams)
    received = sparse(mixing.adjacency), factors, narrow, blocks, target
    epilogue = source, array(affine), dropout_of(seed, probability), matrix(out)
    run(_forward_receive, ceil_div(len(h), ROWS), flops, *received, *epilogue, shape, bf16)
    return torch.from_numpy(blocks)


def layer_backward(
    grad: Tensor,
    y: Tensor,
    h: Tensor | list[Epilogue],
    weight: Tensor,
    mixing: Mixing,
    affine: Tensor,
    seed: Tensor,
    probability: float,
    out: Tensor,
    blocks: Tensor | None = None,
    bf16: bool | None = None,
) -> tuple[Tensor, Tensor]:
    """h may be given as the one or two epilogues whose outputs add up to it. Their ReLU and dropout
    discard the gradient wherever h is zero, so `out` may then be incomplete at those entries."""
    (shape, factors, near, grams), flops = _prepared(grad, mixing), 2 * len(grad) * weight.numel()
    incoming, is_in_place = matrix(grad), out.data_ptr() == grad.data_ptr()
    # The gradient for I's columns must wait between the passes, and uses `out` if that is free.
    # Otherwise it takes a buffer of the size of the last layer's y, so that the pool can reuse it
    # for that y, and it does not lie idle at the next step's peak of memory.
    is_taken = is_in_place or (isinstance(h, Tensor) and out.data_ptr() == h.data_ptr())
    columns = shape[1] if mixing.segments else mixing.identity + mixing.adjacent
    waiting = empty(len(y), columns, y) if is_taken else out
    kept, narrow = matrix(waiting), matrix(near)
    y_grams = np.empty((0, 0, 0), np.float32) if blocks is None else array(blocks)
    affine_grads = np.zeros((len(grams), *affine.shape), np.float32)
    epilogue = incoming, matrix(y), y_grams, array(affine), dropout_of(seed, probability)
    sent = factors, kept, narrow, grams, affine_grads
    run(_backward_send, len(grams), flops, *epilogue, *sent, shape, bf16)
    _within_graphs(mixing, near, waiting)
    weight_grads = partial_sums(len(y), *weight.shape)
    received = sparse(mixing.adjacency), factors, kept, narrow, total(grams)
    source, replayed, sample = _input(h, probability)
    skips = not bf16 and pays(sample, shape[1])
    is_sampled = skips and isinstance(h, list) and pays(sample, shape[1], is_sampled=True)
    residual = matrix(grad[:0]) if is_in_place else incoming
    right = array((weight if is_sampled else weight.T).contiguous())
    products = residual, source, replayed, right, matrix(out), weight_grads
    choices = shape, skips, is_sampled, bf16
    run(_backward_receive, len(weight_grads), 2 * flops, *received, *products, *choices)
    return torch.from_numpy(total(weight_grads)), torch.from_numpy(total(affine_grads))

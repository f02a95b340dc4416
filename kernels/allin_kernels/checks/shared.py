"""The checks of kernels that `plain` has under the same name. `run` is a backend's module."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..layout import TURNING_RIDGE, WHITENING_RIDGE, Epilogue
from .inputs import DROPOUT, Inputs, dense

Results = Iterator[Tensor]


def project(run: Any, given: Inputs) -> Results:
    x, out = given.floats(given.rows, 37) + 1, given.blank(21, torch.float32)
    yield run.project(x, given.floats(37, 21), out)
    yield out


def propagate(run: Any, given: Inputs) -> Results:
    for width in 5, 77:
        # The columns beside the output must stay as they are.
        wider, h = given.matrix(width + 3), given.sliced(width)
        run.propagate(given.csr(), h, wider[:, 2:-1])
        yield wider
    out = given.blank(29, torch.float32)
    yield run.propagate(given.csr(), given.floats(given.rows, 29), out, True)
    yield out


def gram(run: Any, given: Inputs) -> Results:
    left = given.sliced(70)
    yield run.gram(left, given.matrix(43), 3)
    yield run.gram(left, left, 1)


def expand(run: Any, given: Inputs) -> Results:
    for parts, width in (3, 43), (1, 77):
        wider, blocks = given.matrix(width + 3), given.floats(parts, -(-70 // parts), 77 // parts)
        run.expand(given.sliced(70), blocks[..., : -(-width // parts)], wider[:, 2:-1])
        yield wider


def covariance(run: Any, given: Inputs) -> Results:
    run.covariance(given.sliced(20), given.matrix(20), given.sliced(43), 3, out := given.blank(43))
    yield out


def segment_product(run: Any, given: Inputs) -> Results:
    operands, out = (given.sliced(20), given.matrix(20), given.sliced(43)), given.blank(43)
    run.segment_product(*operands, 3, given.segments(), out)
    yield from out.tensor_split(given.host_ptr[1:-1].tolist())  # each graph at its own scale


def whiten(run: Any, given: Inputs) -> Results:
    t = given.floats(given.rows, 14) + 1
    for y, ridge in (None, WHITENING_RIDGE), (t, TURNING_RIDGE):
        run.whiten(t, y, 2, given.ptr, ridge, out := given.blank(14, torch.float32))
        yield out


def drop(run: Any, given: Inputs) -> Results:
    run.drop(given.sliced(77), given.seed, DROPOUT, out := given.blank(77))
    yield out


def drop_entries(run: Any, given: Inputs) -> Results:
    for is_transposed in False, True:
        yield dense(run.drop_entries(given.csr(), given.seed, DROPOUT, is_transposed), given.rows)


def epilogue(run: Any, given: Inputs) -> Results:
    y, affine, out, y_grad = given.sliced(77), given.affine(77), given.blank(77), given.blank(77)
    run.epilogue(y, given.floats(3, 77), given.matrix(77), given.seed, DROPOUT, out)
    yield from run.epilogue_backward(given.matrix(77), y, affine, given.seed, DROPOUT, y_grad)
    yield from (out, y_grad)


def input_layer(run: Any, given: Inputs) -> Results:
    lefts, out, y_grad = [given.mostly_zero(70), given.matrix(3)], given.blank(77), given.blank(77)
    ending = Epilogue(given.matrix(77), given.affine(77), given.seed)
    run.input_layer(lefts, given.random(73, 77), True, ending, DROPOUT, out)
    yield from run.input_layer_backward(given.matrix(77), lefts, ending, DROPOUT, y_grad)
    yield from (ending.y, out, y_grad)


def cross_entropy(run: Any, given: Inputs) -> Results:
    h, weight, bias = given.matrix(77), given.floats(11, 77, scale=0.3), given.floats(11)
    targets = torch.arange(given.rows, device=given.device) % 13 - 2
    errors, h_grad = given.blank(11, torch.float32), given.blank(77)
    yield run.cross_entropy(h, weight, bias, targets, 0.25, errors)
    yield errors[targets >= 0]
    yield from run.cross_entropy_backward(given.floats() + 2, h, weight, targets, errors, h_grad)
    yield h_grad


def layer(run: Any, given: Inputs) -> Results:
    for is_batch in False, True:
        h, weight, mixing = (
            given.mostly_zero(77),
            given.random(77, 77),
            given.mixing(2, 27, 35, is_batch),
        )
        y, out, h_grad = (given.blank(77) for _ in range(3))
        rest = given.affine(77), given.seed, DROPOUT
        run.layer(h, weight, mixing, *rest, y, out)
        yield from run.layer_backward(given.matrix(77), y, h, weight, mixing, *rest, h_grad)
        yield from (y, out, h_grad)

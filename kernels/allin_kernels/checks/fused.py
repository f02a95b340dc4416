"""The checks of kernels that only some backends have. For `plain`, each spells out the twin."""

from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from .. import halves, plain, whitening
from ..layout import HALF_GAIN, TURNING_RIDGE, WHITENING_RIDGE, Epilogue, Mixing
from .inputs import DROPOUT, Inputs
from .shared import Results


def _part(run: Any, name: str) -> Any:
    return import_module(f"{run.__name__.removesuffix('.bfloat16')}.{name}")


def shared_layer(run: Any, given: Inputs) -> Results:
    for is_batch in False, True:
        h, gates, bias = given.mostly_zero(70), given.floats(4), given.floats(35)
        mixing, grad = given.mixing(2, 35, 35, is_batch), given.matrix(35)
        for weight in (None,) if given.is_for_triton else (None, given.random(70, 70)):
            if run is plain:
                yield from _shared_form(given, mixing, grad, h, weight, gates, bias)
                continue
            kernel, needs = _part(run, "shared_layer"), (True, weight is not None)
            out, *kept = kernel.forward(h, weight, gates, bias, mixing)
            backwards = mixing._replace(adjacency=given.csr(given.adjacency.T))
            grads = kernel.backward(grad, (h, weight, gates, *kept), backwards, needs)
            yield from (each for each in (out, *grads) if each is not None)


def _shared_form(given: Inputs, mixing: Mixing, grad: Tensor, *operands: Any) -> Results:
    leaves: list[Any] = [x if x is None else x.clone().requires_grad_() for x in operands]
    h, weight, gates, bias = leaves
    own, z = (h if weight is None else h @ weight).chunk(2, 1)
    out = gates[0] * own + gates[1] * given.adjacency.double() @ z + bias
    for gate, f in zip(gates[2:], mixing.factors.chunk(2, 1), strict=True):
        out = out + gate * ((f @ f.T * (given.together if mixing.segments else 1)) @ z)
    yield out.detach()
    yield from torch.autograd.grad(out, [x for x in leaves if x is not None], grad)


def first_layer(run: Any, given: Inputs) -> Results:
    lefts, widths = [given.matrix(19), given.matrix(19), given.matrix(21)], [17, 15, 45]
    blocks = [given.floats(1, 19, 17), given.floats(1, 19, 15), given.floats(3, 7, 15)]
    ending = Epilogue(given.blank(77), given.affine(77), given.seed)
    grad, out = given.matrix(77), given.blank(77)
    if run is plain:
        for left, block, target in zip(lefts, blocks, ending.y.split(widths, 1), strict=True):
            plain.expand(left, block, target)
        plain.epilogue(ending.y, ending.affine, None, given.seed, DROPOUT, out)
        y_grad, affine_grad = plain.epilogue_gradients(grad, *ending, DROPOUT)
        yield affine_grad
        yield from map(plain.gram, lefts, y_grad.split(widths, 1), map(len, blocks))
    else:
        run.first_layer(lefts, blocks, widths, ending, DROPOUT, out)
        shapes = [each.shape for each in blocks]
        yield from run.first_layer_backward(grad, lefts, shapes, widths, ending, DROPOUT)
    yield from (ending.y, out)


def lean_layer(run: Any, given: Inputs) -> Results:
    """The CPU's layer with a narrow y, and with its input replayed from an epilogue."""
    first = Epilogue(given.matrix(77), given.affine(77), given.seed + 1)
    h, weight = plain.finished(*first[:2], None, first.seed, DROPOUT), given.random(77, 77)
    mixing, rest = given.mixing(2, 27, 35, False), (given.affine(77), given.seed, DROPOUT)
    y, out, h_grad = given.blank(77 if run is plain else 62), given.blank(77), given.blank(77)
    blocks = run.layer(h, weight, mixing, *rest, y, out)
    source, more = (h, []) if run is plain else ([first], [blocks])
    yield from run.layer_backward(given.matrix(77), y, source, weight, mixing, *rest, h_grad, *more)
    yield from (out, h_grad.where(h != 0, 0))


def finish(run: Any, given: Inputs) -> Results:
    """All that the GPU does with F and y in float16."""
    products, run = run, halves if run is plain else run
    factors = given.random(given.rows, 32, dtype=torch.float16, scale=HALF_GAIN / 8)
    rest, grad = (given.affine(64), given.seed, DROPOUT), given.matrix(64)
    unit, out, y_grad = given.blank(64, torch.float16), given.blank(64), given.blank(64)
    near, weights = given.matrix(32).chunk(2, 1), given.floats(2, 16, 16)
    blocks = given.floats(2, 16, 16, scale=8 / HALF_GAIN)
    deviations = run.finish(near, weights, factors, blocks, rest[0], None, *rest[1:], unit, out)
    yield from run.epilogue_backward(grad, unit, *rest, y_grad, None, 0, deviations)
    yield from (unit, out, y_grad, products.gram(factors, y_grad[:, 32:], 2))

    layer = given.matrix(64), given.random(64, 64), Mixing(given.csr(), factors, 2, 16, 16)
    unit, out, h_grad = given.blank(64, torch.float16), given.blank(64), given.blank(64)
    deviations = run.layer(*layer, *rest, unit, out)
    yield from run.layer_backward(grad, unit, *layer, *rest, h_grad, deviations)
    yield from (unit, out, h_grad)


def whitened_factors(run: Any, given: Inputs) -> Results:
    x, c = given.matrix(19), given.random(19, 7)
    if run is not plain:
        operators = given.csr(), given.csr(given.adjacency.T), given.ptr, 1
        yield _part(run, "whiten").whitened_factors(x, c, *operators)
        return
    a, turned = given.adjacency.double(), []
    y = a.T @ _centred(given, a @ x @ c)
    for rows, pulled in zip(*(m.tensor_split(given.ptr[1:-1]) for m in (x, y)), strict=True):
        m = rows.T @ pulled
        turned.append(rows @ m @ whitening.inverse_root(m.T @ m, TURNING_RIDGE))
    r = torch.cat(turned)
    yield whitening.whiten(torch.cat([r, a @ r], 1), None, 2, given.ptr, WHITENING_RIDGE)


def centred_hops(run: Any, given: Inputs) -> Results:
    r, grad, means_grad = given.matrix(19), given.matrix(38), given.random(3, 38)
    if run is not plain:
        yield from _part(run, "hops").centred_hops(r, given.csr(), given.ptr, 1)
        backwards = given.csr(given.adjacency.T)
        yield _part(run, "hops").adjoint(grad, means_grad, backwards, given.ptr, 1)
        return
    hops = torch.cat([r.requires_grad_(), given.adjacency.double() @ r], 1)
    means = torch.stack([each.mean(0) for each in hops.tensor_split(given.ptr[1:-1])])
    found = _centred(given, hops), means
    yield from (each.detach() for each in found)
    yield from torch.autograd.grad(found, r, (grad, means_grad))


def _centred(given: Inputs, matrix: Tensor) -> Tensor:
    return torch.cat([each - each.mean(0) for each in matrix.tensor_split(given.ptr[1:-1])])


def row_products(run: Any, given: Inputs) -> Results:
    left, right = given.sliced(57), given.matrix(57)
    if run is plain:
        yield (left * right).unflatten(1, (3, -1)).sum(2)
    else:
        yield _part(run, "row_products").row_products(left, right, 3)

"""A residual layer with no copies: each operator works in place, and the residual rides a product.

A cannot work in place, so its columns pass through a narrow matrix beside the epilogue.
"""

import torch
from torch import Tensor

from ..layout import Mixing
from .common import beats_cublas
from .covariance import covariance
from .epilogue import epilogue, epilogue_backward
from .expand import add_product, expand
from .gram import gram
from .propagate import propagate


def layer(
    h: Tensor,
    weight: Tensor,
    mixing: Mixing,
    affine: Tensor,
    seed: Tensor,
    probability: float,
    y: Tensor,
    out: Tensor,
) -> None:
    adjacency, factors, parts, own, local = mixing
    if beats_cublas(h.device, h.dtype):
        expand(h, weight[None], y)
    else:
        torch.mm(h, weight, out=y)
    near, rest = h.new_empty(len(h), local), y[:, own + local :]
    propagate(adjacency, y[:, own : own + local], near)
    covariance(factors, factors, rest, parts, rest)
    epilogue(y, affine, h, seed, probability, out, near, own)


def layer_backward(
    grad: Tensor,
    y: Tensor,
    h: Tensor,
    weight: Tensor,
    mixing: Mixing,
    affine: Tensor,
    seed: Tensor,
    probability: float,
    out: Tensor,
) -> tuple[Tensor, Tensor]:
    adjacency, factors, parts, own, local = mixing
    z_grad, near, grad = torch.empty_like(y), y.new_empty(len(y), local), grad.contiguous()
    affine_grad = epilogue_backward(grad, y, affine, seed, probability, z_grad, near, own)
    rest = z_grad[:, own + local :]
    propagate(adjacency, near, z_grad[:, own : own + local])
    covariance(factors, factors, rest, parts, rest)
    if beats_cublas(h.device, h.dtype):
        weight_grad = gram(h, z_grad, 1)[0]
        add_product(grad, z_grad, weight.T, out)
    else:
        weight_grad = torch.mm(h.T, z_grad, out=weight.new_empty(weight.shape))  # never autocast
        torch.addmm(grad, z_grad, weight.T, out=out)
    return weight_grad, affine_grad

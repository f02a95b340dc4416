"""A residual layer with no copies: each operator works in place, and the residual rides a product.

A cannot work in place, so its columns pass through a narrow matrix beside the epilogue.
With factors in float16, y is float16 too, and is as `finish` leaves it.
"""

import torch
from torch import Tensor

from ..layout import HALF_GAIN, Mixing
from .common import beats_cublas
from .epilogue import epilogue, epilogue_backward
from .expand import add_product, expand
from .finish import finish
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
) -> Tensor | None:
    """Returns what the backward pass needs beside a y in float16."""
    adjacency, factors, parts, own, local = mixing
    z = y if y.dtype == h.dtype else h.new_empty(h.shape)
    if beats_cublas(h.device, h.dtype):
        expand(h, weight[None], z)
    else:
        torch.mm(h, weight, out=z)
    near, rest = h.new_empty(len(h), local), z[:, own + local :]
    propagate(adjacency, z[:, own : own + local], near)
    blocks = _reduced(factors, rest, parts)
    if z is not y:
        products = (z[:, :own], near), None, factors, blocks
        return finish(*products, affine, h.contiguous(), seed, probability, y, out)
    expand(factors, blocks, rest)
    epilogue(y, affine, h, seed, probability, out, near, own)
    return None


def _reduced(factors: Tensor, z: Tensor, parts: int) -> Tensor:
    gain = HALF_GAIN**-2 if factors.dtype == torch.float16 else 1.0
    return gram(factors, z, parts, True, gain)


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
    inverse_deviations: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    adjacency, factors, parts, own, local = mixing
    z_grad, near, grad = h.new_empty(h.shape), h.new_empty(len(h), local), grad.contiguous()
    outputs = z_grad, near, own
    affine_grad = epilogue_backward(
        grad, y, affine, seed, probability, *outputs, inverse_deviations
    )
    rest = z_grad[:, own + local :]
    propagate(adjacency, near, z_grad[:, own : own + local])
    expand(factors, _reduced(factors, rest, parts), rest)
    if beats_cublas(h.device, h.dtype):
        weight_grad = gram(h, z_grad, 1)[0]
        add_product(grad, z_grad, weight.T, out)
    else:
        weight_grad = torch.mm(h.T, z_grad, out=weight.new_empty(weight.shape))  # never autocast
        torch.addmm(grad, z_grad, weight.T, out=out)
    return weight_grad, affine_grad

"""A residual layer without copies: the operators work in place on their columns of H W.

A cannot work in place, and nor can K in a batch, because programs read each other's rows. Those
columns pass through the narrow matrix `near`, which the epilogue reads or writes. If the factors
are in float16, y is too, and holds the normalised values that `finish` stores.
"""

import torch
from torch import Tensor

from ..layout import HALF_GAIN, Mixing
from .epilogue import epilogue, epilogue_backward
from .expand import add_product, expand
from .finish import finish
from .gram import gram
from .propagate import propagate
from .segment import segment_product
from .tuning import takes_products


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
    """If y is in float16, returns each row's inverse deviation, for the backward pass."""
    adjacency, factors, parts, identity, adjacent, segments = mixing
    z = y if y.dtype == h.dtype else h.new_empty(h.shape)
    if takes_products(h):
        expand(h, weight[None], z)
    else:
        torch.mm(h, weight, out=z)
    near, rest = _narrow(h, mixing), z[:, identity + adjacent :]
    propagate(adjacency, z[:, identity : identity + adjacent], near[:, :adjacent])
    if z is not y:
        products = (z[:, :identity], near), None, factors, _reduced(factors, rest, parts)
        return finish(*products, affine, h.contiguous(), seed, probability, y, out)
    _covariances(mixing, rest, near[:, adjacent:] if segments else rest)
    epilogue(y, affine, h, seed, probability, out, near if near.shape[1] else None, identity)
    return None


def _narrow(h: Tensor, mixing: Mixing) -> Tensor:
    return h.new_empty(len(h), h.shape[1] - mixing.identity if mixing.segments else mixing.adjacent)


def _covariances(mixing: Mixing, z: Tensor, out: Tensor) -> None:
    _, factors, parts, _, _, segments = mixing
    if z.shape[1] and segments:
        segment_product(factors, factors, z, parts, segments, out)
    elif z.shape[1]:
        expand(factors, _reduced(factors, z, parts), out)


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
    adjacency, _, _, identity, adjacent, segments = mixing
    z_grad, near, grad = h.new_empty(h.shape), _narrow(h, mixing), grad.contiguous()
    outputs = z_grad, near if near.shape[1] else None, identity
    affine_grad = epilogue_backward(
        grad, y, affine, seed, probability, *outputs, inverse_deviations
    )
    rest = z_grad[:, identity + adjacent :]
    propagate(adjacency, near[:, :adjacent], z_grad[:, identity : identity + adjacent])
    _covariances(mixing, near[:, adjacent:] if segments else rest, rest)
    if takes_products(h):
        weight_grad = gram(h, z_grad, 1)[0]
        add_product(grad, z_grad, weight.T, out)
    else:
        weight_grad = torch.mm(h.T, z_grad, out=weight.new_empty(weight.shape))  # never autocast
        torch.addmm(grad, z_grad, weight.T, out=out)
    return weight_grad, affine_grad

"""Plain twins of the Triton kernels that store F and y in float16. They take those widened.

F is multiplied by HALF_GAIN. In place of y there is `unit`, the normalised y + bias, and each
row's inverse deviation.
"""

import torch
from torch import Tensor

from . import plain
from .dropout import NORM_EPSILON
from .layout import HALF_GAIN, Mixing


def _normalise(y: Tensor, affine: Tensor, unit: Tensor) -> Tensor:
    centred = (y := y + affine[0]) - y.mean(1, keepdim=True)
    inverse_deviations = (centred.square().mean(1) + NORM_EPSILON).rsqrt()
    unit.copy_(centred * inverse_deviations[:, None])
    return inverse_deviations


def _restored(unit: Tensor, affine: Tensor, inverse_deviations: Tensor) -> Tensor:
    return unit / inverse_deviations[:, None] - affine[0]


def finish(
    near: tuple[Tensor, Tensor],
    weights: Tensor | None,
    factors: Tensor,
    blocks: Tensor,
    affine: Tensor,
    residual: Tensor | None,
    seed: Tensor,
    probability: float,
    unit: Tensor,
    out: Tensor,
) -> Tensor:
    y, start = torch.empty_like(out), 2 * blocks.shape[2]
    if weights is None:
        y[:, :start] = torch.cat(near, 1)
    else:
        plain.expand(torch.cat(near, 1), weights, y[:, :start])
    plain.expand(factors, blocks, y[:, start:])
    plain.epilogue(y, affine, residual, seed, probability, out)
    return _normalise(y, affine, unit)


def epilogue_backward(
    grad: Tensor,
    unit: Tensor,
    affine: Tensor,
    seed: Tensor,
    probability: float,
    out: Tensor,
    aside: None,
    start: int,
    inverse_deviations: Tensor,
) -> Tensor:
    y = _restored(unit, affine, inverse_deviations)
    return plain.epilogue_backward(grad, y, affine, seed, probability, out)


def layer(
    h: Tensor,
    weight: Tensor,
    mixing: Mixing,
    affine: Tensor,
    seed: Tensor,
    probability: float,
    y: Tensor,
    out: Tensor,
) -> Tensor:
    mixing = mixing._replace(factors=mixing.factors / HALF_GAIN)
    plain.layer(h, weight, mixing, affine, seed, probability, y, out)
    return _normalise(y, affine, y)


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
    inverse_deviations: Tensor,
) -> tuple[Tensor, Tensor]:
    y, f = _restored(y, affine, inverse_deviations), mixing.factors / HALF_GAIN
    given = h, weight, mixing._replace(factors=f), affine, seed, probability, out
    return plain.layer_backward(grad, y, *given)

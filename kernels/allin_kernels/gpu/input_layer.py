"""A sum of products with constant inputs, each added in place, and its epilogue."""

import torch
from torch import Tensor

from ..layout import Epilogue
from .epilogue import epilogue as apply_epilogue
from .epilogue import epilogue_backward
from .expand import add_product, expand
from .gram import gram


def input_layer(
    lefts: list[Tensor],
    weight: Tensor,
    is_begun: bool,
    epilogue: Epilogue,
    probability: float,
    out: Tensor,
) -> None:
    (y, affine, seed), weights = epilogue, weight.split([left.shape[1] for left in lefts])
    for number, (left, right) in enumerate(zip(lefts, weights, strict=True)):
        if is_begun or number:
            add_product(y, left, right, y)
        else:
            expand(left, right[None], y)
    apply_epilogue(y, affine, None, seed, probability, out)


def input_layer_backward(
    grad: Tensor, lefts: list[Tensor], epilogue: Epilogue, probability: float, y_grad: Tensor | None
) -> tuple[Tensor, Tensor]:
    y_grad = torch.empty_like(epilogue.y) if y_grad is None else y_grad
    affine_grad = epilogue_backward(grad, *epilogue, probability, y_grad)
    grads = [gram(left, y_grad, 1)[0] for left in lefts]
    return torch.cat([affine_grad[:0], *grads]), affine_grad

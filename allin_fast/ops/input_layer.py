"""A product with constant inputs and its epilogue, as one step of autograd."""

from typing import Any

import torch
from torch import Tensor

from allin_kernels.layout import Epilogue

from .backends import kernels
from .sparse import SparseMatrix


class InputLayer(torch.autograd.Function):
    """epilogue(cat(lefts, 1) W), without forming the concatenation. Only lefts[0] may be sparse."""

    @staticmethod
    def forward(
        ctx: Any,
        lefts: list[Any],
        epilogue: Epilogue,
        dropout: float,
        backend: str,
        affine: Tensor,
        weight: Tensor,
    ) -> Tensor:
        run, (y, _, seed) = kernels(backend), epilogue
        ctx.sparse = lefts[0] if isinstance(lefts[0], SparseMatrix) else None
        if is_begun := ctx.sparse is not None:
            for_sparse, weight = weight.tensor_split([ctx.sparse.shape[1]])
            run.propagate(ctx.sparse.rows, for_sparse, y)
        out = run.empty(*y.shape, y)
        run.input_layer(lefts[is_begun:], weight, is_begun, epilogue, dropout, out)
        ctx.save_for_backward(y, affine, seed, *lefts[is_begun:])
        ctx.settings = dropout, backend
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (y, affine, seed, *lefts), (dropout, backend) = ctx.saved_tensors, ctx.settings
        run, sparse = kernels(backend), ctx.sparse
        y_grad = None if sparse is None else run.empty(*y.shape, y)
        given = grad, lefts, Epilogue(y, affine, seed), dropout, y_grad
        weight_grad, affine_grad = run.input_layer_backward(*given)
        if sparse is not None:
            for_sparse = weight_grad.new_empty(sparse.shape[1], y.shape[1])
            run.propagate(sparse.columns, y_grad, for_sparse)
            weight_grad = torch.cat([for_sparse, weight_grad])
        return None, None, None, None, affine_grad, weight_grad

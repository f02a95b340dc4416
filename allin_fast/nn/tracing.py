"""A layer's whole call as one op, for torch.export and torch.jit.trace.

Sorting edges and splitting a batch depend on values, which a trace would fix at the example's.
"""

from ast import literal_eval
from collections.abc import Callable
from copy import deepcopy
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn


def is_recorded() -> bool:
    return torch.compiler.is_exporting() or torch.jit.is_tracing()


def refuse_onnx() -> None:
    if is_recorded() and torch.onnx.is_in_onnx_export():
        raise NotImplementedError(
            "allin_fast has no ONNX form, since ONNX has no op for a Cholesky factor or a sparse "
            "product: use torch.export.export or torch.jit.trace, and import allin_fast to run it"
        )


def as_one_op(name: str, build: Callable[..., nn.Module]) -> Callable[..., Tensor]:
    """Registers the op, and returns call(module, settings, inputs). The op rebuilds the module as
    build(**settings), since it can take only tensors and scalars."""

    @lru_cache(maxsize=64)
    def blank(settings: str) -> nn.Module:
        with torch.device("meta"):
            return build(**literal_eval(settings)).eval()

    def run(tensors: list[Tensor], names: str, settings: str, width: int) -> Tensor:
        module = deepcopy(blank(settings))  # another thread may be in the same op
        inputs: dict[str, Any] = dict(zip(names.split(), tensors, strict=True))
        if "source" in inputs:  # of a pair, whose targets come first and give the output's rows
            inputs["x"] = inputs.pop("source"), inputs["x"]
        state = {key: inputs.pop(key) for key in module.state_dict()}
        return torch.func.functional_call(module, state, (), inputs)

    op = torch.library.custom_op(f"allin_fast::{name}", run, mutates_args=())
    op.register_fake(lambda t, _, __, width: t[0].new_empty(*t[0].shape[:-1], width))

    def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        tensors, *ctx.rest = inputs
        ctx.save_for_backward(*tensors)

    @torch.autograd.function.once_differentiable
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        tensors = [t.detach().requires_grad_(t.requires_grad) for t in ctx.saved_tensors]
        with torch.enable_grad():
            wanted, out = [t for t in tensors if t.requires_grad], run(tensors, *ctx.rest)
            found = iter(torch.autograd.grad(out, wanted, grad, allow_unused=True))
        return tuple(next(found) if t.requires_grad else None for t in tensors)

    op.register_autograd(
        lambda ctx, grad: (list(gradients(ctx, grad)), None, None, None), setup_context=save
    )

    def call(module: Any, settings: dict[str, Any], inputs: dict[str, Tensor | None]) -> Tensor:
        given = {key: value for key, value in inputs.items() if value is not None}
        given |= dict(module.named_parameters()) | dict(module.named_buffers())
        return op(list(given.values()), " ".join(given), repr(settings), module.out_channels)

    return call

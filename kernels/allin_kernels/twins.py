"""Calling a plain kernel with all that its Triton twin takes: bfloat16, and float16 storage."""

import inspect
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from . import halves, plain

_ALSO_WRITTEN = {"layer": "y", "input_layer": "epilogue", "finish": "unit"}


def twin_of(name: str, *arguments: Any) -> Any:
    """Computes in float32, and rounds what it writes."""
    dtypes = {each.dtype for each in tree_leaves(arguments) if isinstance(each, Tensor)}
    twin = getattr(halves if torch.float16 in dtypes and hasattr(halves, name) else plain, name)
    result = twin(*(wide := tree_map_only(Tensor, _widened, arguments)))
    for target, values in zip(written_by(name, arguments), written_by(name, wide), strict=True):
        target.copy_(values)
    return result


def written_by(name: str, arguments: tuple[Any, ...]) -> list[Tensor]:
    """The matrices among its arguments that the kernel fills."""
    parameters = inspect.signature(getattr(plain, name, None) or getattr(halves, name)).parameters
    return [
        tree_leaves(given)[0]
        for parameter, given in zip(parameters, arguments, strict=False)
        if parameter in ("out", "y_grad", _ALSO_WRITTEN.get(name)) and given is not None
    ]


def _widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in (torch.bfloat16, torch.float16) else tensor

"""Checks of arguments that several public classes share."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from .memmap import blocks
from .tensors import is_transformed


def whole_number(name: str, value: Any, least: int, below: float = float("inf")) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) < below
    ):
        upper = "" if below == float("inf") else f" and below {below}"
        raise ValueError(f"{name} must be an integer of at least {least}{upper}, not {value!r}")
    return int(value)


def probability(name: str, value: float) -> float:
    if not 0 <= value < 1:
        raise ValueError(f"{name} must be at least 0 and below 1, not {value!r}")
    return float(value)


def one_of(name: str, value: str, choices: Collection[str]) -> str:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def is_integer(tensor: Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool)


def float_matrix(name: str, matrix: Any, rows: int | None, device: torch.device | None) -> None:
    if not isinstance(matrix, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(matrix).__name__}")
    if not matrix.is_floating_point():
        raise TypeError(
            f"{name} must be floating point, not {matrix.dtype}. "
            "Call .float() on numbers, and one-hot encode or embed category codes."
        )
    if matrix.dim() != 2 or (rows is not None and matrix.shape[0] != rows):
        wanted = "rows" if rows is None else rows
        raise ValueError(f"{name} must have shape [{wanted}, columns], not {list(matrix.shape)}")
    if device is not None and matrix.device != device:
        raise ValueError(f"{name} is on {matrix.device}, but the graph is on {device}")


def fits_weights(x: Tensor, weight: Tensor) -> None:
    if x.device != weight.device:
        raise ValueError(f"x is on {x.device}, but the module's weights are on {weight.device}")


def finite(name: str, tensor: Tensor, may_have_gaps: bool = False) -> None:
    if is_transformed():
        return
    values = (
        tensor if tensor.layout == torch.strided else tensor.to_sparse_coo().coalesce().values()
    )
    if math.isfinite(values.detach().sum()):  # one pass settles nearly every case
        return
    if may_have_gaps:
        if count := sum(int(part.isinf().sum()) for part in blocks(values)):
            raise ValueError(f"{name} has infinite values ({count} of them); NaN means missing")
        return
    parts = blocks(values.detach()) if values.is_cpu else [values.detach()]
    if values.numel() and not all(torch.stack(part.aminmax()).isfinite().all() for part in parts):
        count = sum(int((~part.isfinite()).sum()) for part in blocks(values))
        raise ValueError(f"{name} has NaN or infinite values ({count} of them)")


def same_setting(name: str, given: Any, prepared: Any, holder: str) -> None:
    if given != prepared:
        raise ValueError(f"{name}={given!r} conflicts with the {holder}, built with {prepared!r}")


def not_given(holder: str, **arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise ValueError(f"{name} conflicts with the {holder}: pass it when building that")


@contextmanager
def reusable() -> Iterator[None]:
    """Tensors made here can be trained on later, even if this runs in inference mode."""
    if torch.compiler.is_compiling() or not torch.is_inference_mode_enabled():
        yield
    else:
        with torch.inference_mode(False), torch.no_grad():
            yield

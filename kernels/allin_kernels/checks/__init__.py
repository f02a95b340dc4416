"""Comparing each kernel, forward and backward, with its plain twin in float64."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from .. import plain
from . import fused, shared, sorting
from .inputs import ROWS, Inputs

Check = Callable[[Any, Inputs], shared.Results]

_PRODUCTS: list[Check] = [
    shared.gram,
    shared.expand,
    shared.covariance,
    shared.input_layer,
    shared.cross_entropy,
    shared.layer,
]
_OF_BOTH: list[Check] = [
    *_PRODUCTS,
    shared.project,
    shared.propagate,
    shared.segment_product,
    shared.drop,
    shared.drop_entries,
    shared.epilogue,
    fused.shared_layer,
]
_CPU_PRODUCTS: list[Check] = [fused.first_layer, fused.lean_layer]
_OF_CPU: list[Check] = [
    fused.whitened_factors,
    fused.centred_hops,
    fused.row_products,
    sorting.adjacency,
    sorting.transposed,
    sorting.if_sparse,
    sorting.if_regular,
]
# Of a result's largest value. Right kernels stay below a fifth of these.
_TOLERANCES = {"fp32": 1e-4, "tf32": 2e-2, "bf16": 8e-2}


def checks_for(backend: str, precision: str) -> dict[str, Check]:
    """By the kernel's name. A check covers its kernel's `_backward` too."""
    if backend == "triton":
        found = [*_OF_BOTH, shared.whiten, *[fused.finish] * (precision == "tf32")]
    else:
        found = _CPU_PRODUCTS + (_PRODUCTS if precision == "bf16" else _OF_BOTH + _OF_CPU)
    return {each.__name__: each for each in found}


def difference(
    check: Check, run: ModuleType, device: torch.device, precision: str, rows: int = ROWS
) -> str:
    """How the kernel in `run` differs from its twin; empty if they agree. Its errors pass through.

    For "tf32", torch's matmul precision must allow that already.
    """
    is_triton = run.__name__.endswith(".gpu")
    dtype = torch.bfloat16 if is_triton and precision == "bf16" else torch.float32
    found, expected = (
        list(check(module, Inputs(device, dtype, module is plain, is_triton, rows)))
        for module in (run, plain)
    )
    if [each.shape for each in found] != [each.shape for each in expected]:
        return "its results have the wrong shapes"
    for ours, exact in zip(found, expected, strict=True):
        error = float((ours.cpu().double() - exact).abs().max() / exact.abs().max())
        if not error <= _TOLERANCES[precision]:
            return f"its result is off by {error:.2g} of the largest value"
    return ""

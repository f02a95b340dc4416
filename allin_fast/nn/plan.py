"""The one place that chooses how a layer is computed. Every path gives the same result."""

from enum import Enum
from typing import NamedTuple

import torch
from torch import Tensor

from ..operators.operators import Operators
from ..ops.backends import for_products, is_bfloat16, is_sound, kernels
from ..ops.dispatch import is_plain_eager
from ..ops.sparse import SparseMatrix
from ..ops.whiten import cached_graphs
from .forms import Concatenated, Form, Shared, Summed

_PRECOMPUTED_WIDTH = 4  # in chunks, A H is kept only if H is at most so many times as wide as H W_A


class Path(Enum):
    # The whole layer is one op. For the concatenated form that includes the epilogue.
    FUSED = "fused"
    # A H and Fᵀ H are kept from step to step, and are only multiplied by the weights.
    PRECOMPUTED = "precomputed"
    # F (Fᵀ (H W)), from the general ops: one wide product, and then each operator on its slice.
    WEIGHTS_FIRST = "weights first"
    # F ((Fᵀ H) W), for the wide slices of a run in chunks, and for sampled batches.
    SUMS_FIRST = "sums first"


class Plan(NamedTuple):
    form: str
    path: Path
    backend: str
    obstacle: str = ""  # what keeps it from the fused path
    stores_halves: bool = False  # F and y are kept in float16

    def __str__(self) -> str:
        why = f" ({self.obstacle})" * bool(self.obstacle)
        return f"{self.form}, {self.path.value}{why}, {self.backend}"


def plan_layer(
    form: Form,
    operators: Operators,
    h: Tensor | SparseMatrix | None = None,
    *,
    is_repeated: bool = False,
    chunks_on: str | None = None,
) -> Plan:
    """Plans a layer whose input is `h`, or without `h`, a residual layer that follows another.

    Only h's type, its width and whether it needs a gradient matter. `is_repeated` says that later
    steps will bring this h and these operators again. `chunks_on` names the backend of a run that
    takes a chunk of rows at a time.
    """
    name = "linear" if form.is_linear else form.name
    if chunks_on is not None:
        width = h.shape[1] if isinstance(h, Tensor) else form.out_channels
        path = _in_chunks(form, operators, width, is_repeated and not form.is_linear)
        return Plan(name, path, chunks_on, "it runs in chunks of rows")
    path, obstacle = Path.WEIGHTS_FIRST, _obstacle(form, operators, h)
    if not obstacle:
        path = Path.FUSED
    elif isinstance(form, Concatenated) and isinstance(h, Tensor) and not operators.segments:
        is_fixed = is_repeated and not h.requires_grad and _is_constant(operators)
        if is_fixed and not form.is_linear and not torch.compiler.is_compiling():
            path, obstacle = Path.PRECOMPUTED, ""
    stores_halves = not obstacle and _stores_halves(form, operators)
    return Plan(name, path, operators.backend, obstacle, stores_halves)


def _obstacle(form: Form, operators: Operators, h: Tensor | SparseMatrix | None) -> str:
    """Why no one op computes this layer; empty if one does."""
    if isinstance(form, Summed):
        return "this form has no kernel"
    if isinstance(form, Concatenated) and h is not None:
        values = h if isinstance(h, Tensor) else h.rows.values
        if not form.is_linear:
            return "it is not residual"
        if values.requires_grad:
            return "its input needs a gradient"
    if form.widths[3]:
        return "it has operators of the edges"
    if not _is_constant(operators):
        return "its operators need gradients"
    seen = form.weight, h if isinstance(h, Tensor) else operators.factors[0]
    if not all(is_plain_eager(each) for each in seen):
        return "a compiler or a transform must see its ops"
    if isinstance(form, Shared):
        if (backend := for_products(operators.backend)) not in ("cpu", "triton"):
            return f"this form has no kernel for the backend {backend}"
        if not all(form.widths[:3]):
            return "it lacks one of I, A and K"
        is_in_cache = backend == "cpu" and operators.segments
        if is_in_cache and cached_graphs(operators.segments, form.columns) is None:
            return "a graph of the batch exceeds the cache"
    kernel = "shared_layer" if isinstance(form, Shared) else "layer" if h is None else "input_layer"
    where = (x := operators.x).device, is_bfloat16(x.device, x.dtype)
    is_right = is_sound(for_products(operators.backend), kernel, *where)
    return "" if is_right else f"the kernel {kernel} failed its check"


def _is_constant(operators: Operators) -> bool:
    sources = operators.adjacency_matrix.rows.values, *operators.factors
    return not any(source.requires_grad for source in sources)


def _in_chunks(form: Form, operators: Operators, width: int, is_repeated: bool) -> Path:
    (_, adjacent, *covariances), parts = form.widths, operators.parts
    if is_repeated and width <= _PRECOMPUTED_WIDTH * adjacent:
        return Path.PRECOMPUTED
    ranks = sum(f.shape[1] for f in form.used_factors(operators.factors, parts))
    # Compare the multiplications for a row, forward and backward, by way of Hᵀ F and of H W.
    sums_win = 2 * ranks * width < sum(covariances) * (3 * width + 2 * ranks // parts)
    return Path.SUMS_FIRST if sums_win else Path.WEIGHTS_FIRST


def _stores_halves(form: Form, operators: Operators) -> bool:
    """Whether to keep F and y in float16, which has all the bits that a TF32 product uses."""
    if operators.backend != "triton" or torch.backends.cuda.matmul.fp32_precision != "tf32":
        return False
    slices, factors = operators.parts + 2, operators.factors[0]
    each = form.out_channels // slices
    is_even = isinstance(form, Concatenated) and form.widths == [each, each, (slices - 2) * each, 0]
    is_bounded = operators.scale != "none" and operators.dtypes(operators.x)[0] == torch.float32
    is_usual = is_even and is_bounded and not operators.segments and is_plain_eager(factors)
    if not is_usual or not kernels("triton").fits_registers(form.out_channels, slices):
        return False
    return all(is_sound("triton", each, factors.device) for each in ("finish", "epilogue", "gram"))

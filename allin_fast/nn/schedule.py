"""The one place that chooses the order of a layer's products. Every order gives the same result."""

from enum import Enum, auto
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..operators.operators import Operators
from ..ops.backends import kernels
from ..ops.dispatch import is_plain_eager
from ..ops.sparse import SparseMatrix

if TYPE_CHECKING:
    from .mixer import Mixer

_PRECOMPUTED_WIDTH = 4  # in chunks, A H is kept if H is at most so many times as wide as H W_A


class Schedule(Enum):
    WEIGHTS_FIRST = auto()  # F (Fᵀ (H W)): one wide product, then each operator on its slice
    SUMS_FIRST = auto()  # F ((Fᵀ H) W), for slices that are wide
    PRECOMPUTED = auto()  # the same, where A H and Fᵀ H are kept from step to step
    FUSED = auto()  # weights first, in one op with the epilogue and the residual


def choose_schedule(
    mixer: "Mixer",
    operators: Operators,
    h: Tensor | SparseMatrix,
    *,
    is_repeated: bool = False,
    is_residual: bool = False,
    is_chunked: bool = False,
) -> Schedule:
    """`is_repeated` says that later steps will bring this h and these operators again.

    Of h, only the kind and the width matter, and whether it needs a gradient.
    """
    if not isinstance(h, Tensor) or operators.segments or (mixer.is_shared and not is_chunked):
        return Schedule.WEIGHTS_FIRST
    _, local, *covariances = mixer.widths
    width, hops = h.shape[1], operators.hops + 1
    if is_chunked:
        if is_repeated and width <= _PRECOMPUTED_WIDTH * local:
            return Schedule.PRECOMPUTED
        ranks = sum(f.shape[1] for f in mixer.used_factors(operators.factors, hops))
        # Products for each row, there and back: through Hᵀ F, or through H W.
        sums_win = 2 * ranks * width < sum(covariances) * (3 * width + 2 * ranks // hops)
        return Schedule.SUMS_FIRST if sums_win else Schedule.WEIGHTS_FIRST

    sources = operators.adjacency_matrix.rows.values, *operators.factors
    is_constant = not any(source.requires_grad for source in sources)
    if is_repeated and is_constant and not h.requires_grad and not torch.compiler.is_compiling():
        return Schedule.PRECOMPUTED
    if mixer.gates is not None:
        rank = operators.factors[0].shape[1] // hops
        sums_win = rank * width < mixer.out_channels * (width + rank)
        return Schedule.SUMS_FIRST if sums_win else Schedule.WEIGHTS_FIRST
    is_fusable = is_residual and is_constant and _has_usual_slices(mixer) and is_plain_eager(h)
    return Schedule.FUSED if is_fusable else Schedule.WEIGHTS_FIRST


def stores_halves(mixer: "Mixer", operators: Operators, working: torch.dtype) -> bool:
    """Whether a precomputed or fused layer should keep F and y in float16. That halves their bytes,
    and under TF32 it loses no bit that a product would use."""
    if operators.backend != "triton" or torch.backends.cuda.matmul.fp32_precision != "tf32":
        return False
    is_usual = mixer.gates is None and _has_usual_slices(mixer) and working == torch.float32
    is_usual = is_usual and operators.scale != "none" and is_plain_eager(operators.factors[0])
    return is_usual and kernels("triton").fits_registers(mixer.out_channels, operators.hops + 3)


def _has_usual_slices(mixer: "Mixer") -> bool:
    return all(mixer.widths[:3]) and not mixer.widths[3]

"""Smoothing a model's outputs over the graph."""

from torch import Tensor

from ..operators.operators import Operators
from ..ops.backends import choose

STEPS = 10


def smoothed(outputs: Tensor, strengths: tuple[float, ...], operators: Operators) -> list[Tensor]:
    """Personalised PageRank for each strength s: z ← s A z + (1 − s) outputs.

    Unrolled, each is a weighted sum of the same powers of A, which are taken once.
    """
    results, power = [outputs * (1 - s) if s else outputs for s in strengths], outputs
    backend = choose(operators.backend, outputs.device, outputs.dtype)[0]
    for step in range(1, STEPS * any(strengths) + 1):
        power = operators.graph.adjacency().times(power, backend)
        for s, result in zip(strengths, results, strict=True):
            if s:
                result.add_(power, alpha=s**step * (1 - s if step < STEPS else 1))
    return results

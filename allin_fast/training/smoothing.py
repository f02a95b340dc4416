"""Smoothing a model's outputs over the graph."""

from torch import Tensor

from ..graph.base import GraphLike
from ..operators.operators import Operators
from ..ops.backends import choose

STEPS = 10


def propagated(h: Tensor, graph: GraphLike, backend: str) -> Tensor:
    return graph.adjacency().times(h, choose(backend, h.device, h.dtype)[0])


def smoothed(outputs: Tensor, strengths: tuple[float, ...], operators: Operators) -> list[Tensor]:
    """Personalised PageRank for each strength s: z ← s A z + (1 − s) outputs.

    Unrolled, each is a weighted sum of the same powers of A, which are taken once.
    """
    results, power = [outputs * (1 - s) if s else outputs for s in strengths], outputs
    for step in range(1, STEPS * any(strengths) + 1):
        power = propagated(power, operators.graph, operators.backend)
        for s, result in zip(strengths, results, strict=True):
            if s:
                result.add_(power, alpha=s**step * (1 - s if step < STEPS else 1))
    return results

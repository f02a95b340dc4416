"""Smoothing a model's outputs over the graph."""

from collections.abc import Callable

from torch import Tensor

from ..operators.operators import Operators

STEPS = 10
Pick = Callable[[Tensor], Tensor]  # takes some rows of a matrix


def smoothed(
    outputs: Tensor,
    strengths: tuple[float, ...],
    adjacent: Callable[[Tensor], Tensor],
    pick: Pick = lambda m: m,
) -> list[Tensor]:
    """Personalised PageRank for each strength s: z ← s A z + (1 − s) outputs, at the picked rows.

    Unrolled, each is a weighted sum of the same powers of A, which are taken once.
    """
    first, power = pick(outputs), outputs
    results = [first * (1 - s) if s else first for s in strengths]
    for step in range(1, STEPS * any(strengths) + 1):
        picked = pick(power := adjacent(power))
        for s, result in zip(strengths, results, strict=True):
            if s:
                result.add_(picked, alpha=s**step * (1 - s if step < STEPS else 1))
    return results


def adjacent_in(operators: Operators) -> Callable[[Tensor], Tensor]:
    return lambda h: operators.graph.adjacency().times(h, operators.backend)

"""A counting sort of edges by their targets, fed a block of the list at a time."""

import numpy as np

from .compiling import kernel


@kernel
def place(
    edges: np.ndarray,  # [2, block]
    first_edge: int,
    first_row: int,
    both_ways: bool,
    cursors: np.ndarray,  # for each row that is wanted, where its next entry goes
    sources: np.ndarray,  # empty to count only
    numbers: np.ndarray,  # each entry's edge number e, or ~e if reversed; empty if not wanted
) -> None:
    """With `both_ways`, each edge is also placed reversed, and loops are left out."""
    for i in range(edges.shape[1]):
        if both_ways and edges[0, i] == edges[1, i]:
            continue
        for way in range(1 + both_ways):
            row = edges[1 - way, i] - first_row
            if 0 <= row < len(cursors):
                if len(sources):
                    sources[cursors[row]] = edges[way, i]
                if len(numbers):
                    numbers[cursors[row]] = ~(first_edge + i) if way else first_edge + i
                cursors[row] += 1

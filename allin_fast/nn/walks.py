"""The structural encoding: the chance that a random walk of t steps ends where it began."""

import numpy as np
import torch
from torch import Tensor

from allin_kernels.layout import widest_float

from .. import checks
from ..edges import undirected
from ..graph import Graph, degree_normalised
from ..projection import PROBE_STREAM, frozen_stream
from ..sparse import SparseMatrix

EXACT_NODES, PROBES = 512, 64


def return_probabilities(
    graph: Graph, length: int, seed: int, dtype: torch.dtype, backend: str
) -> Tensor:
    """diag(Sᵗ) for t = 1 … length, in the graph's order. Kept with the graph; no gradient.

    Exact for graphs of up to EXACT_NODES nodes. Larger ones get an estimate from PROBES random
    sign vectors, keyed by the seed and each node's index within its graph.
    """
    key = length, seed, dtype
    kept = graph._derived.get("walks")
    if kept is None or kept[0] != key:
        with checks.reusable(), torch.no_grad():
            graph._derived["walks"] = kept = key, _compute(graph, length, seed, dtype, backend)
    return kept[1]


def _compute(graph: Graph, length: int, seed: int, dtype: torch.dtype, backend: str) -> Tensor:
    index = torch.arange(graph.num_nodes, device=graph.device)
    size = torch.full_like(index, graph.num_nodes)
    if (batching := graph._batching) is not None:
        index = index - batching.segments.ptr[batching.graph_of]
        size = batching.sizes[batching.graph_of]
    source, target, values = _symmetrised(graph)
    result = torch.zeros(graph.num_nodes, length, dtype=dtype, device=graph.device)

    def accumulate(is_member: Tensor, probes: Tensor) -> None:
        """Adds Σ over probes of (SᵃG)ᵢ (SᵇG)ᵢ with a + b = t, on whole graphs."""
        renumbered, inside = is_member.cumsum(0) - 1, is_member[source]
        rows, columns = renumbered[target[inside]], renumbered[source[inside]]
        s = SparseMatrix.from_entries(rows, columns, values[inside].to(dtype), (len(probes),) * 2)
        earlier = later = probes.to(dtype)
        steps = []
        for t in range(1, length + 1):
            earlier, later = later, s.times(later, backend) if t % 2 else later
            steps.append((earlier * later).sum(1))
        result[is_member] += torch.stack(steps, 1)

    # The columns of the identity are exact probes. They come a block at a time.
    for first in range(0, EXACT_NODES, PROBES):
        is_member = (first < size) & (size <= EXACT_NODES)
        if not is_member.any():
            break
        block = torch.arange(first, first + PROBES, device=graph.device)
        accumulate(is_member, index[is_member, None] == block)
    if (is_large := size > EXACT_NODES).any():
        bits = frozen_stream(seed, PROBE_STREAM).bytes(int(size.max()) * PROBES // 8)
        signs = torch.from_numpy(np.unpackbits(np.frombuffer(bits, np.uint8)).reshape(-1, PROBES))
        accumulate(is_large, (2.0 * signs.to(graph.device)[index[is_large]] - 1) * PROBES**-0.5)
    return result


def _symmetrised(graph: Graph) -> tuple[Tensor, Tensor, Tensor]:
    """The entries of S. A walk needs weights that are not negative, so it takes magnitudes."""
    edges, wide = graph._edges.long(), widest_float(graph.device)
    weights = torch.ones_like(edges[0]) if graph._weights is None else graph._weights.abs()
    (source, target), merged, _ = undirected(edges, graph.num_nodes, weights.to(wide))
    assert merged is not None
    return source, target, degree_normalised(source, target, merged, graph.num_nodes)

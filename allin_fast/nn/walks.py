"""The structural encoding: the chance that a random walk of t steps ends where it began."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..core import checks
from ..core.memmap import blocks
from ..graph.base import GraphLike
from ..graph.graph import Graph
from ..operators.projection import PROBE_STREAM, frozen_stream
from ..ops.sparse import SparseMatrix

EXACT_NODES, PROBES = 512, 64
MOST_KEYS = 4_194_301  # a prime. Two nodes may get one probe, which matters only if they are near


def return_probabilities(
    graph: GraphLike, length: int, seed: int, dtype: torch.dtype, backend: str
) -> Tensor:
    """diag(Sᵗ) for t = 1 … length, in the graph's order. Kept with the graph; no gradient.

    Exact for graphs of up to EXACT_NODES nodes. Larger ones get an estimate from PROBES random
    sign vectors, keyed by the seed and each node's index within its graph.
    """
    key = length, seed, dtype
    kept = graph.cache.get("walks")
    if kept is None or graph.has_learned_weights or kept[0] != key:
        with checks.reusable(), torch.no_grad():
            graph.cache["walks"] = kept = key, _compute(graph, length, seed, dtype, backend)
    return kept[1]


def _compute(graph: GraphLike, length: int, seed: int, dtype: torch.dtype, backend: str) -> Tensor:
    index = torch.arange(graph.num_nodes, device=graph.device) + graph.node_offset
    size = torch.full_like(index, graph.total_nodes)
    if (batching := graph.batching) is None:
        whole = graph.walk_matrix(dtype)
    else:
        assert isinstance(graph, Graph)
        index = index - batching.segments.ptr[batching.graph_of]
        size = batching.sizes[batching.graph_of]
        source, target, values = graph.walk_entries()
    result = torch.zeros(graph.num_nodes, length, dtype=dtype, device=graph.device)

    def within(is_member: Tensor) -> SparseMatrix:
        renumbered, inside = is_member.cumsum(0) - 1, is_member[source]
        rows, columns = renumbered[target[inside]], renumbered[source[inside]]
        shape = (int(is_member.sum()),) * 2
        return SparseMatrix.from_entries(rows, columns, values[inside].to(dtype), shape)

    def accumulate(is_member: Tensor, later: Tensor) -> None:
        """For the probes of some whole graphs."""
        s = whole if batching is None else within(is_member)
        result[is_member] += returns_of(later.to(dtype), lambda h: s.times(h, backend), length)

    # The columns of the identity are exact probes. They come a block at a time.
    for first in range(0, EXACT_NODES, PROBES):
        is_member = (first < size) & (size <= EXACT_NODES)
        if not is_member.any():
            break
        block = torch.arange(first, first + PROBES, device=graph.device)
        accumulate(is_member, index[is_member, None] == block)
    if (is_large := size > EXACT_NODES).any():
        if graph.node_keys is not None:
            index = graph.node_keys.to(graph.device)[index] % MOST_KEYS
        packed = packed_probes(seed, max(int(size.max()), int(index.max()) + 1))
        accumulate(is_large, unpacked(packed.to(graph.device)[index[is_large]]))
    return result


def returns_of(later: Tensor, step: Callable[[Tensor], Tensor], length: int) -> Tensor:
    """Σ over the probes G of (SᵃG)ᵢ (SᵇG)ᵢ with a + b = t, where `step` applies S."""
    steps = []
    for t in range(1, length + 1):
        earlier = later
        later = step(earlier) if t % 2 else earlier
        pairs = zip(blocks(earlier), blocks(later), strict=True)
        steps.append(torch.cat([(a * b).sum(1) for a, b in pairs]))
    return torch.stack(steps, 1)


def packed_probes(seed: int, count: int) -> Tensor:
    """The signs of the keys below `count`, as bits. A higher count changes none of them."""
    bits = frozen_stream(seed, PROBE_STREAM).bytes(count * PROBES // 8)
    return torch.frombuffer(bytearray(bits), dtype=torch.uint8).view(-1, PROBES // 8)


def unpacked(packed: Tensor) -> Tensor:
    places = torch.arange(7, -1, -1, dtype=torch.uint8, device=packed.device)
    return (packed[:, :, None] >> places & 1).flatten(1).float().mul_(2).sub_(1).mul_(PROBES**-0.5)

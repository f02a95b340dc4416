"""The factors for scale="whitened", which docs/method.md defines. No gradient flows through them.

C is turned towards the leading components of the features, K is whitened to K (K + λ)⁻¹, and the
rows of its factor are evened to about the same length.
"""

import torch
from torch import Tensor

from allin_kernels.layout import (
    EVENING_FLOOR,
    LEAST_SHIFT,
    NOISE_FLOOR,
    TURNING_RIDGE,
    WHITENING_RIDGE,
)
from allin_kernels.whitening import inverse_root

from ..core.tensors import dense
from ..graph.base import GraphLike
from ..graph.batching import Batching
from ..ops import listed
from ..ops.covariance import covariance
from ..ops.dispatch import is_plain_eager
from ..ops.products import expand, gram, linear
from ..ops.sparse import SparseMatrix, product, transposed_product
from ..ops.whiten import cached_graphs, fits_cache, whiten
from .factors import centred_hops, projected, propagated


def whitened_factors(
    x: Tensor | SparseMatrix,
    c: Tensor | None,
    adjacency: SparseMatrix,
    graph: GraphLike,
    hops: int,
    backend: str,
) -> Tensor:
    """F₀ … Fₖ side by side, [n, (k + 1) · min(d, h)]."""
    x, adjacency, batching = x.detach(), adjacency.detach(), graph.batching
    if c is not None and c.shape[0] <= c.shape[1]:
        c = None  # C is at least as wide as X, so X is used as it is
    if c is not None:
        c = c.detach().to(adjacency.rows.values.dtype)
    if backend == "cpu" and (ptr := _in_cache(x, c, graph, hops)) is not None:
        from allin_kernels.cpu import whiten as in_cache

        return in_cache.whitened_factors(x, c, *adjacency, ptr, hops)
    if batching is not None:
        assert isinstance(x, Tensor)
        r = dense(x) if c is None else _turned_each(dense(x), c, adjacency, batching, hops, backend)
        flat = propagated(r, adjacency, hops, backend)
        flat = whiten(flat, None, hops + 1, batching.segments.ptr, WHITENING_RIDGE)
        return _evened(flat, graph, hops, backend)

    if c is not None:
        x = SparseMatrix.from_tensor(x) if isinstance(x, Tensor) and x.is_sparse else x
        c = _turned(x, c, adjacency, graph, hops, backend)
    centred, mean = centred_hops(*projected(x, c, backend), adjacency, graph, hops, backend)
    blocks = graph.ranks.sum(gram(centred, centred, hops + 1, backend))
    floor = NOISE_FLOOR * graph.total_nodes * mean.view(hops + 1, -1).square().sum(1)
    roots = inverse_root(blocks, WHITENING_RIDGE + NOISE_FLOOR, floor)
    return _evened(expand(centred, roots, centred.shape[1], backend), graph, hops, backend)


def _in_cache(
    x: Tensor | SparseMatrix, c: Tensor | None, graph: GraphLike, hops: int
) -> Tensor | None:
    """Returns each graph's first row if the fused CPU kernel can serve, and otherwise None."""
    values = x if isinstance(x, Tensor) else x.rows.values
    if values.layout != torch.strided or graph.ranks.world_size > 1 or not is_plain_eager(values):
        return None
    if graph.batching is not None:
        return cached_graphs(listed(graph.batching.segments), values.shape[1])
    factors = 0 if c is None or values is x else graph.num_nodes * (hops + 1) * c.shape[1]
    return torch.tensor([0, graph.num_nodes]) if fits_cache(values.numel() + factors) else None


def _evened(flat: Tensor, graph: GraphLike, hops: int, backend: str) -> Tensor:
    """Brings each Fₚ's rows to about their graph's root-mean-square length, in place."""
    f = flat.unflatten(1, (hops + 1, flat.shape[1] // (hops + 1)))
    lengths = torch.linalg.vector_norm(f, dim=2)
    if (batching := graph.batching) is None:
        squares = graph.ranks.sum(lengths.square().sum(0)) / max(1, graph.total_nodes)
    else:
        squares = batching.spread(batching.means(lengths.square(), backend), backend)
    typical = squares.sqrt()
    gains = typical / (lengths + EVENING_FLOOR * typical + LEAST_SHIFT)
    return f.mul_(gains[..., None]).flatten(1)


def _turned(
    x: Tensor | SparseMatrix,
    c: Tensor,
    adjacency: SparseMatrix,
    graph: GraphLike,
    hops: int,
    backend: str,
) -> Tensor:
    """Returns the turned C, [d, h]: the power step Xᵀ (Aᵏ)ᵀ Π Aᵏ X C, made orthonormal."""
    if graph.total_nodes <= c.shape[1]:
        nodes = torch.arange(graph.num_nodes, device=c.device) + graph.node_offset
        y = _one_hot(nodes, c)
    else:
        y = product(x, c, backend)
        for _ in range(hops):
            y = adjacency.times(y, backend)
        y = y - graph.ranks.sum(y.sum(0)) / graph.total_nodes
        for _ in range(hops):
            y = adjacency.T.times(y, backend)
    m = graph.ranks.sum(transposed_product(x, y, backend))
    m = m / m.abs().amax().clamp(min=LEAST_SHIFT)  # or its Gram matrix could overflow
    roots = inverse_root(gram(m, m, 1, backend), TURNING_RIDGE)
    return expand(m, roots, m.shape[1], backend)


def _turned_each(
    x: Tensor, c: Tensor, adjacency: SparseMatrix, batching: Batching, hops: int, backend: str
) -> Tensor:
    """Returns X times each graph's turned C, [n, h], without forming a C for each graph."""
    ptr, graph_of = batching.segments.ptr, batching.graph_of
    y = linear(x, c, backend)
    for _ in range(hops):
        y = adjacency.times(y, backend)
    y = y - batching.spread(batching.means(y, backend), backend)
    for _ in range(hops):
        y = adjacency.T.times(y, backend)
    y = y / batching.means(y.abs(), backend).sum(1).clamp(min=LEAST_SHIFT)[graph_of, None]
    places = torch.arange(len(x), device=x.device) - ptr[graph_of]
    y = y.where((batching.sizes > c.shape[1])[graph_of, None], _one_hot(places, c))
    t = covariance(x, x, y, listed(batching.segments), 1, backend)
    return whiten(t, y, 1, ptr, TURNING_RIDGE)


def _one_hot(places: Tensor, c: Tensor) -> Tensor:
    """One-hot rows replace the draw in a graph of at most h nodes, whose rows span its features."""
    identity = torch.eye(c.shape[1], dtype=c.dtype, device=c.device)
    return identity.index_select(0, places.clamp(max=c.shape[1] - 1))

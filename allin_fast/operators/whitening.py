"""The factors for scale="whitened", which docs/method.md defines. No gradient flows through them.

C is turned towards the leading components of the features, K is whitened to K (K + λ)⁻¹, and the
rows of its factor are evened to about the same length.
"""

import torch
from torch import Tensor

from allin_kernels.layout import LEAST_SHIFT, NOISE_FLOOR, TURNING_RIDGE, WHITENING_RIDGE
from allin_kernels.whitening import evening_gains, inverse_root

from ..core import memmap
from ..core.tensors import dense
from ..graph.base import GraphLike
from ..graph.batching import Batching
from ..ops import listed
from ..ops.backends import is_sound
from ..ops.covariance import covariance
from ..ops.dispatch import is_plain_eager
from ..ops.products import expand, gram, linear
from ..ops.sparse import SparseMatrix, product, transposed_product
from ..ops.whiten import cached_graphs, fits_cache, is_on_chip, whiten
from .factors import centred_hops, projected, propagated

_ONE_PROGRAM = 4096  # rows. More are spread over a GPU's programs. Not tuned on a GPU


def whitened_factors(
    x: Tensor | SparseMatrix,
    c: Tensor | None,
    adjacency: SparseMatrix,
    graph: GraphLike,
    hops: int,
    backend: str,
    only_last: bool = False,
) -> Tensor:
    """F₀ … Fₖ side by side, [n, (k + 1) · min(d, h)], or with `only_last` Fₖ alone."""
    x, adjacency, batching = x.detach(), adjacency.detach(), graph.batching
    c = turnable(c, adjacency.rows.values.dtype)
    ptr = _in_cache(x, c, graph, hops) if backend == "cpu" else None
    if ptr is not None and is_sound("cpu", "whitened_factors"):
        from allin_kernels.cpu import whiten as in_cache

        flat = in_cache.whitened_factors(x, c, *adjacency, ptr, hops)
    elif batching is not None:
        assert isinstance(x, Tensor)
        r = dense(x) if c is None else _turned_each(dense(x), c, adjacency, batching, hops, backend)
        flat = propagated(r, adjacency, hops, backend)
        flat = whiten(flat, None, hops + 1, batching.segments.ptr, WHITENING_RIDGE, backend)
    else:
        if c is not None:
            x = SparseMatrix.from_tensor(x) if isinstance(x, Tensor) and x.is_sparse else x
            c = orthonormal(power_step(x, c, adjacency, graph, hops, backend), backend)
        r, sums = projected(x, c, backend)
        if only_last:  # the default network's X may be in a file
            memmap.release()
        for _ in range(hops * only_last):
            r, sums = adjacency.times_with_sums(r, backend)
        return _of_one_graph(r, sums, adjacency, graph, 0 if only_last else hops, backend)
    return flat.tensor_split(hops + 1, 1)[-1].contiguous() if only_last else flat


def turnable(c: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    """None if C is at least as wide as X, which is then used as it is."""
    return None if c is None or c.shape[0] <= c.shape[1] else c.detach().to(dtype)


def whitening_roots(blocks: Tensor, mean_squares: Tensor) -> Tensor:
    """From each hop's centred Gram matrix, and the squares that centring took from its trace."""
    return inverse_root(blocks, WHITENING_RIDGE + NOISE_FLOOR, NOISE_FLOOR * mean_squares)


def _of_one_graph(
    r: Tensor, sums: Tensor, adjacency: SparseMatrix, graph: GraphLike, hops: int, backend: str
) -> Tensor:
    parts, ranks = hops + 1, graph.ranks
    if ranks.world_size == 1 and (ptr := _for_one_program(r, backend)) is not None:
        flat = propagated(r, adjacency, hops, backend)
        return whiten(flat, None, parts, ptr, WHITENING_RIDGE, backend)
    flat, mean = centred_hops(r, sums, adjacency, graph, hops, backend)
    blocks = ranks.sum(gram(flat, flat, parts, backend))
    roots = whitening_roots(blocks, graph.total_nodes * mean.view(parts, -1).square().sum(1))
    f = expand(flat, roots, flat.shape[1], backend).unflatten(1, (parts, r.shape[1]))
    lengths = torch.linalg.vector_norm(f, dim=2)
    typical = (ranks.sum(lengths.square().sum(0)) / max(1, graph.total_nodes)).sqrt()
    return f.mul_(evening_gains(lengths, typical)[..., None]).flatten(1)


def _for_one_program(rows: Tensor, backend: str) -> Tensor | None:
    """A `ptr` for these rows as one graph, if one launch of a GPU should whiten them."""
    if is_on_chip(rows.shape[1], backend) and is_plain_eager(rows) and len(rows) <= _ONE_PROGRAM:
        return torch.arange(2, device=rows.device) * len(rows)
    return None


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


def power_step(
    x: Tensor | SparseMatrix,
    c: Tensor,
    adjacency: SparseMatrix,
    graph: GraphLike,
    hops: int,
    backend: str,
) -> Tensor:
    """Xᵀ (Aᵏ)ᵀ Π Aᵏ X C, [d, h], divided by its peak."""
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
    return m / m.abs().amax().clamp(min=LEAST_SHIFT)  # or its Gram matrix could overflow


def orthonormal(m: Tensor, backend: str) -> Tensor:
    """The turned C, from the result of `power_step`."""
    if (ptr := _for_one_program(m, backend)) is not None:
        return whiten(m, m, 1, ptr, TURNING_RIDGE, backend)
    return expand(m, inverse_root(gram(m, m, 1, backend), TURNING_RIDGE), m.shape[1], backend)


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
    return whiten(t, y, 1, ptr, TURNING_RIDGE, backend)


def _one_hot(places: Tensor, c: Tensor) -> Tensor:
    """One-hot rows replace the draw in a graph of at most h nodes, whose rows span its features."""
    identity = torch.eye(c.shape[1], dtype=c.dtype, device=c.device)
    return identity.index_select(0, places.clamp(max=c.shape[1] - 1))

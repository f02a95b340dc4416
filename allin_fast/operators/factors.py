"""From features to the factors F, with Kₚ = Fₚ Fₚᵀ on each graph. Differentiable throughout."""

from functools import partial, reduce

import torch
from torch import Tensor

from allin_kernels.layout import widest_float

from ..core.tensors import dense, is_transformed, plus
from ..graph.base import GraphLike
from ..graph.batching import Batching
from ..ops import listed
from ..ops.backends import is_sound
from ..ops.dispatch import is_plain_eager
from ..ops.gains import with_gains
from ..ops.hops import CentredHops
from ..ops.join import join
from ..ops.norms import norms
from ..ops.products import gram
from ..ops.project import project
from ..ops.sparse import SparseMatrix
from ..ops.whiten import cached_graphs

_CACHED_FLOATS = 2**17
_SAFE_SQUARES = 1e-2, 1e10  # ‖R‖² for which the scale and its gradient stay within float32
SCALES = ("frobenius", "none", "whitened")


def projected(
    x: Tensor | SparseMatrix, basis: Tensor | None, backend: str
) -> tuple[Tensor, Tensor]:
    """X B and its column sums. A sparse X stays sparse in the product."""
    if isinstance(x, SparseMatrix):
        assert basis is not None
        return x.times_with_sums(basis, backend)
    if basis is None:
        x = dense(x)
        # torch copies its input to float64 before summing, so a CPU sums blocks that fit the cache.
        is_whole = not x.is_cpu or torch.compiler.is_compiling()
        blocks = [x] if is_whole else x.split(max(1, _CACHED_FLOATS // x.shape[1]))
        return x, reduce(torch.add, (b.sum(0, dtype=widest_float(x.device)) for b in blocks))
    if x.layout == torch.strided:
        return project(x, basis, backend)
    return SparseMatrix.from_tensor(x).times_with_sums(basis, backend)


def propagated(r: Tensor, adjacency: SparseMatrix, hops: int, backend: str) -> Tensor:
    """R₀ … Rₖ side by side."""
    rows = [r]
    for _ in range(hops):
        rows.append(adjacency.times(rows[-1], backend))
    return join(rows, backend)


def centred_hops(
    r: Tensor, sums: Tensor, adjacency: SparseMatrix, graph: GraphLike, hops: int, backend: str
) -> tuple[Tensor, Tensor]:
    """Returns Π R₀ … Π Rₖ side by side, and each graph's means. Π subtracts those means."""
    if (batching := graph.batching) is not None:
        composed = partial(_of_batch, adjacency, batching, hops, backend)
        is_plain = (
            backend == "cpu" and is_plain_eager(r) and not adjacency.rows.values.requires_grad
        )
        segments = listed(batching.segments)
        ptr = cached_graphs(segments, (hops + 1) * r.shape[1]) if is_plain else None
        if ptr is not None and is_sound("cpu", "centred_hops"):
            return CentredHops.apply(r, adjacency, ptr, hops, composed)
        return composed(r)
    rows, column_sums = [r], [sums]
    for _ in range(hops):
        r, sums = adjacency.times_with_sums(r, backend)
        column_sums.append(sums)
        rows.append(r)
    sums = graph.ranks.sum(torch.cat(column_sums))
    mean = (sums / max(1, graph.total_nodes)).to(r.dtype)[None]
    # Adding −mean is cheaper than subtracting, whose backward pass would negate every row.
    return plus(join(rows, backend), -mean), mean


def _of_batch(
    adjacency: SparseMatrix, batching: Batching, hops: int, backend: str, r: Tensor
) -> tuple[Tensor, Tensor]:
    flat = propagated(r, adjacency, hops, backend)
    mean = batching.means(flat, backend)
    flat = plus(flat, batching.spread(-mean, backend))
    # The rounding error of the means could pass for variance, so centre a second time. In exact
    # arithmetic that changes nothing, so it needs no gradient.
    return plus(flat, batching.spread(-batching.means(flat.detach(), backend), backend)), mean


def scaled(
    centred: Tensor, mean: Tensor, graph: GraphLike, hops: int, scale: str, backend: str
) -> Tensor:
    """Returns F₀ … Fₖ side by side, [n, (k + 1) · rank]. It may overwrite `centred`."""
    if scale == "none" or not centred.numel():
        return centred
    return _unit_frobenius(centred, mean.unflatten(1, (hops + 1, -1)), graph, backend)


def _unit_frobenius(flat: Tensor, mean: Tensor, graph: GraphLike, backend: str) -> Tensor:
    """Scale each graph's Fₚ so that Kₚ is divided by ‖Kₚ‖ + 1e-9 ‖Rₚ‖², or is 0 if it is noise."""
    (_, hops, rank), batching, ranks = mean.shape, graph.batching, graph.ranks

    def times(f: Tensor, gains: Tensor) -> Tensor:  # [n, hops · rank] by [graphs, hops]
        gains = (
            gains.expand(f.shape[0], -1) if batching is None else batching.spread(gains, backend)
        )
        if f.requires_grad or is_transformed():
            return with_gains(f, gains, backend)
        return f.unflatten(1, (hops, rank)).mul_(gains[..., None]).flatten(1)

    def measured() -> tuple[Tensor, Tensor, Tensor]:  # trace K, ‖K‖² and ‖R‖², [graphs, hops]
        if batching is None:
            blocks = ranks.sum(gram(flat, flat, hops, backend))
            spread, sizes = blocks.diagonal(dim1=1, dim2=2).sum(1)[None], graph.total_nodes
            return spread, blocks.square().sum((1, 2))[None], spread + sizes * mean.square().sum(2)
        tables = map(listed, (*batching.members, batching.segments))
        spread, squared_norm = norms(flat, *tables, hops, backend).chunk(2, 1)
        return spread, squared_norm, spread + batching.sizes[:, None] * mean.square().sum(2)

    # ‖K‖² is a fourth power of X, and can leave float32's range. Dividing X by its peak prevents
    # that without changing the result, but takes three passes. A CPU first checks for the need,
    # which on a GPU would make the host wait.
    found = measured() if flat.is_cpu and is_plain_eager(flat) else None
    if found is None or not torch.equal(found[2], found[2].clamp(*_SAFE_SQUARES)):
        rows = flat.detach().unflatten(1, (hops, rank))
        peak = ranks.max(_peaks(rows, mean.detach(), batching))
        unit = peak.clamp(min=torch.finfo(peak.dtype).tiny).reciprocal()
        flat, mean = times(flat, unit), mean * unit[..., None]
        found = measured()

    spread, squared_norm, total = found
    is_signal = spread > 1e-12 * total
    divisor = squared_norm.where(is_signal, 1).sqrt() + 1e-9 * total
    return times(flat, divisor.rsqrt() * is_signal)


def _peaks(centred: Tensor, mean: Tensor, batching: Batching | None) -> Tensor:
    """About the largest magnitude in each graph's Rₚ, [graphs, hops]."""
    of_rows, of_means = torch.maximum(centred.amax(2), -centred.amin(2)), mean.abs().amax(2)
    if batching is None:
        return torch.maximum(of_rows.amax(0), of_means)
    graph_of = batching.graph_of.long()[:, None].expand_as(of_rows)
    return of_means.scatter_reduce(0, graph_of, of_rows, "amax")

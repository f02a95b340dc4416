"""From features to the factors F, with Kₚ = Fₚ Fₚᵀ on each graph. Differentiable throughout."""

from functools import reduce

import torch
from torch import Tensor

from allin_kernels.layout import widest_float

from ..core.tensors import dense
from ..graph.base import GraphLike
from ..graph.batching import Batching
from ..ops import listed
from ..ops.covariance import covariance
from ..ops.join import join
from ..ops.products import gram
from ..ops.project import project
from ..ops.sparse import SparseMatrix

_CACHED_FLOATS = 2**17
SCALES = ("frobenius", "none")


def projected(x: Tensor, basis: Tensor | None, backend: str) -> tuple[Tensor, Tensor]:
    """X B and its column sums. A sparse X stays sparse in the product."""
    if basis is None:
        x = dense(x)
        # torch widens what it sums, which on a CPU had better stay in the cache.
        is_whole = not x.is_cpu or torch.compiler.is_compiling()
        blocks = [x] if is_whole else x.split(max(1, _CACHED_FLOATS // x.shape[1]))
        return x, reduce(torch.add, (b.sum(0, dtype=widest_float(x.device)) for b in blocks))
    if x.layout == torch.strided:
        return project(x, basis, backend)
    return SparseMatrix.from_tensor(x).times_with_sums(basis, backend)


def build_factors(
    r: Tensor,
    sums: Tensor,
    adjacency: SparseMatrix,
    graph: GraphLike,
    hops: int,
    scale: str,
    backend: str,
) -> Tensor:
    """F₀ … Fₖ side by side, [n, (k + 1) · rank], from the projected features and their sums."""
    rows, column_sums, batching = [r], [sums], graph.batching
    for _ in range(hops):
        if batching is None:
            r, sums = adjacency.times_with_sums(r, backend)
            column_sums.append(sums)
        else:
            r = adjacency.times(r, backend)
        rows.append(r)
    # From here on the work is in place where autograd allows: fresh memory costs more than a pass.
    centred, by_hop = join(rows, backend), (hops + 1, r.shape[1])
    del rows, r
    if batching is None:
        sums = graph.ranks.sum(torch.cat(column_sums))
        mean = (sums / max(1, graph.total_nodes)).to(centred.dtype)[None]
        centred += -mean  # the gradient of a subtraction would negate every row
    else:
        mean = batching.means(centred, backend)
        centred += batching.spread(-mean, backend)
        # Those sums were in the working precision, whose error could pass for variance. A second
        # round removes it. In exact arithmetic it is zero, and so is its gradient.
        centred -= batching.spread(batching.means(centred.detach(), backend), backend)
    if scale == "none" or not centred.numel():
        return centred
    return _unit_frobenius(centred, mean.unflatten(1, by_hop), graph, backend)


def _unit_frobenius(flat: Tensor, mean: Tensor, graph: GraphLike, backend: str) -> Tensor:
    """Scale each graph's Fₚ so that Kₚ is divided by ‖Kₚ‖ + 1e-9 ‖Rₚ‖², or is 0 if it is noise."""
    (_, hops, rank), batching, ranks = mean.shape, graph.batching, graph.ranks

    def times(f: Tensor, gains: Tensor) -> Tensor:  # [n, hops · rank] by [graphs, hops]
        if batching is None:
            gains = gains.repeat_interleave(rank, 1)
            return f * gains if gains.requires_grad else f.mul_(gains)
        f, gains = f.unflatten(1, (hops, rank)), batching.spread(gains, backend)[..., None]
        return (f * gains if f.requires_grad else f.mul_(gains)).flatten(1)

    # The norm is a fourth power of X. The result does not depend on this unit, so it is constant.
    peak = ranks.max(_peaks(flat.detach().unflatten(1, (hops, rank)), mean.detach(), batching))
    unit = peak.clamp(min=torch.finfo(peak.dtype).tiny).reciprocal()
    flat, mean = times(flat, unit), mean * unit[..., None]

    if batching is None:
        blocks = ranks.sum(gram(flat, flat, hops, backend))
        spread = blocks.diagonal(dim1=1, dim2=2).sum(1)[None]
        squared_norm = blocks.square().sum((1, 2))[None]
        total = spread + graph.total_nodes * mean.square().sum(2)
    else:
        # ‖F Fᵀ‖² = <F, F Fᵀ F>, which needs no Gram matrix for each small graph.
        cubed = covariance(flat, flat, flat, listed(batching.segments), hops, backend)
        centred = flat.unflatten(1, (hops, rank))
        spread = batching.members.times(centred.square().sum(2), backend)
        squared_norm = batching.members.times((centred * cubed.view_as(centred)).sum(2), backend)
        total = spread + batching.sizes[:, None] * mean.square().sum(2)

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

"""From features to the factors F, with Kₚ = Fₚ Fₚᵀ on each graph. Differentiable throughout."""

import torch
from allin_kernels.layout import widest_float
from torch import Tensor

from .batching import Batching
from .ops import listed
from .ops.covariance import covariance
from .ops.products import gram
from .ops.project import project
from .sparse import SparseMatrix

SCALES = ("frobenius", "none")


def projected(x: Tensor, basis: Tensor | None, backend: str) -> tuple[Tensor, Tensor]:
    """X B and its column sums. A sparse X stays sparse in the product."""
    if basis is None:
        x = x.to_dense()
        return x, x.sum(0, dtype=widest_float(x.device))
    if x.layout == torch.strided:
        return project(x, basis, backend)
    return SparseMatrix.from_tensor(x).times_with_sums(basis, backend)


def build_factors(
    r: Tensor,
    sums: Tensor,
    adjacency: SparseMatrix,
    batching: Batching | None,
    hops: int,
    scale: str,
    backend: str,
) -> Tensor:
    """F₀ … Fₖ side by side, [n, (k + 1) · rank], from the projected features and their sums."""
    centred_hops, mean_hops = [], []
    for hop in range(hops + 1):
        if hop and batching is None:
            r, sums = adjacency.times_with_sums(r, backend)
        elif hop:
            r = adjacency.times(r, backend)
        centred, mean = _centre(r, sums, batching, backend)
        centred_hops.append(centred)
        mean_hops.append(mean)
    centred = torch.stack(centred_hops, 1)  # [n, hops, rank]
    del centred_hops, r
    if scale == "frobenius" and centred.numel():
        centred = _unit_frobenius(centred, torch.stack(mean_hops, 1), batching, backend)
    return centred.flatten(1)


def _centre(
    r: Tensor, sums: Tensor, batching: Batching | None, backend: str
) -> tuple[Tensor, Tensor]:
    """Π R, and the means [graphs, rank]."""
    if batching is None:
        mean = (sums / max(1, r.shape[0])).to(r.dtype)[None]
        return r - mean, mean
    mean = batching.means(r, backend)
    centred = r - batching.spread(mean, backend)
    # These sums are in the working precision, whose error could pass for variance. A second
    # round removes it. In exact arithmetic it is zero, and so is its gradient.
    return centred - batching.spread(batching.means(centred.detach(), backend), backend), mean


def _unit_frobenius(
    centred: Tensor, mean: Tensor, batching: Batching | None, backend: str
) -> Tensor:
    """Scale each graph's Fₚ so that Kₚ is divided by ‖Kₚ‖ + 1e-9 ‖Rₚ‖², or is 0 if it is noise."""
    hops = centred.shape[1]

    def to_rows(per_graph: Tensor) -> Tensor:  # [graphs, hops] to [n or 1, hops, 1]
        return (per_graph if batching is None else batching.spread(per_graph, backend))[..., None]

    # The norm is a fourth power of X. The result does not depend on this unit, so it is constant.
    peak = _peaks(centred.detach(), mean.detach(), batching)
    unit = peak.clamp(min=torch.finfo(peak.dtype).tiny).reciprocal()
    centred, mean = centred * to_rows(unit), mean * unit[..., None]

    flat = centred.flatten(1)
    if batching is None:
        blocks = gram(flat, flat, hops, backend)
        spread = blocks.diagonal(dim1=1, dim2=2).sum(1)[None]
        squared_norm = blocks.square().sum((1, 2))[None]
        total = spread + flat.shape[0] * mean.square().sum(2)
    else:
        # ‖F Fᵀ‖² = <F, F Fᵀ F>, which needs no Gram matrix for each small graph.
        cubed = covariance(flat, flat, flat, listed(batching.segments), hops, backend)
        spread = batching.members.times(centred.square().sum(2), backend)
        squared_norm = batching.members.times((centred * cubed.view_as(centred)).sum(2), backend)
        total = spread + batching.sizes[:, None] * mean.square().sum(2)

    is_signal = spread > 1e-12 * total
    divisor = squared_norm.where(is_signal, 1).sqrt() + 1e-9 * total
    return centred * to_rows(divisor.rsqrt() * is_signal)


def _peaks(centred: Tensor, mean: Tensor, batching: Batching | None) -> Tensor:
    """About the largest magnitude in each graph's Rₚ, [graphs, hops]."""
    of_rows, of_means = torch.maximum(centred.amax(2), -centred.amin(2)), mean.abs().amax(2)
    if batching is None:
        return torch.maximum(of_rows.amax(0), of_means)
    graph_of = batching.graph_of.long()[:, None].expand_as(of_rows)
    return of_means.scatter_reduce(0, graph_of, of_rows, "amax")

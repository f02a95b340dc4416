"""Running means of all that joins distant nodes in K H = F (Fᵀ H), as `BatchNorm` keeps its own.

With them, a row of F depends only on the node's neighbourhood, and Fᵀ H is a stored matrix. Each
is a mean over nodes, so batches of any size estimate the same thing. F here is √n times that of
`Operators`, and the stored Hᵀ F is divided by n to make up for it.
"""

import torch
from torch import Tensor, nn

from allin_kernels.layout import widest_float
from allin_kernels.whitening import evening_gains

from ..graph.base import GraphLike
from ..ops.products import expand, gram
from ..ops.sparse import SparseMatrix
from .factors import projected, propagated
from .projection import basis
from .whitening import orthonormal, power_step, turnable, whitening_roots

_MOMENTUM = 0.1  # the weight of a new batch, if all are of one size


class Summary(nn.Module):
    """Of one set of features, [n, d], and the layer's input H, [n, channels]."""

    nodes: Tensor  # how many stand behind the means, with earlier batches counting for less
    turn: Tensor  # [d, r], the result of the power step. Empty if C is not turned
    mean: Tensor  # [hops + 1, r], of each Rₚ
    covariance: Tensor  # [hops + 1, r, r]
    sums: Tensor  # [channels, (hops + 1) · r]: Hᵀ F / n

    def __init__(
        self, features: int, channels: int, hops: int, projection_dim: int | None, scale: str
    ) -> None:
        super().__init__()
        self.hops, self.is_whitened = hops, scale == "whitened"
        rank = min(features, projection_dim or features)
        shapes = {
            "nodes": (),
            "turn": (features * (self.is_whitened and rank < features), rank),
            "mean": (hops + 1, rank),
            "covariance": (hops + 1, rank, rank),
            "sums": (channels, (hops + 1) * rank),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))
        self.covariance = self.covariance + torch.eye(rank)  # K is zero until the first batch

    @torch.no_grad()
    def update(
        self, x: Tensor, h: Tensor, c: Tensor | None, graph: GraphLike, backend: str
    ) -> None:
        """Takes in one batch, whose nodes are all of one graph."""
        if not len(x):
            return
        adjacency = graph.adjacency(x.dtype).detach()
        self.nodes.mul_(1 - _MOMENTUM).add_(len(x))
        share = len(x) / self.nodes

        def blend(running: Tensor, new: Tensor) -> None:
            running.copy_(running.to(new).lerp(new, share.to(new)))

        if len(self.turn) and (drawn := turnable(c, x.dtype)) is not None:
            blend(self.turn, power_step(x, drawn, adjacency, graph, self.hops, backend))
        flat = self._hops(x, c, adjacency, backend)
        mean = flat.mean(0).view_as(self.mean)
        centred, shift = flat - mean.flatten(), mean - self.mean
        # The spread between batches counts too, since all nodes will be centred on one mean.
        between = (1 - share) * shift[:, :, None] * shift[:, None, :]
        blend(self.covariance, gram(centred, centred, self.hops + 1, backend) / len(x) + between)
        blend(self.mean, mean)
        blend(self.sums, gram(h, self._scaled(flat, backend), 1, backend)[0] / len(x))

    def factors(self, x: Tensor, c: Tensor | None, adjacency: SparseMatrix, backend: str) -> Tensor:
        """F₀ … Fₖ side by side, for these nodes."""
        if self.is_whitened:
            x, adjacency = x.detach(), adjacency.detach()
        return self._scaled(self._hops(x, c, adjacency, backend), backend)

    def _hops(self, x: Tensor, c: Tensor | None, adjacency: SparseMatrix, backend: str) -> Tensor:
        if self.is_whitened:
            c = orthonormal(self.turn.to(x.dtype), backend) if len(self.turn) else None
        elif c is not None:
            c = basis(c, x.dtype)
        return propagated(projected(x, c, backend)[0], adjacency, self.hops, backend)

    def _scaled(self, flat: Tensor, backend: str) -> Tensor:
        wide = widest_float(flat.device)  # ‖K‖ is a fourth power of X
        covariance, squares = self.covariance.to(wide), self.mean.to(wide).square().sum(1)
        centred = flat - self.mean.flatten().to(flat.dtype)
        if self.is_whitened:
            roots = whitening_roots(covariance, squares)
            typical = (roots * (covariance @ roots)).sum((1, 2)).sqrt().to(flat.dtype)
            f = expand(centred, roots.to(flat.dtype), flat.shape[1], backend)
            f = f.unflatten(1, self.mean.shape)
            gains = evening_gains(torch.linalg.vector_norm(f, dim=2), typical)
        else:
            f, spread = centred.unflatten(1, self.mean.shape), covariance.diagonal(0, 1, 2).sum(1)
            divisor = torch.linalg.matrix_norm(covariance) + 1e-9 * (spread + squares)
            gains = divisor.rsqrt().where(spread > 1e-12 * (spread + squares), 0).to(flat.dtype)
        return (f * gains[..., None]).flatten(1)

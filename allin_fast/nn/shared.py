"""The channel-shared encoder, which applies the same weights to every channel of X C.

Those channels are exchangeable. A network that only learns how to mix the operators cannot overfit
one draw of C, and works at any width of C.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ..core import checks
from ..operators.factors import projected
from ..operators.operators import Operators
from ..operators.projection import STRUCTURE_STREAM, draw
from ..ops.sparse import SparseMatrix
from .encoder import Encoder
from .walks import return_probabilities

_STATES, _OUTPUTS = 4, 2  # for each channel, after the first and the second round
DIFFUSIONS = 2, 5  # powers of A, in multiples of `hops`
_BLOCK_ROWS = 2048


class ChannelShared(Encoder):
    """Two rounds, each of which mixes a node's signals with weights set by how well they agree."""

    projection_dim: int

    def __init__(
        self,
        *,
        projection_dim: int = 128,
        hops: int = 2,
        walk_length: int = 8,
        operators: str = "IAK",
        seed: int | None = None,
    ) -> None:
        super().__init__(hops, projection_dim, "frobenius", "auto", operators, edge_operators=True)
        self.walk_length = checks.whole_number("walk_length", walk_length, 0)
        self.propagates, self.has_covariances = "A" in operators and hops > 0, "K" in operators
        signals = 3 + self.propagates * (hops + len(DIFFUSIONS))
        signals += self.has_covariances * (hops + 2) + bool(walk_length)
        self.first = _Blend(signals, _STATES)
        self.second = _Blend(_STATES * (1 + self.propagates + self.has_covariances), _OUTPUTS)
        self.redraw(seed)

    @property
    def out_channels(self) -> int:  # type: ignore[override]
        return _OUTPUTS * self.projection_dim

    def forward(
        self,
        x: Tensor,
        edge_index: Any,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        ptr: Tensor | None = None,
        edge_attr: Tensor | None = None,
    ) -> Tensor:
        """Returns [nodes, out_channels]. `edge_index` may be a `Graph` or come from `prepare`."""
        operators = self.prepare(
            x, edge_index, edge_weight=edge_weight, batch=batch, ptr=ptr, edge_attr=edge_attr
        )
        graph, factors, result = operators.graph, operators.factors[0], operators.dtypes(x)[1]
        with torch.autocast(x.device.type, enabled=False):
            means, degrees = graph.neighbour_mean(factors.dtype), graph.log_degrees().to(factors)
            h = self.first(self._signals(operators, means, degrees), degrees, self.projection_dim)
            signals = [h]
            if self.propagates:
                signals.append(means.times(h, operators.backend))
            if self.has_covariances:
                signals.append(operators.sorted_covariance(factors, h, min(1, self.hops)))
            return graph.unsort_rows(self.second(signals, degrees, self.projection_dim)).to(result)

    def _signals(self, operators: Operators, means: SparseMatrix, degrees: Tensor) -> list[Tensor]:
        """The first round's signals, each [n, h] with its rows in the graph's order."""
        graph, backend, dtype = operators.graph, operators.backend, degrees.dtype

        def project(features: Tensor, c: Tensor | None) -> Tensor:
            assert c is not None
            return projected(features.to(dtype), c.to(degrees), backend)[0]

        r = project(operators.sorted_x(), operators.projection)
        zeros, has_edges = r.new_zeros(()).expand_as(r), operators.edge_attr is not None
        if (batching := graph.batching) is None:
            signals = [r, r.mean(0).expand_as(r)]
        else:
            signals = [r, batching.spread(batching.means(r, backend), backend)]
        signals.append(
            project(operators.edge_means(dtype), operators.edge_projection) if has_edges else zeros
        )
        signals += self.spread(r, means, operators)
        if self.has_covariances:
            apply, (of_nodes, *of_edges) = operators.sorted_covariance, operators.factors
            signals += [apply(of_nodes, r, hop) for hop in range(self.hops + 1)]
            signals.append(apply(of_edges[0], r, min(1, self.hops)) if has_edges else zeros)
        if self.walk_length:
            signals.append(project(*self.structure(operators, degrees)))
        return signals

    def spread(self, r: Tensor, means: SparseMatrix, operators: Operators) -> Iterator[Tensor]:
        """Yields the mean over neighbours for each hop, and then higher powers of A times r."""
        h = r
        for _ in range(self.hops * self.propagates):
            yield (h := means.times(h, operators.backend))
        h = r
        for power in range(1, DIFFUSIONS[-1] * self.hops * self.propagates + 1):
            h = operators.adjacency_matrix.times(h, operators.backend)
            if power / self.hops in DIFFUSIONS:
                yield h

    def structure(self, operators: Operators, degrees: Tensor) -> tuple[Tensor, Tensor]:
        """Features of each node's place in the graph, and their projection."""
        graph, backend = operators.graph, operators.backend
        walks = return_probabilities(graph, self.walk_length, self.seed, degrees.dtype, backend)
        structure = torch.cat([4 * walks, degrees - 1, torch.ones_like(degrees)], 1)
        return structure, draw(self.seed, STRUCTURE_STREAM, structure.shape[1], self.projection_dim)


class _Blend(nn.Module):
    """PReLU of a weighted sum of unit signals. A gate on their cosines adjusts the weights."""

    def __init__(self, signals: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, signals) * signals**-0.5)
        self.slope = nn.Parameter(torch.full((outputs,), 0.25))
        self.gate = nn.Sequential(
            nn.Linear(signals**2 + 1, 32), nn.Tanh(), nn.Linear(32, outputs * signals)
        )
        with torch.no_grad():
            for parameter in self.gate[-1].parameters():
                parameter.mul_(0.1)

    def forward(self, signals: list[Tensor], degrees: Tensor, channels: int) -> Tensor:
        """Signals are [n, a multiple of `channels`]. They are stacked a block of rows at a time."""
        outputs = []
        blocks = (each.split(_BLOCK_ROWS) for each in (degrees, *signals))
        for degree, *parts in zip(*blocks, strict=True):
            stack = torch.cat(parts, 1).unflatten(1, (-1, channels))  # [rows, signals, h]
            products = stack @ stack.mT / channels
            unit = (products.diagonal(dim1=1, dim2=2) + 1e-4).rsqrt()[:, None]
            evidence = torch.cat([(products * unit * unit.mT).flatten(1), degree], 1)
            weight = self.weight + self.gate(evidence).unflatten(1, self.weight.shape)
            outputs.append(torch.prelu((weight * unit) @ stack, self.slope).flatten(1))
        return torch.cat(outputs)

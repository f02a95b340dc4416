"""An encoder's output on one large graph, block after block, without gradients.

The operators stay on the host, where the sparse products run. Blocks go to the encoder's device.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from ...core import memmap
from ...core.tensors import dense
from ...operators.factors import projected
from ...operators.operators import Operators
from ...ops import backends
from ...ops.products import gram, linear
from ...ops.sparse import SparseMatrix
from ..encoder import Encoder
from ..model import AllIn
from ..shared import ChannelShared
from .stack import ChunkedStack, row_spans

Signal = Callable[[slice], Tensor]  # gives these rows, on the encoder's device


def forward_chunks(encoder: Encoder, operators: Operators) -> Iterator[Tensor]:
    """The output of an `AllIn` or a channel-shared encoder, chunk after chunk."""
    if isinstance(encoder, AllIn):
        return ChunkedStack(encoder, operators).states()
    assert isinstance(encoder, ChannelShared)
    return _SharedRounds(encoder, operators).states()


class _SharedRounds:
    """`ChannelShared.forward` by blocks. Sparse products go to files, and the rest is not kept."""

    def __init__(self, encoder: ChannelShared, operators: Operators) -> None:
        self.encoder, self.operators, self.graph = encoder, operators, operators.graph
        self.device, self.channels = encoder.projection_seed.device, encoder.projection_dim
        self.backend = backends.choose(encoder.backend, self.device, torch.float32)[0]
        self.degrees = self.graph.log_degrees()

    def states(self) -> Iterator[Tensor]:
        encoder, operators = self.encoder, self.operators
        means = self.graph.neighbour_mean(torch.float32)
        h = memmap.spilled(self._blended(encoder.first, self._first_signals(means)))
        signals: list[Signal] = [lambda rows: h[rows].to(self.device)]
        for state in h.split(self.channels, 1) if encoder.propagates else ():
            signals.append(self._stored(means.times(memmap.loaded(state), operators.backend)))
        if encoder.has_covariances:
            signals.append(self._covariance(operators.factors[0], h, min(1, encoder.hops)))
        return self._blended(encoder.second, signals)

    def _first_signals(self, means: SparseMatrix) -> list[Signal]:
        encoder, operators, graph = self.encoder, self.operators, self.graph
        x, c, has_edges = dense(operators.x), operators.projection, operators.edge_attr is not None
        assert c is not None
        r, sums = projected(x, c, operators.backend)
        mean = graph.ranks.sum(sums) / graph.total_nodes
        zeros = self._constant(torch.zeros_like(mean))
        signals = [self._product(x, c), self._constant(mean), zeros]
        if operators.edge_projection is not None:
            signals[2] = self._product(operators.edge_means(x.dtype), operators.edge_projection)
        signals += map(self._stored, encoder.spread(r, means, operators))
        if encoder.has_covariances:
            (of_nodes, *of_edges), hops = operators.factors, encoder.hops
            signals += [self._covariance(of_nodes, r, hop) for hop in range(hops + 1)]
            signals.append(self._covariance(of_edges[0], r, min(1, hops)) if has_edges else zeros)
        if encoder.walk_length:
            del r
            signals.append(self._product(*encoder.structure(operators, self.degrees)))
        return signals

    def _blended(self, blend: torch.nn.Module, signals: list[Signal]) -> Iterator[Tensor]:
        for rows in self._spans():
            degrees = self.degrees[rows].to(self.device)
            yield blend([signal(rows) for signal in signals], degrees, self.channels)

    def _spans(self) -> Iterator[slice]:
        return row_spans(len(self.degrees), 4 * self.channels, self.device)

    def _constant(self, row: Tensor) -> Signal:
        row = row.to(self.device, torch.float32)
        return lambda rows: row.expand(rows.stop - rows.start, -1)

    def _stored(self, matrix: Tensor) -> Signal:
        kept = memmap.spilled(memmap.blocks(matrix))
        return lambda rows: kept[rows].to(self.device)

    def _product(self, left: Tensor, right: Tensor) -> Signal:
        right = right.to(self.device)
        return lambda rows: linear(left[rows].to(self.device), right, self.backend)

    def _covariance(self, factors: Tensor, h: Tensor, hop: int) -> Signal:
        f = factors.tensor_split(self.encoder.hops + 1, 1)[hop]
        total = torch.zeros(f.shape[1], h.shape[1], dtype=torch.float64)
        for rows in self._spans():
            part = gram(f[rows].to(self.device), h[rows].to(self.device), 1, self.backend)
            total += part[0].cpu()
        return self._product(f, self.graph.ranks.sum(total.float()))

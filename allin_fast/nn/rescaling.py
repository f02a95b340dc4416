"""Operators that first bring each graph's features to a common scale, for pre-trained encoders.

Statistics are taken for each graph, so that its output never depends on the rest of its batch.
"""

import torch
from torch import Tensor

from allin_kernels.layout import widest_float

from ..core.tensors import dense, sum_by
from ..graph.base import GraphLike
from ..operators.operators import Operators


class RescaledOperators(Operators):
    def sorted_x(self) -> Tensor:
        return _rescaled(dense(super().sorted_x()), self.graph)

    def edge_means(self, dtype: torch.dtype) -> Tensor:
        return _rescaled(super().edge_means(dtype), self.graph)


def _rescaled(x: Tensor, graph: GraphLike) -> Tensor:
    """Z-scores each column, but only divides a 0/1, constant or mostly zero one by its peak."""
    batching = graph.batching
    owner = x.new_zeros(len(x), dtype=torch.int64) if batching is None else batching.graph_of.long()
    sizes = owner.bincount(minlength=1)[:, None].clamp(min=1)

    def means(values: Tensor) -> Tensor:
        return (sum_by(owner, values.to(widest_float(x.device)), len(sizes)) / sizes)[owner]

    def scaled(block: Tensor) -> Tensor:
        peak = block.new_zeros(len(sizes), block.shape[1])
        peak = peak.scatter_reduce(0, owner[:, None].expand_as(block), block.abs(), "amax")
        unit = block.to(widest_float(x.device)) / peak.where(peak > 0, 1)[owner]
        centred = unit - means(unit)
        variance = means(centred.square())
        keeps_zeros = (means((unit != 0) & (unit != 1)) == 0) | (means(unit == 0) > 0.5)
        keeps_zeros |= variance < 1e-12
        return unit.where(keeps_zeros, centred * variance.where(~keeps_zeros, 1).rsqrt()).to(
            x.dtype
        )

    return torch.cat([scaled(block) for block in x.split(max(1, 2**22 // max(1, len(x))), 1)], 1)

"""The operators of the default network, which has one covariance or none."""

from typing import Self

import torch
from torch import Tensor

from ..ops.sparse import SparseMatrix
from .operators import Operators
from .whitening import whitened_factors


class LastHopOperators(Operators):
    """I, A and Kₖ, without the covariances of the earlier hops."""

    labels: Tensor | None = None  # the known labels, as features of each node

    @property
    def covariance_hops(self) -> range:
        return range(self.hops, self.hops + 1)

    def with_labels(self, labels: Tensor | None) -> Self:
        """Labels reach only the first layer, so nothing needs to be prepared again."""
        return self._with(labels=labels, cache=self.cache)

    def _factors_of(self, x: Tensor | SparseMatrix, c: Tensor | None, dtype: torch.dtype) -> Tensor:
        if self.scale != "whitened":
            return super()._factors_of(x, c, dtype).tensor_split(self.hops + 1, 1)[-1].contiguous()
        with torch.autocast(self.graph.device.type, enabled=False):
            about = self.adjacency_matrix, self.graph, self.hops, self.backend
            return whitened_factors(x, c, *about, only_last=True)


class LocalOperators(LastHopOperators):
    """I and A alone."""

    def _factors_of(self, x: Tensor | SparseMatrix, c: Tensor | None, dtype: torch.dtype) -> Tensor:
        return torch.empty(self.graph.num_nodes, 0, dtype=dtype, device=self.graph.device)

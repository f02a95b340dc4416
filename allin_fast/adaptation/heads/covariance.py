"""A head on the leading components of one group's covariance K.

K needs no labels, so it comes from every row. It tells a head with few labels which directions
are not noise.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from allin_kernels.layout import widest_float

from ...core import memmap
from ...ops.products import gram, linear
from .head import Fitted, Problem
from .regression import UNFITTED, Ridge

LEADING, _RIDGE = 64, 4.0  # components, and λ as a multiple of the mean eigenvalue


@dataclass(frozen=True)
class Covariance(Ridge):
    kind = "covariance"

    basis: Tensor  # B, such that X B is K (K + λ)⁻¹ X in its leading components

    @classmethod
    def fit(cls, names: list[str], problem: Problem, **options: Any) -> Fitted:
        group = problem.groups[names[0]]
        wide = widest_float(group.device)
        squares = sum(gram(b, b, 1, problem.backend)[0].to(wide) for b in memmap.blocks(group))
        values, vectors = torch.linalg.eigh(problem.partition.ranks.sum(torch.as_tensor(squares)))
        gains = values / (values + _RIDGE * values.mean() + 1e-12)
        return cls(*UNFITTED, (vectors * gains)[:, -LEADING:].float()).fitted(names, problem)

    def features(self, rows: Tensor, backend: str) -> Tensor:
        rows = linear(rows, self.basis, backend)
        return rows / (rows.norm(dim=1, keepdim=True) + 1e-2)

    def pulled_back(self, pulls: Tensor, rows: Tensor, backend: str) -> Tensor:
        """The length is held fixed, or a row that is scaled as a whole would have no cause."""
        return pulls / ((rows @ self.basis).norm(dim=1, keepdim=True) + 1e-2) @ self.basis.T

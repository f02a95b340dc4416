"""A head with a Laplacian kernel, through Nyström features: the likeness to some training rows."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from allin_kernels.layout import widest_float

from ...ops.products import linear
from .head import Fitted, Problem, joined
from .regression import UNFITTED, Ridge


def landmarks_for(level: str, labels: int) -> int:
    """A kernel head costs their square for each label. Graphs come in fewer rows than nodes."""
    return 2048 if level == "graph" else min(1024, max(768, labels // 4))


@dataclass(frozen=True)
class Kernel(Ridge):
    """It may take only a `share` of the landmarks. It is exact if every training row is one."""

    kind = "kernel"

    landmarks: Tensor  # rows of the joined groups, divided by `bandwidth`
    bandwidth: Tensor

    @classmethod
    def fit(cls, names: list[str], problem: Problem, **options: Any) -> Fitted:
        count = min(problem.left_out, int(options.get("share", 1) * problem.landmarks))
        sample = joined({name: problem.held[name][:count] for name in names}, names)
        bandwidth = (2 * (sample - sample.mean(0)).square().sum() / len(sample)).sqrt()
        # Among rows that are all alike, a narrower one would leave distances that are rounding.
        bandwidth = bandwidth.maximum(0.03 * sample.norm(dim=1).max()).clamp(min=1e-3)
        head = cls(*UNFITTED, sample / bandwidth, bandwidth)
        identity = torch.eye(len(sample), dtype=widest_float(sample.device), device=sample.device)
        factor = torch.linalg.cholesky(head.features(sample, problem.backend) + 1e-2 * identity)
        whitening = torch.linalg.solve_triangular(factor.T, identity, upper=True).float()
        return head.fitted(names, problem, whitening)

    def features(self, rows: Tensor, backend: str) -> Tensor:
        return _distances(rows / self.bandwidth, self.landmarks, backend).neg_().exp_()

    def pulled_back(self, pulls: Tensor, rows: Tensor, backend: str) -> Tensor:
        distances = _distances(rows := rows / self.bandwidth, self.landmarks, backend)
        pulls = pulls * ((-distances).exp() / distances)
        return (pulls @ self.landmarks - pulls.sum(1, keepdim=True) * rows) / self.bandwidth


def _distances(a: Tensor, b: Tensor, backend: str) -> Tensor:
    """With a floor under the root, whose slope would otherwise magnify rounding near zero."""
    squares = linear(a, -2 * b.T, backend).add_(a.square().sum(1, keepdim=True))
    return squares.add_(b.square().sum(1)).clamp_(min=0).add_(1e-3).sqrt_()

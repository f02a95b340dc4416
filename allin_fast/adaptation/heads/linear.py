"""Heads that are linear in their groups."""

from typing import Any

import torch
from torch import Tensor

from .head import Fitted, Problem
from .regression import UNFITTED, Ridge


class Linear(Ridge):
    kind = "linear"

    @classmethod
    def fit(cls, names: list[str], problem: Problem, **options: Any) -> Fitted:
        return cls(*UNFITTED).fitted(names, problem)

    def features(self, rows: Tensor, backend: str) -> Tensor:
        return rows

    def pulled_back(self, pulls: Tensor, rows: Tensor, backend: str) -> Tensor:
        return pulls


class Propagation(Linear):
    """Label propagation. One `block` of its group's columns is the prediction as it stands."""

    kind, takes_few_labels = "propagation", True

    @classmethod
    def fit(cls, names: list[str], problem: Problem, **options: Any) -> Fitted:
        rows, width = problem.held[names[0]], problem.targets.shape[1]
        columns = slice(options["block"] * width, (options["block"] + 1) * width)
        weight = torch.eye(rows.shape[1], device=rows.device)[:, columns]
        return cls(weight, weight.new_zeros(width)), rows[:, columns]

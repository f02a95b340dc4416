"""Boosted trees that learn what the stack gets wrong, from its outputs and a few columns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core import boosters
from ...core.storage import Tensors
from ...tasks.task import Task

Inputs = list[tuple[str, int]]  # groups, and how many of their first columns
_LEAST_ROWS, _MOST_CLASSES, _MOST_TREES, _PATIENCE = 100, 20, 1000, 12
_PARTS = 16  # of the rows to stop on, whose spread gives that error
_SETTINGS = {"num_leaves": 15, "learning_rate": 0.12, "feature_fraction": 0.3, "max_bin": 31}


@dataclass(frozen=True)
class Trees:
    inputs: Inputs
    text: Tensor

    @staticmethod
    def fit(
        inputs: Inputs, held: Tensors, outputs: Tensor, encoded: Tensor, train: int, task: Task
    ) -> "Trees | None":
        """On the first `train` held rows, for as long as the rest gain. None unless that gain is
        over one standard error, since the best of many rounds is always a little lucky."""
        classes = len(task.classes)
        if train < _LEAST_ROWS or classes > _MOST_CLASSES or (not classes and task.width > 1):
            return None
        first = min(train, len(encoded) * 5 // 6)  # of the rows to stop on
        booster = boosters.boosted(
            _table(inputs, held, outputs),
            encoded.flatten().numpy(),
            min(200, _MOST_TREES // task.width),
            0,
            np.arange(len(encoded)) >= first,
            (outputs.diff(dim=1) if classes == 2 else outputs).squeeze(1).numpy(),
            _PATIENCE,
            lambda_l2=5,
            min_data_in_leaf=min(20, max(3, train // 50)),
            **boosters.objective(task.name, task.width, task.metric),
            **_SETTINGS,
        )
        trees = Trees(inputs, boosters.as_tensor(booster))
        corrected = outputs + trees(held, outputs)
        gains = torch.stack(
            [
                task.loss(outputs[rows], encoded[rows]) - task.loss(corrected[rows], encoded[rows])
                for rows in torch.arange(first, len(encoded)).tensor_split(_PARTS)
            ]
        )
        return trees if gains.mean() > gains.std() / _PARTS**0.5 else None

    def __getstate__(self) -> dict[str, Any]:
        return {"inputs": self.inputs, "text": self.text}

    @cached_property
    def booster(self) -> Any:
        return boosters.from_tensor(self.text)

    def __call__(self, groups: Tensors, outputs: Tensor) -> Tensor:
        """What to add to the stack's `outputs`."""
        found = boosters.outputs(self.booster, _table(self.inputs, groups, outputs))
        return torch.from_numpy(found).to(outputs) @ self._spread(outputs)

    def slopes(self, groups: Tensors, outputs: Tensor, directions: Tensor) -> list[Tensor]:
        """For each input, and then for `outputs`. A column's share is its Shapley value."""
        table = _table(self.inputs, groups, outputs)
        shares = torch.from_numpy(self.booster.predict(table, pred_contrib=True)).float()
        shares = shares.view(len(table), -1, table.shape[1] + 1)[..., :-1]
        shares = torch.einsum("rtc,rt->rc", shares, directions @ self._spread(outputs).T)
        slopes = secants(shares, torch.from_numpy(table))
        return list(slopes.split([*(width for _, width in self.inputs), outputs.shape[1]], 1))

    def _spread(self, outputs: Tensor) -> Tensor:
        """[trees in a round, outputs]. Two classes have one tree, for their difference."""
        if outputs.shape[1] == 2:
            return outputs.new_tensor([[-0.5, 0.5]])
        return torch.eye(outputs.shape[1], device=outputs.device)


def secants(shares: Tensor, values: Tensor) -> Tensor:
    """A step has no slope, so each column's share is put over its distance from zero, its mean."""
    floor = 0.1 * values.square().mean(1, keepdim=True) + 1e-12
    return shares * values / (values.square() + floor)


def _table(inputs: Inputs, groups: Tensors, outputs: Tensor) -> np.ndarray:
    columns = [groups[name][:, :width].cpu() for name, width in inputs]
    return torch.cat([*columns, outputs.cpu()], 1).numpy()

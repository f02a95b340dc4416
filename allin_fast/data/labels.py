"""What is to be predicted, for each node, graph, link or edge, and how those rows are split."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

import torch
from torch import Tensor

# "classes": y is [rows] int64, with −1 for unlabelled.
# "binary" (0 or 1) and "regression": y is [rows, tasks] float, with NaN for unlabelled.
TaskName = Literal["classes", "binary", "regression"]


class Split(NamedTuple):
    """Row numbers."""

    train: Tensor
    valid: Tensor
    test: Tensor

    @staticmethod
    def of(parts: Any) -> "Split":
        """From 0, 1 or 2 for each row. Any other value is in no part."""
        return Split._make((torch.as_tensor(parts) == i).nonzero()[:, 0] for i in range(3))


@dataclass(frozen=True)
class Labels:
    """A row for each node, or for each graph if there are many."""

    y: Tensor
    task: TaskName = "classes"
    metric: str = "acc"  # in OGB's spelling
    splits: list[Split] = field(default_factory=list)
    folds: int = 0  # if there are any, cross-validation replaces the splits
    evaluator: str | None = None  # the OGB dataset whose evaluator scores them
    names: list[Any] = field(default_factory=list)  # of the classes, unless y holds those itself
    # Where labels were passed apart from the data: the rows that have one in the data itself, or
    # True if the data's own are another matter altogether.
    withheld: Tensor | bool = False

    @classmethod
    def none(cls, rows: int, **fields: Any) -> Self:
        return cls(torch.full((rows,), -1), **fields)

    def as_floats(self) -> Tensor:
        """[rows, tasks] in float64, with NaN for unlabelled."""
        y = self.y.double()
        return y.where(y >= 0, torch.nan)[:, None] if self.task == "classes" else y

    @property
    def is_labelled(self) -> Tensor:
        return self.y >= 0 if self.task == "classes" else ~self.y.isnan().all(1)


@dataclass(frozen=True, kw_only=True)
class LinkLabels(Labels):
    """A row for each pair of nodes, whose label says whether they are linked."""

    pairs: Tensor  # [2, rows]


class History(NamedTuple):
    """What labelled edges tell of other edges, and never of themselves."""

    labels: Tensor  # [E] float64: a class's number or a value, with NaN for unlabelled
    columns: Tensor  # [E, h], which are known only once the label is
    is_told: Tensor  # [E]: whether any of those has a value
    num_edges: int  # any edges after so many are only asked about, and are no one's history


@dataclass(frozen=True, kw_only=True)
class EdgeLabels(Labels):
    """A row for each of the graph's last edges."""

    pairs: Tensor  # [2, rows]
    history: History
    row_numbers: Tensor  # in their table

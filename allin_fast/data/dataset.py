"""What every reader returns: one graph or many, with labels and splits."""

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from .. import checks
from ..edges import edge_list, undirected
from ..errors import InputError

# "classes": y is [N] int64, with −1 for unlabelled.
# "binary" (0 or 1) and "regression": y is [N, tasks] float, with NaN for unlabelled.
Task = Literal["classes", "binary", "regression"]


class Split(NamedTuple):
    """Row numbers of nodes, or of graphs."""

    train: Tensor
    valid: Tensor
    test: Tensor


@dataclass(frozen=True)
class Dataset:
    name: str
    num_nodes: int
    edge_index: Tensor  # ids count across all the graphs
    y: Tensor
    task: Task
    metric: str  # in OGB's spelling
    x: Tensor | None = None  # integers are category codes
    edge_attr: Tensor | None = None  # likewise
    edge_weight: Tensor | None = None
    ptr: Tensor | None = None  # the nodes of each graph, if labels belong to graphs
    splits: list[Split] = field(default_factory=list)
    folds: int = 0  # cross-validate instead
    is_ogb: bool = False

    def __post_init__(self) -> None:
        try:
            edge_list(self.edge_index, self.num_nodes, self.edge_weight, "source_to_target")
            edges = self.edge_index.shape[1]
            for name, rows in ("x", self.num_nodes), ("edge_attr", edges):
                if (features := getattr(self, name)) is not None:
                    checks.float_matrix(name, features.float(), rows, None)
                    checks.finite(name, features)
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.name}: {error}") from error
        rows, unit = (
            (self.num_nodes, "nodes") if self.ptr is None else (len(self.ptr) - 1, "graphs")
        )
        if len(self.y) != rows:
            raise InputError(f"{self.name}: there are {len(self.y)} labels for {rows} {unit}")
        if self.y.isinf().any():
            raise InputError(f"{self.name}: y has infinite values; NaN means unlabelled")
        if self.task == "classes" and (self.y < -1).any():
            raise InputError(f"{self.name}: y has the class {self.y.min()}; -1 means unlabelled")
        for split in self.splits:
            listed = torch.cat(split)
            if len(listed) and (listed.min() < 0 or listed.max() >= rows):
                raise InputError(f"{self.name}: a split has ids out of range for {rows} {unit}")
            if repeats := len(listed) - len(listed.unique()):
                raise InputError(f"{self.name}: {repeats} {unit} are in two parts of one split")

    @property
    def is_labelled(self) -> Tensor:
        return self.y >= 0 if self.task == "classes" else ~self.y.isnan().all(1)

    def undirected(self) -> "Dataset":
        """Edge features must be numbers by now, since they are averaged."""
        edges = undirected(self.edge_index, self.num_nodes, self.edge_weight, self.edge_attr)
        return replace(self, edge_index=edges[0], edge_weight=edges[1], edge_attr=edges[2])

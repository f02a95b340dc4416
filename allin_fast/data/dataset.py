"""What every reader returns: a graph, and labels that fit it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..graph.edges import edge_list
from .graph_data import GraphData
from .labels import EdgeLabels, Labels, LinkLabels

_MOST_LABEL = 1e100


@dataclass(frozen=True)
class Dataset:
    graph: GraphData
    labels: Labels

    def __post_init__(self) -> None:
        try:
            self._check()
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.name}: {error}") from error

    def _check(self) -> None:
        y, task, rows, unit = self.labels.y, self.labels.task, self.rows, f"{self.level}s"
        if self.pairs is not None:
            edge_list(self.pairs, self.graph.num_nodes, None, "source_to_target")
        if len(y) != rows:
            raise ValueError(f"there are {len(y)} labels for {rows} {unit}")
        if y.isinf().any():
            raise ValueError("y has infinite values; NaN means unlabelled")
        if task == "regression" and (is_huge := y.double().abs() > _MOST_LABEL).any():
            raise ValueError(f"the label {y[is_huge][0]:g} is too large to square")
        if task == "classes" and (y < -1).any():
            raise ValueError(f"y has the class {y.min()}; -1 means unlabelled")
        for split in self.labels.splits:
            listed = torch.cat(split)
            if len(listed) and (listed.min() < 0 or listed.max() >= rows):
                raise ValueError(f"a split has ids out of range for {rows} {unit}")
            if repeats := len(listed) - len(listed.unique()):
                raise ValueError(f"{repeats} {unit} are in two parts of one split")

    @staticmethod
    def unlabelled(graph: GraphData, pairs: Tensor | None = None) -> "Dataset":
        """With a row for each node or graph, or for each of these pairs."""
        if pairs is None:
            return Dataset(graph, Labels.none(graph.rows))
        return Dataset(graph, LinkLabels.none(pairs.shape[1], pairs=pairs))

    @property
    def name(self) -> str:
        return self.graph.name

    @property
    def level(self) -> str:
        if self.pairs is not None:
            return "edge" if isinstance(self.labels, EdgeLabels) else "link"
        if self.graph.questions is not None:
            return "question"
        return "node" if self.graph.ptr is None else "graph"

    @property
    def is_linked(self) -> bool:
        """Whether there is anything for --no-graph to leave out."""
        questions = self.graph.questions
        if questions is None:
            return self.graph.num_edges > 0
        return not all(each.is_own for each in questions.signals)

    @property
    def pairs(self) -> Tensor | None:
        return self.labels.pairs if isinstance(self.labels, LinkLabels | EdgeLabels) else None

    @property
    def rows(self) -> int:
        return self.graph.rows if self.pairs is None else self.pairs.shape[1]

    @property
    def labelled_kinds(self) -> list[str] | None:
        """The kinds of node that get predictions. None stands for all the rows."""
        kinds, is_labelled = self.graph.nodes.kinds, self.labels.is_labelled
        if kinds is None or self.level != "node" or not is_labelled.any():
            return None
        return sorted(set(kinds[is_labelled.numpy()]))

    def is_of(self, kinds: list[str] | None) -> np.ndarray:
        """For each row."""
        if kinds is None or self.graph.nodes.kinds is None or self.level != "node":
            return np.ones(self.rows, bool)
        return np.isin(self.graph.nodes.kinds, kinds)

    def with_labels(self, **changes: Any) -> "Dataset":
        return replace(self, labels=replace(self.labels, **changes))

"""A cell's effect is its slope times its distance from its column's mean. These are their sums."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from ..core.tensors import dense
from ..data.graph_data import Edges, GraphData
from ..data.preprocessing import Preprocessor
from ..data.relations import with_relation_means
from .columns import Columns
from .sensitivity import Sensitivity


class Sums(NamedTuple):
    by_source: list[float]  # in the order of `SHARES`
    by_column: np.ndarray
    sizes: np.ndarray  # of each column: that of its effect, or of its largest in one node
    by_word: dict[tuple[str, str], float]
    by_neighbour: np.ndarray  # [n]


def weighted(sums: list[Sums], weights: list[float]) -> Sums:
    """Those of a weighted sum of models."""
    by_word: dict[tuple[str, str], float] = defaultdict(float)
    for each, weight in zip(sums, weights, strict=True):
        for word, effect in each.by_word.items():
            by_word[word] += weight * effect

    def total(name: str) -> np.ndarray:
        return np.tensordot(weights, [getattr(each, name) for each in sums], 1)

    by_source = total("by_source").tolist()
    return Sums(by_source, total("by_column"), total("sizes"), by_word, total("by_neighbour"))


class Effects:
    def __init__(self, inputs: Preprocessor, as_read: GraphData | None, scaled: GraphData) -> None:
        assert scaled.nodes.x is not None
        self.columns = Columns(inputs, scaled)
        self.x, self.with_means = dense(scaled.nodes.x), None
        self.history = inputs.history
        if as_read is not None and self.history is not None:
            count = len(inputs.scalings["as_of"].gain)
            self.rest = self.x[:, -count:] - self.x[:, -count:].mean(0)
            self.x = self.x[:, : self.history["own"]].clone().requires_grad_()
            seen = as_read if inputs.with_edges else replace(as_read, edges=Edges.none())
            self.with_means = inputs.as_of(seen).with_means(self.x)
        elif as_read is not None and inputs.relations:
            width = self.x.shape[1] // (1 + len(inputs.relations) * (1 + inputs.directed))
            self.x = self.x[:, :width].clone().requires_grad_()
            self.with_means = with_relation_means(self.x, as_read, inputs.directed)
        # A word is measured from its absence, so that those named are ones that a reader can see.
        x = self.x.detach()
        self.distances = x if scaled.nodes.x.is_sparse else x - x.mean(0)
        self.mean = self.distances.mean(0)

    def on(self, row: int, sensitivity: Sensitivity) -> Sums:
        slopes, labels, structure, by_label, by_codes = sensitivity
        if self.history is not None:  # earlier labels and the structure came as features
            slopes, of_rest = slopes.tensor_split([-self.rest.shape[1]], 1)
            parts = (of_rest[row] * self.rest[row]).tensor_split([self.history["labels"]])
            labels, structure = labels + float(parts[0].sum()), structure + float(parts[1].sum())
        if self.with_means is not None:  # those by each kind of edge are the neighbours' features
            (slopes,) = torch.autograd.grad(self.with_means, self.x, slopes, retain_graph=True)
        cells = slopes * self.distances
        by_node, cells = cells.sum(1) - slopes @ self.mean, self.columns.totals(cells)
        if by_codes is not None:
            cells[row, self.columns.of_codes] += by_codes
            by_node[row] += by_codes.sum()
        by_column = cells.sum(0)
        sizes = torch.stack([by_column, cells.amax(0), cells.amin(0)]).abs().amax(0).numpy()
        own, by_node[row] = float(by_node[row]), 0
        by_source = [own, float(by_node.sum()), labels, structure]
        if not self.columns.width:  # these features were made from the edges
            by_source = [0, 0, labels, structure + sum(by_source[:2])]
        if by_label is not None:  # and then tell less of a neighbour than its label does
            by_node = by_node * bool(self.columns.width) + by_label
            by_node[row] = 0
        return Sums(
            by_source, by_column.numpy(), sizes, self.columns.words(slopes), by_node.numpy()
        )

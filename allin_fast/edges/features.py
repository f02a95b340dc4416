"""What trees see of an edge: its columns, its ends, and the history of other edges."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..core.memory import require_memory
from ..core.progress import progress
from ..data.dataset import Dataset
from ..data.graph_data import GraphData
from ..data.labels import EdgeLabels, History
from ..data.tables.ids import normal_form
from .history import Events, category_features, history_features
from .model import NodeFeatures
from .products import inner_products

_FOLDS = 10
MOST_AVERAGED = 8  # of the classes, and of the edges' own columns
_LARGEST = 1e30  # features must fit float32


@dataclass(frozen=True)
class EdgeFeatures:
    nodes: NodeFeatures
    facts: dict[str, Any]
    seed: int

    def of(self, dataset: Dataset, shown: Tensor | None = None) -> np.ndarray:
        """[ways, rows, features]: without direction, each edge is also seen from its other end.

        Only the labels of the edges `shown` are history, or else all.
        """
        graph, labels = dataset.graph, dataset.labels
        assert isinstance(labels, EdgeLabels)
        x, attr = self.nodes(nodes_of(graph)), edge_columns(graph)
        first, ways = graph.num_edges - dataset.rows, 2 - self.facts["is_oriented"]
        averaged = min(attr.shape[1], MOST_AVERAGED) + labels.history.columns.shape[1]
        width = 100 + 20 * (averaged + len(self.facts["averaged"])) + attr.shape[1]
        width += 0 if x is None else 2 * x.shape[1]
        advice = "Use fewer edges, or fewer columns."
        require_memory(10 * ways * dataset.rows * width, f"labelling {dataset.name}", advice)
        found = []
        for pairs in (labels.pairs.numpy(), labels.pairs.numpy()[::-1])[:ways]:
            blocks = [np.zeros((dataset.rows, 1)), attr[first:]]  # trees need a column
            if x is not None:
                unit = normalize(x).numpy()
                blocks += [*x.numpy()[pairs], inner_products(unit, unit, pairs)[:, None]]
            blocks.append(self._history(graph, labels.history, pairs, attr, shown))
            found.append(np.concatenate(blocks, 1, dtype=np.float32))
        return np.stack(found)

    def _history(
        self,
        graph: GraphData,
        history: History,
        pairs: np.ndarray,
        attr: np.ndarray,
        shown: Tensor | None,
    ) -> np.ndarray:
        labels, columns, is_told, count = history
        is_labelled, first = ~labels.isnan(), graph.num_edges - pairs.shape[1]
        masks = [np.ones(count, bool), is_labelled.numpy(), (is_told & ~is_labelled).numpy()]
        if shown is not None:
            masks[1] = masks[1] & np.isin(np.arange(count), shown)
        classes, columns = torch.tensor(self.facts["averaged"]), columns.clamp(-_LARGEST, _LARGEST)
        values = labels[:, None] == classes if len(classes) else labels[:, None]
        told = torch.cat([values, columns], 1).clamp(-_LARGEST, _LARGEST)
        is_timed, ends = graph.edges.time is not None, graph.edges.index.numpy()[:, :count]
        times = np.asarray(graph.edges.time) if is_timed else np.zeros(graph.num_edges)
        codes = self._codes(graph, ends, slice(count))
        carried = [attr[:count, :MOST_AVERAGED], told.numpy(), columns.numpy()]
        delay, until = (graph.schema.delay, graph.schema.until) if graph.schema else (0, None)
        if until is not None:
            masks[1:] = [each & (times[:count] <= until) for each in masks[1:]]
        # An edge is known at once, but its label and what comes with that only after the delay.
        waits = zip(carried, (0, delay, delay), strict=True)
        past = [Events(ends, times[:count] + wait, each, codes) for each, wait in waits]
        codes = self._codes(graph, pairs, slice(first, None))
        asked = Events(pairs, times[first:] + (not is_timed), attr[first:, :0], codes)

        def describe(is_seen: np.ndarray | bool, asked: Events) -> np.ndarray:
            seen = [each.at(mask & is_seen) for each, mask in zip(past, masks, strict=True)]
            blocks = [category_features(seen[1], asked)]
            if self.nodes.preprocessor.with_edges:
                seen = seen[: 2 + self.facts["has_unlabelled_history"]]
                is_oriented = self.facts["is_oriented"]
                blocks.append(history_features(seen, asked, graph.num_nodes, is_oriented, is_timed))
            return np.concatenate(blocks, 1)

        if is_timed or not (self.nodes.preprocessor.with_edges or codes.size):
            return describe(True, asked)

        # An edge sees none of its own fold, which holds every edge between its two nodes.
        folds, blocks = self._folds(graph), []
        for fold in progress(range(_FOLDS), "hiding labels", "fold"):
            blocks.append(describe(folds[:count] != fold, asked.at(folds[first:] == fold)))
        return np.concatenate(blocks)[folds[first:].argsort(kind="stable").argsort()]

    def _codes(self, graph: GraphData, pairs: np.ndarray, rows: slice) -> np.ndarray:
        """Of these rows of the edges, which join these pairs."""
        found = [np.zeros((pairs.shape[1], 0), np.int64)]
        if graph.edges.codes is not None:
            found.append(graph.edges.codes.values[rows].numpy())
        if graph.nodes.codes is not None:
            found += list(graph.nodes.codes.values.numpy()[pairs])
        return np.concatenate(found, 1)

    def _folds(self, graph: GraphData) -> np.ndarray:
        """By the ends' ids, and so the same in any table."""
        names = pd.util.hash_array(normal_form(graph.nodes.ids).to_numpy(object))
        sums = names[graph.edges.index.numpy()].sum(0) + np.uint64(self.seed)
        return pd.util.hash_array(sums) % _FOLDS


def nodes_of(graph: GraphData) -> GraphData:
    """For the preprocessor. Trees take the edges' columns as they are."""
    return graph.with_edges(attr=None, relations={})


def edge_columns(graph: GraphData) -> np.ndarray:
    """[E, columns]: plain numbers first, then the columns of categories and texts."""
    if graph.edges.attr is None:
        return np.zeros((graph.num_edges, 0))
    names = [feature.name for feature in graph.edges.features]
    widths = Counter(names)
    order = np.argsort([widths[name] for name in names], kind="stable")
    return graph.edges.attr.numpy()[:, order].clip(-_LARGEST, _LARGEST)

"""A model of labels on edges, from each edge's columns, its ends, and other edges' history."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..core.boosters import objective, outputs
from ..core.memory import require_memory
from ..core.progress import progress
from ..data.dataset import Dataset
from ..data.graph_data import GraphData
from ..data.labels import EdgeLabels, History, Split
from ..data.leaks import notice_edge_leaks
from ..data.preprocessing import Preprocessor
from ..data.splits import carved
from ..data.tables.table import as_text
from ..distributed.ranks import ALONE, Ranks
from ..tasks.predictions import Predictions
from ..tasks.task import Task
from ..tasks.thresholds import decision_offsets
from .history import Events, history_features
from .model import RANK, EdgeModel, NodeFeatures
from .products import inner_products
from .trees import boosted

_ROUNDS, _RATE, _FOLDS = 600, 0.05, 10
_MOST_AVERAGED = 8  # of the classes, and of the edges' own columns
_LARGEST = 1e30  # features must fit float32


class LabelModel(EdgeModel):
    level = "edge"

    @staticmethod
    def fit(
        dataset: Dataset, split: Split, preprocessor: Preprocessor, seed: int
    ) -> tuple["LabelModel", Predictions, np.ndarray]:
        """With predictions and features for all the edges. The validation edges first choose the
        number of trees, and are predicted then; after that they are learned from too."""
        notice_edge_leaks(dataset, split)
        task, known = Task.fit(dataset, split.train), torch.cat(split[:2])
        nodes = NodeFeatures.fit(_nodes_of(dataset.graph), preprocessor, RANK, seed)
        ends, averaged = dataset.graph.edges.index[:, split.train], task.classes[1:]
        if task.width > 2:
            frequent = (
                dataset.labels.y[split.train].bincount().argsort(descending=True, stable=True)
            )
            averaged = frequent[:_MOST_AVERAGED].tolist()
        facts: dict[str, Any] = {
            "is_oriented": preprocessor.directed or not torch.isin(*ends).any(),
            "averaged": averaged,  # the classes whose shares are history
        }
        shown = None if dataset.graph.edges.time is not None else split.train
        x = _Features(nodes, facts, seed).of(dataset, shown)

        if task.classes:
            known = known[torch.isin(dataset.labels.y[known], torch.tensor(task.classes))]
        valid = split.valid if len(split.valid) else carved(dataset, split.train, seed)
        is_valid, y = (
            torch.isin(known, valid),
            task.encode(dataset.labels.y[known]).reshape(len(known)),
        )
        rows, ways = x[:, known.numpy()].reshape(-1, x.shape[2]), len(x)
        how = {"learning_rate": _RATE, **objective(task.name, task.width, task.metric)}
        data = rows, np.tile(y, ways)
        first = boosted(*data, _ROUNDS, seed, np.tile(is_valid, ways), **how)
        trees = boosted(*data, max(1, first.current_iteration()), seed, **how)

        model = LabelModel(nodes, task, first, seed, facts)
        facts["offsets"] = [0.0] * task.width
        if task.classes and is_valid.any():
            logits = model.logits(x[:, known[is_valid].numpy()]).float()
            facts["offsets"] = decision_offsets(logits, y[is_valid], task.metric).tolist()
        held_out, model = model.logits(x[:, split.valid.numpy()]), replace(model, trees=trees)
        logits = model.logits(x).index_put_((split.valid,), held_out)
        return model, task.predictions(logits, torch.tensor(facts["offsets"])), x[0]

    def predict(
        self, dataset: Dataset, allow_new_graph: bool = False, ranks: Ranks = ALONE
    ) -> Predictions:
        logits = self.logits(_Features(self.nodes, self.facts, self.seed).of(dataset))
        return self.task.predictions(logits, torch.tensor(self.facts["offsets"]))

    def logits(self, x: np.ndarray) -> Tensor:
        """[rows, task.width], as the mean over the ways of [ways, rows, features]."""
        found = np.mean([outputs(self.trees, way) for way in x], 0)
        return torch.from_numpy(np.pad(found, ((0, 0), (self.task.width - found.shape[1], 0))))


@dataclass(frozen=True)
class _Features:
    nodes: NodeFeatures
    facts: dict[str, Any]
    seed: int

    def of(self, dataset: Dataset, shown: Tensor | None = None) -> np.ndarray:
        """[ways, rows, features]: without direction, each edge is also seen from its other end.

        Only the labels of the edges `shown` are history, or else all.
        """
        graph, labels = dataset.graph, dataset.labels
        assert isinstance(labels, EdgeLabels)
        x, attr = self.nodes(_nodes_of(graph)), _edge_columns(graph)
        first, ways = graph.num_edges - dataset.rows, 2 - self.facts["is_oriented"]
        averaged = min(attr.shape[1], _MOST_AVERAGED) + labels.history.columns.shape[1]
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
            if self.nodes.preprocessor.with_edges:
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
        labels, columns, count = history
        is_labelled = ~labels.isnan()
        if shown is not None:
            is_labelled &= torch.isin(torch.arange(count), shown)
        classes = torch.tensor(self.facts["averaged"])
        values = labels[:, None] == classes if len(classes) else labels[:, None]
        told = torch.cat([values, columns], 1).clamp(-_LARGEST, _LARGEST)
        is_timed = graph.edges.time is not None
        times = np.asarray(graph.edges.time) if is_timed else np.zeros(graph.num_edges)
        ends = graph.edges.index.numpy()[:, :count]
        edges = Events(ends, times[:count], attr[:count, :_MOST_AVERAGED])
        labelled, first = edges._replace(values=told.numpy()), graph.num_edges - pairs.shape[1]
        asked = Events(pairs, times[first:] + (not is_timed), attr[first:, :0])
        is_oriented, nodes = self.facts["is_oriented"], graph.num_nodes
        describe = partial(
            history_features, count=nodes, is_oriented=is_oriented, is_timed=is_timed
        )
        if is_timed:
            return describe(edges, labelled.at(is_labelled.numpy()), asked)

        # An edge sees none of its own fold, which holds every edge between its two nodes.
        folds, blocks = self._folds(graph), []
        for fold in progress(range(_FOLDS), "hiding labels", "fold"):
            is_seen = folds[:count] != fold
            others = edges.at(is_seen), labelled.at(is_seen & is_labelled.numpy())
            blocks.append(describe(*others, asked.at(folds[first:] == fold)))
        return np.concatenate(blocks)[folds[first:].argsort(kind="stable").argsort()]

    def _folds(self, graph: GraphData) -> np.ndarray:
        """By the ends' ids, and so the same in any table."""
        names = pd.util.hash_array(as_text(graph.nodes.ids).str.strip().to_numpy(object))
        sums = names[graph.edges.index.numpy()].sum(0) + np.uint64(self.seed)
        return pd.util.hash_array(sums) % _FOLDS


def _nodes_of(graph: GraphData) -> GraphData:
    """For the preprocessor. Trees take the edges' columns as they are."""
    return graph.with_edges(attr=None, relations={})


def _edge_columns(graph: GraphData) -> np.ndarray:
    """[E, columns]: plain numbers first, then the columns of categories and texts."""
    if graph.edges.attr is None:
        return np.zeros((graph.num_edges, 0))
    names = [feature.name for feature in graph.edges.features]
    widths = Counter(names)
    order = np.argsort([widths[name] for name in names], kind="stable")
    return graph.edges.attr.numpy()[:, order].clip(-_LARGEST, _LARGEST)

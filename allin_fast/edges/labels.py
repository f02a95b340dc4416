"""A model of labels on edges, from each edge's columns, its ends, and other edges' history."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.boosters import objective, outputs
from ..data.dataset import Dataset
from ..data.graph_data import GraphData
from ..data.labels import EdgeLabels, Split
from ..data.links import keys_of
from ..data.preprocessing import Preprocessor
from ..data.splits import carved
from ..distributed.ranks import ALONE, Ranks
from ..tasks.predictions import Predictions
from ..tasks.task import Task
from ..tasks.thresholds import decision_offsets
from .features import MOST_AVERAGED, EdgeFeatures, edge_columns, nodes_of
from .model import RANK, EdgeModel, NodeFeatures
from .trees import boosted
from .trend import beyond, fit_trend

_ROUNDS, _RATE = 600, 0.05
log = logging.getLogger(__name__)


class LabelModel(EdgeModel):
    level = "edge"

    @staticmethod
    def fit(
        dataset: Dataset, split: Split, preprocessor: Preprocessor, seed: int
    ) -> tuple["LabelModel", Predictions, np.ndarray]:
        """With predictions and features for all the edges. The validation edges first choose the
        number of trees, and are predicted then; after that they are learned from too."""
        labels = dataset.labels
        assert isinstance(labels, EdgeLabels)
        _notice_twins(dataset.graph, split)
        task, known = Task.fit(dataset, split.train), torch.cat(split[:2])
        nodes = NodeFeatures.fit(nodes_of(dataset.graph), preprocessor, RANK, seed)
        ends, averaged = dataset.graph.edges.index[:, split.train], task.classes[1:]
        if task.width > 2:
            frequent = labels.y[split.train].bincount().argsort(descending=True, stable=True)
            averaged = frequent[:MOST_AVERAGED].tolist()
        facts: dict[str, Any] = {
            "is_oriented": preprocessor.directed or not torch.isin(*ends).any(),
            "averaged": averaged,  # the classes whose shares are history
            "has_unlabelled_history": bool((labels.history.is_told & ~labels.is_labelled).any()),
        }
        shown = None if dataset.graph.edges.time is not None else split.train
        x = EdgeFeatures(nodes, facts, seed).of(dataset, shown)

        if task.classes:
            known = known[torch.isin(labels.y[known], torch.tensor(task.classes))]
        valid = split.valid if len(split.valid) else carved(dataset, split.train, seed)
        is_valid = torch.isin(known, valid)
        y = task.encode(labels.y[known]).reshape(len(known))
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
        facts["trend"], attr = None, edge_columns(dataset.graph)
        if task.name == "regression":
            facts["trend"] = fit_trend(attr[known.numpy()], y)
            logits += beyond(facts["trend"], attr)
        return model, task.predictions(logits, torch.tensor(facts["offsets"])), x[0]

    def predict(
        self, dataset: Dataset, allow_new_graph: bool = False, ranks: Ranks = ALONE
    ) -> Predictions:
        logits = self.logits(EdgeFeatures(self.nodes, self.facts, self.seed).of(dataset))
        attr = edge_columns(dataset.graph)[dataset.graph.num_edges - dataset.rows :]
        logits += beyond(self.facts["trend"], attr)
        return self.task.predictions(logits, torch.tensor(self.facts["offsets"]))

    def logits(self, x: np.ndarray) -> Tensor:
        """[rows, task.width], as the mean over the ways of [ways, rows, features]."""
        found = np.mean([outputs(self.trees, way) for way in x], 0)
        return torch.from_numpy(np.pad(found, ((0, 0), (self.task.width - found.shape[1], 0))))


def _notice_twins(graph: GraphData, split: Split) -> None:
    """Only a user's own split can part the edges between two nodes."""
    keys = keys_of(graph.edges.index, graph.num_nodes)
    twins = int(torch.isin(keys[split.test], keys[split.train]).sum())
    if twins and graph.edges.time is None:
        log.warning(
            "%d test edges join the same two nodes as a training edge. If they repeat its label, "
            "the scores are too good.",
            twins,
        )

"""`score`: one number for a fitted model on labelled data, where higher is better."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from sklearn.metrics import r2_score
from torch import Tensor

from ..data.dataset import Dataset
from ..data.splits import splits_of_run
from ..data.tables.labels import classes_among
from ..errors import InputError
from ..tasks.metrics import signed_score
from ..tasks.predictions import Predictions, class_names
from ..tasks.task import Task, with_metric


def scored_rows(model: Any, dataset: Dataset, split: int | None, allow_new_graph: bool) -> Tensor:
    """The split's test rows; or else the labelled rows that the model did not learn from."""
    if dataset.labels.splits and len(test := splits_of_run(dataset, 0, 0, split or 0)[0].test):
        return test
    labelled = dataset.labels.is_labelled.nonzero()[:, 0]
    if not len(labelled):
        raise InputError(f"{dataset.name} has no labels to score")
    if model.level != "node":
        return labelled
    learned = model.known.labels_in(dataset.graph.with_nodes(labels=None), allow_new_graph)[0]
    is_new = ~torch.isin(labelled, learned)
    if is_new.any():
        return labelled[is_new]
    warnings.warn(
        "The model learned from all these labels, so this score flatters it. "
        'metrics_["test"] is a held-out score.',
        stacklevel=3,
    )
    return labelled


def with_hidden(dataset: Dataset, rows: Tensor) -> Dataset:
    """No node sees these rows' labels. In time, one is hidden anyway until it is known."""
    if (nodes := dataset.graph.nodes).labels is None or nodes.time is not None:
        return dataset
    hidden = dataset.graph.with_nodes(labels=nodes.labels.index_fill(0, rows, torch.nan))
    return replace(dataset, graph=hidden)


def score_of(predictions: Predictions, dataset: Dataset, rows: Tensor, metric: str | None) -> float:
    """Without a `metric`, scikit-learn's own: accuracy or R²; and ROC-AUC for labels of 0 or 1."""
    if metric is None and dataset.labels.task == "regression":
        columns = zip(
            dataset.labels.y[rows].T.numpy(), predictions.values[rows].T.numpy(), strict=True
        )
        return float(np.mean([r2_score(y[~np.isnan(y)], v[~np.isnan(y)]) for y, v in columns]))
    default = "acc" if dataset.labels.task == "classes" else "rocauc"
    dataset = with_metric(dataset.with_labels(evaluator=None), metric or default)
    if (found := predictions.score(dataset.labels, rows)) is None:
        raise InputError(
            f"{dataset.labels.metric} is undefined here: the labels are all of one class"
        )
    return signed_score(dataset.labels.metric, found)


def in_classes_of(dataset: Dataset, task: Task) -> Dataset:
    """With its classes numbered as a model's are. Those that the model lacks come last."""
    if dataset.labels.task != "classes" or not (fitted := task.classes):
        return dataset
    y = dataset.labels.y.clone()
    own, places = y[y >= 0].unique(return_inverse=True)
    at = classes_among(class_names(task.names, fitted), class_names(dataset.labels.names, own))
    found = [fitted[each] if each >= 0 else max(fitted) + 1 + i for i, each in enumerate(at)]
    y[y >= 0] = y.new_tensor(found)[places]
    return dataset.with_labels(y=y)

"""The guess that any model must beat: the most frequent class, or the mean."""

import torch
from torch import Tensor

from ..data.dataset import Dataset
from ..tasks.predictions import Predictions
from ..tasks.task import Binary, Task


def majority(dataset: Dataset, train: Tensor, rows: int) -> Predictions:
    """The same prediction for so many rows."""
    if dataset.level == "link":  # its training pairs are not among the dataset's rows
        return Binary(dataset.labels.metric).predictions(torch.zeros(rows, 1))
    task = Task.fit(dataset, train)
    outputs = torch.zeros(rows, task.width)
    if task.classes:
        outputs += task.encode(dataset.labels.y[train]).bincount().log()
    return task.predictions(outputs)

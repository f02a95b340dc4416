"""The labels that are passed as `y`, of any type, with any gaps."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..data.dataset import Dataset
from ..data.readers.arrays import as_array, relabelled
from ..data.tables.node_ids import rows_named
from ..data.tables.table import as_text
from ..errors import InputError
from ..tasks.predictions import class_names
from ..tasks.task import Task


def encoded(y: Any, task: str | None) -> tuple[np.ndarray, list[Any]]:
    """Numbers as `from_arrays` takes them, and the classes that they stand for, if they do."""
    if hasattr(y, "null_count") and hasattr(y, "to_list"):  # polars turns gapped integers to floats
        y = np.array(y.to_list(), object)
    is_pandas = isinstance(y, pd.Series) and not isinstance(y.dtype, np.dtype)
    y = np.array(y, object) if is_pandas or _has_text(y) else as_array(y)
    if y.ndim != 1 or y.dtype.kind in "iuf":
        return y, []
    is_known = pd.notna(y)
    known = pd.Series(y[is_known]).infer_objects()
    if known.dtype.kind == "f" or task in ("regression", "multilabel"):
        if known.dtype.kind not in "biuf":
            raise InputError(f"for task={task!r}, y must hold numbers")
        values = np.full(len(y), np.nan)
        values[is_known] = known
        return values, []
    codes = np.full(len(y), -1)
    if known.dtype.kind in "iu":
        codes[is_known] = known
        return codes, []
    if known.dtype.kind != "b" and not pd.api.types.is_string_dtype(known):
        raise InputError("y must hold numbers, booleans or text, and only one of those")
    codes[is_known], classes = pd.factorize(known, sort=True)
    return codes, classes.tolist()


def with_labels_by_id(
    dataset: Dataset, y: Mapping[Any, Any] | pd.Series, task: str | None
) -> Dataset:
    """Only these rows have labels, and there is no split."""
    dataset = Dataset.unlabelled(dataset.graph)
    cells = np.full(dataset.rows, None, object)
    rows = rows_named(dataset.graph, [node for node, _ in y.items()])
    if len(np.unique(rows)) < len(rows):
        raise InputError(f"one {dataset.level} is given two labels")
    cells[rows] = [each.item() if hasattr(each, "item") else each for _, each in y.items()]
    labels, classes = encoded(cells, task)
    return relabelled(dataset, labels, task).with_labels(names=classes)


def in_classes_of(dataset: Dataset, task: Task) -> Dataset:
    """With its classes numbered as a model's are. Those that it lacks come last."""
    if dataset.labels.task != "classes" or not (fitted := task.classes):
        return dataset
    y = dataset.labels.y.clone()
    own, places = y[y >= 0].unique(return_inverse=True)
    numbers = dict(zip(as_text(class_names(task.names, fitted)), fitted, strict=True))
    names = as_text(class_names(dataset.labels.names, own))
    found = [numbers.get(name, max(fitted) + 1 + i) for i, name in enumerate(names)]
    y[y >= 0] = y.new_tensor(found)[places]
    return dataset.with_labels(y=y)


def _has_text(y: Any) -> bool:
    """NumPy would turn a list's NaN into the text "nan"."""
    return isinstance(y, list | tuple) and any(isinstance(each, str) for each in y)

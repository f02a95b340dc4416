"""Predictions: their score, and their table under the user's own names."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from ..data.dataset import Dataset, Split
from ..errors import InputError
from .metrics import RANKING, against_the_rest, measure, score


class Predictions(NamedTuple):
    values: Tensor  # [rows, tasks]: classes, probabilities of 1, or numbers
    probabilities: Tensor | None  # [rows, classes]
    classes: list[int]

    def checked(self, dataset: Dataset) -> "Predictions":
        """Models of format 1 cap no values, so an absurd one can overflow."""
        if not (self.values if self.probabilities is None else self.probabilities).isfinite().all():
            raise InputError(
                f"the predictions for {dataset.name} overflow: a value is far too large"
            )
        return self

    def at(self, rows: Tensor) -> "Predictions":
        probabilities = None if self.probabilities is None else self.probabilities[rows]
        return Predictions(self.values[rows], probabilities, self.classes)

    def for_metric(self, metric: str) -> "Predictions":
        """Without the probabilities, which are slow to index, unless the metric needs them."""
        return self if metric in RANKING else self._replace(probabilities=None)

    def score(self, dataset: Dataset, rows: Tensor) -> float | None:
        return self.for_metric(dataset.metric).at(rows).score_as(dataset, rows)

    def scores(self, dataset: Dataset, split: Split) -> dict[str, Any]:
        return {part: self.score(dataset, getattr(split, part)) for part in ("valid", "test")}

    def score_as(self, dataset: Dataset, rows: Tensor) -> float | None:
        """Where these predictions are for those rows only."""
        if self.probabilities is None or not len(rows) or dataset.metric not in RANKING:
            return score(dataset, rows, self.values)
        columns = against_the_rest(dataset.y[rows, None], self.classes, self.probabilities)
        return measure(dataset.metric, *columns)

    def table(self) -> pd.DataFrame:
        names = ["prediction", *(f"prediction_{task}" for task in range(1, self.values.shape[1]))]
        columns = [pd.DataFrame(self.values.numpy(), columns=names)]
        if self.probabilities is not None:
            names = [f"probability_{name}" for name in self.classes]
            columns.append(pd.DataFrame(self.probabilities.float().numpy(), columns=names))
        return pd.concat(columns, axis=1)


def table_of_folds(splits: list[Split], predictions: list[Predictions]) -> pd.DataFrame:
    """One run's predictions. With folds, each row's come from the fold that tests it."""
    folds = zip(splits[1:], predictions[1:], strict=True)
    tested = [each.table().iloc[split.test.numpy()] for split, each in folds]
    table = predictions[0].table()
    if tested:
        table = pd.concat([*tested, table]).fillna(0)  # a fold may lack a rare class
        table = table[~table.index.duplicated()].sort_index()
    parts = np.full(len(table), "", dtype=object)
    for name, rows in splits[0]._asdict().items():
        parts[rows.numpy()] = name
    for split in splits[1:]:
        parts[split.test.numpy()] = "test"
    return table.assign(split=parts)


def class_names(schema: dict[str, Any] | None, classes: Any) -> np.ndarray:
    if schema is None or not schema["classes"]:
        return np.asarray(classes)
    return pd.Index(schema["classes"]).to_numpy()[np.asarray(classes)]


def with_names(table: pd.DataFrame, dataset: Dataset, kinds: list[str] | None) -> pd.DataFrame:
    """With the ids, and the classes as the user wrote them. Other `kinds` of node get gaps."""
    ids = {"id": np.arange(len(table)) if dataset.pairs is not None else dataset.row_ids}
    if dataset.history is not None:
        ids["id"] = dataset.history.row_numbers.numpy()
    if dataset.pairs is not None:
        names = np.arange(dataset.num_nodes) if dataset.ids is None else dataset.ids
        ids["source"], ids["target"] = names[dataset.pairs.numpy()]
    classes = dataset.schema["classes"] if dataset.schema else []
    headers = {f"probability_{i}": f"probability_{name}" for i, name in enumerate(classes)}
    table = table.assign(prediction=class_names(dataset.schema, table.prediction))
    if not (is_predicted := dataset.is_of(kinds)).all():
        if classes:  # or a gap would turn integers into floats
            table["prediction"] = table["prediction"].convert_dtypes()
        names = table.columns.drop("split", errors="ignore")
        table[names] = table[names].where(pd.Series(is_predicted), axis=0)
    return pd.concat([pd.DataFrame(ids), table.rename(columns=headers)], axis=1)

"""Predictions: their score, and their table under the user's own names."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from ..data.dataset import Dataset
from ..data.labels import EdgeLabels, Labels, Split
from ..errors import InputError
from .metrics import RANKING, against_the_rest, measure, score


class Predictions(NamedTuple):
    values: Tensor  # [rows, tasks]: classes, probabilities of 1, or numbers
    probabilities: Tensor | None  # [rows, classes]
    classes: list[int]

    def checked(self, name: str) -> "Predictions":
        """A model whose scaling has no bounds lets an absurd value overflow."""
        if not (self.values if self.probabilities is None else self.probabilities).isfinite().all():
            raise InputError(f"the predictions for {name} overflow: a value is far too large")
        return self

    def at(self, rows: Tensor) -> "Predictions":
        probabilities = None if self.probabilities is None else self.probabilities[rows]
        return Predictions(self.values[rows], probabilities, self.classes)

    def for_metric(self, metric: str) -> "Predictions":
        """Without the probabilities, which are slow to index, unless the metric needs them."""
        return self if metric in RANKING else self._replace(probabilities=None)

    def score(self, labels: Labels, rows: Tensor) -> float | None:
        return self.for_metric(labels.metric).at(rows).score_as(labels, rows)

    def scores(self, labels: Labels, split: Split) -> dict[str, Any]:
        return {part: self.score(labels, getattr(split, part)) for part in ("valid", "test")}

    def score_as(self, labels: Labels, rows: Tensor) -> float | None:
        """Where these predictions are for those rows only."""
        if self.probabilities is None or not len(rows) or labels.metric not in RANKING:
            return score(labels, rows, self.values)
        columns = against_the_rest(labels.y[rows, None], self.classes, self.probabilities)
        return measure(labels.metric, *columns)

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.columns())

    def columns(self) -> dict[str, Any]:
        names = ["prediction", *(f"prediction_{task}" for task in range(1, self.values.shape[1]))]
        columns = dict(zip(names, self.values.numpy().T, strict=True))
        if self.probabilities is not None:
            names = [f"probability_{name}" for name in self.classes]
            columns |= dict(zip(names, self.probabilities.float().numpy().T, strict=True))
        return columns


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


def class_names(names: list[Any], classes: Any) -> np.ndarray:
    """Without `names`, the classes stand for themselves."""
    return pd.Index(names).to_numpy()[np.asarray(classes)] if names else np.asarray(classes)


def with_names(
    table: pd.DataFrame | dict[str, Any],
    dataset: Dataset,
    names: list[Any],
    kinds: list[str] | None,
) -> pd.DataFrame:
    """With the ids, and the classes as the user wrote them. Other `kinds` of node get gaps."""
    classes = class_names(names, table["prediction"])
    ids = {"id": np.arange(len(classes)) if dataset.pairs is not None else dataset.graph.row_ids}
    if isinstance(dataset.labels, EdgeLabels):
        ids["id"] = dataset.labels.row_numbers.numpy()
    if dataset.pairs is not None:
        ids["source"], ids["target"] = dataset.graph.nodes.names[dataset.pairs.numpy()]
    if (questions := dataset.graph.questions) is not None:
        ids |= {name: cells for name, cells in questions.asked().items() if name not in table}
    headers = {f"probability_{i}": f"probability_{name}" for i, name in enumerate(names)}
    columns = {headers.get(str(name), name): cells for name, cells in table.items()}
    named = pd.DataFrame(ids | columns | {"prediction": classes})
    if not (is_predicted := dataset.is_of(kinds)).all():
        if names:  # or a gap would turn integers into floats
            named["prediction"] = named["prediction"].convert_dtypes()
        gaps = [name for name in columns if name != "split"]
        named[gaps] = named[gaps].where(pd.Series(is_predicted), axis=0)
    return named

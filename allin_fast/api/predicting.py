"""What a fitted `Transfer` or `Trainer` can tell of later data."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ..attribution.explanation import Explanation
from ..data.dataset import Dataset
from ..data.readers.arrays import as_array, relabelled
from ..errors import InputError
from ..tasks.predictions import Predictions, class_names, with_names
from .explaining import explain_nodes
from .inference import for_level, named_rows, restored, rows_for
from .inputs import PublicDataset, read_data, with_own_labels
from .runs import logged
from .scoring import in_classes_of, score_of, scored_rows, with_hidden
from .served import Served


class Predicting(BaseEstimator, ABC):
    model_: Any
    metric: str | None
    split: int | None
    verbose: bool

    @property
    def classes_(self) -> np.ndarray:
        """The classes in order, [num_classes], as in the columns of `predict_proba`."""
        return self._classes()[self._class_order()]

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The nodes' columns that became features. Arrays have no names, and so lack this."""
        check_is_fitted(self)
        if (schema := self.model_.preprocessor.schema) is None:
            raise AttributeError("feature_names_in_ needs a model that was fitted on tables")
        used = [column.name for column in schema.node_columns]
        return np.array([header for name, header in schema.headers.items() if name in used], object)

    @property
    def n_features_in_(self) -> int:
        """How many of the nodes' columns became features."""
        if hasattr(self, "feature_names_in_"):
            return len(self.feature_names_in_)
        return self.model_.preprocessor.columns["x"]

    def predict(self, data: Any, *, ids: Any = None, allow_new_graph: bool = False) -> np.ndarray:
        """Predict for each node, graph, edge, or pair of nodes.

        Args:
            data: As for `fit`. Nodes need their whole graph, old and new. Labels that have become
                known help to predict other nodes, unless they are in a validation or test split.
            ids: The nodes or graphs to give rows for, in this order. None takes all.
            allow_new_graph: Accept a graph that lacks most of the nodes that were fitted on.

        Returns:
            Classes or values, [rows] or [rows, tasks]. If nodes have kinds, the rows are those
            of the kinds that had labels.

        Raises:
            ValueError: The columns or the graph are not those of the fit.

        Examples:
            >>> Transfer().fit(data).predict(data)[:4].tolist()
            [0, 1, 0, 1]
        """
        dataset, (values, _, _) = self._predicted(data, allow_new_graph)
        task = self.model_.task
        values = (values > task.threshold).long() if task.name == "binary" else values
        return self._of_kinds(class_names(task.names, values.squeeze(1)), dataset, ids)

    def predict_table(
        self, data: Any, *, ids: Any = None, allow_new_graph: bool = False
    ) -> pd.DataFrame:
        """Predict, as a table like predictions.parquet.

        Args:
            data: As for `predict`.
            ids: As for `predict`.
            allow_new_graph: As for `predict`.

        Returns:
            A row for each node, graph, edge or pair, with its id, prediction and probabilities.

        Examples:
            >>> list(Transfer().fit(data).predict_table(data))
            ['id', 'prediction', 'probability_0', 'probability_1']
        """
        dataset, predictions = self._predicted(data, allow_new_graph)
        task = self.model_.task
        return rows_for(
            with_names(predictions.table(), dataset, task.names, task.kinds), dataset, ids
        )

    def predict_proba(
        self, data: Any, *, ids: Any = None, allow_new_graph: bool = False
    ) -> np.ndarray:
        """Predict probabilities.

        Args:
            data: As for `predict`.
            ids: As for `predict`.
            allow_new_graph: As for `predict`.

        Returns:
            [rows, classes], in the order of `classes_`. For many labels, each one's chance of 1.

        Raises:
            ValueError: The task is a regression; or as for `predict`.

        Examples:
            >>> Transfer().fit(data).predict_proba(data).shape
            (30, 2)
        """
        dataset, (values, probabilities, _) = self._predicted(data, allow_new_graph)
        if self.model_.task.name == "regression":
            raise InputError("a regression has no probabilities. For classes, pass y as integers.")
        if probabilities is not None:
            return self._of_kinds(probabilities.numpy()[:, self._class_order()], dataset, ids)
        both = torch.cat([1 - values, values], 1) if values.shape[1] == 1 else values
        return self._of_kinds(both.numpy(), dataset, ids)

    def score(self, data: Any, y: Any = None, *, allow_new_graph: bool = False) -> float:
        """Score the data's test rows; or without a split, the labels that `fit` did not see.

        If it saw every one of the nodes' labels, those are scored, with a warning.

        Args:
            data: As for `fit`.
            y: As for `fit`. For links: 1 or 0 for each of the data's pairs.
            allow_new_graph: As for `predict`.

        Returns:
            Accuracy for classes, R² for values, and otherwise ROC-AUC; or the estimator's `metric`,
            if it has one. Higher is better, so an error is negated.

        Examples:
            >>> Transfer().fit(data, {0: "a", 1: "b", 2: "a", 3: "b"}).score(data, {4: "a", 5: "b"})
            1.0
        """
        check_is_fitted(self)
        model, inputs = self.model_, self.model_.preprocessor
        with logged(self.verbose):
            if model.level != "link":
                task = model.task.as_argument
                task = None if isinstance(data, PublicDataset) and y is None else task
                dataset = read_data(data, y, task, inputs.schema, inputs.with_features)
                dataset = in_classes_of(dataset, model.task)
            elif y is None:
                raise InputError("to score links, pass pairs and their y; or read metrics_")
            else:
                dataset = relabelled(for_level(self._read(data), "link"), as_array(y), "multilabel")
            rows = scored_rows(model, dataset, self.split, allow_new_graph)
            shown = with_hidden(dataset, rows)
            predictions = model.predict(shown, allow_new_graph).checked(dataset.name)
        return score_of(predictions, dataset, rows, self.metric)

    def explain(
        self,
        data: Any,
        ids: Any = None,
        *,
        top_k: int = 5,
        output: int = 0,
        allow_new_graph: bool = False,
    ) -> Explanation:
        """Say why these nodes got their predictions.

        Args:
            data: As for `predict`.
            ids: An id or a list of them; for arrays, row numbers. None takes a sample of 100 nodes,
                whose `importance` stands for the model's.
            top_k: How many columns, words and neighbours to name for each node.
            output: Which label to explain, if each node has several.
            allow_new_graph: As for `predict`.

        Returns:
            Tables of the causes and their effects.

        Raises:
            ValueError: An id is unknown, or the labels are not on nodes; or as for `predict`.

        Examples:
            >>> list(Transfer().fit(data).explain(data, [0, 1]).shares)
            ['id', 'prediction', 'own', 'neighbours', 'labels', 'structure']
        """
        with logged(self.verbose), torch.inference_mode(False):
            dataset = self._read(data)
            return explain_nodes(self.model_, dataset, ids, top_k, output, allow_new_graph)

    def serve(self, data: Any, *, allow_new_graph: bool = False) -> Served:
        """Compute once what this graph's nodes hold, to answer for new nodes without the graph.

        Args:
            data: As for `predict`.
            allow_new_graph: As for `predict`.

        Returns:
            The graph's state, with a copy of the model.

        Raises:
            ValueError: The model is neither of nodes nor of links; or as for `predict`.

        Examples:
            >>> served = Transfer().fit(data).serve(data)
            >>> served.predict_table((x[:1], [[30], [2]])).id.tolist()
            [30]
        """
        with logged(self.verbose):
            graph = self._read(data).graph
            return Served.of(restored(*self.model_.stored()), graph, allow_new_graph)

    @abstractmethod
    def transform(self, data: Any) -> np.ndarray: ...

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _classes(self) -> np.ndarray:
        check_is_fitted(self)
        if self.model_.task.name == "regression":
            raise AttributeError("a regression has no classes_")
        return class_names(self.model_.task.names, self.model_.task.classes or [0, 1])

    def _class_order(self) -> np.ndarray:
        """A table's classes are numbered in the order of their text, where 10 comes before 2."""
        classes = self._classes()
        return np.arange(len(classes)) if classes.dtype == object else classes.argsort()

    def _read(self, data: Any) -> Dataset:
        check_is_fitted(self)
        inputs = self.model_.preprocessor
        dataset = read_data(data, None, "none", inputs.schema, inputs.with_features)
        return with_own_labels(dataset, data, self.model_)

    def _predicted(self, data: Any, allow_new_graph: bool) -> tuple[Dataset, Predictions]:
        with logged(self.verbose):
            dataset = for_level(self._read(data), self.model_.level)
            return dataset, self.model_.predict(dataset, allow_new_graph).checked(dataset.name)

    def _of_kinds(self, values: np.ndarray, dataset: Dataset, ids: Any) -> np.ndarray:
        if ids is not None:
            return values[named_rows(dataset, ids, self.model_.task.kinds)]
        is_predicted = dataset.is_of(self.model_.task.kinds)
        return values if is_predicted.all() else values[is_predicted]

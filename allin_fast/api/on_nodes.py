"""Estimators whose X holds node ids, so that scikit-learn can split the nodes of one graph."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from ..data.tables.given import ONLY_THESE
from ..data.tables.node_ids import rows_among
from ..errors import InputError
from .inputs import id_column


class _OnNodes(BaseEstimator):
    def __init__(self, estimator: Any, data: Any) -> None:
        self.estimator, self.data = estimator, data

    def __sklearn_clone__(self) -> Self:
        """Clones share the graph, which none of them changes."""
        return type(self)(clone(self.estimator), self.data)

    def _fit(self, X: Any, y: np.ndarray, task: str, name: Any) -> Self:
        check_consistent_length(ids := _ids(X), y)
        if self.estimator.task not in (None, task):
            raise InputError(f"{type(self).__name__} cannot have task={self.estimator.task!r}")
        index = pd.Index(ids, name=id_column(self.data), tupleize_cols=False)
        labels = pd.Series(y, index, name=name)  # a column of that name is then no feature
        labels.attrs[ONLY_THESE] = True
        self.estimator_ = clone(self.estimator).set_params(task=task).fit(self.data, labels)
        self.table_ = self.estimator_.predict_table(self.data)
        return self

    def _rows(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        found = self.table_.iloc[rows_among(self.table_["id"], _ids(X), "the graph has no node")]
        if found["prediction"].isna().any():
            raise InputError("X names a node of a kind that had no labels")
        return found


class NodeClassifier(ClassifierMixin, _OnNodes):
    """Holds a graph, and takes node ids as X: for `cross_val_score` and `GridSearchCV`.

    A fit sees the whole graph and its features, but only the labels that it is given.

    Args:
        estimator: A `Transfer` or a `Trainer`. A grid names its arguments as `estimator__NAME`.
        data: As for its `fit`. Its own labels and split are not used. If a column or an attribute
            holds the labels, name it in `Tables(label=...)`, so that it is no feature.

    Examples:
        >>> from sklearn.model_selection import cross_val_score
        >>> cross_val_score(NodeClassifier(Transfer(), data), range(30), data.y, cv=2).tolist()
        [1.0, 1.0]
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from the nodes X, [rows] or [rows, 1], and their classes y."""
        check_classification_targets(labels := column_or_1d(y))
        self.classes_, codes = np.unique(labels, return_inverse=True)
        return self._fit(X, codes, "classes", getattr(y, "name", None))

    def predict(self, X: Any) -> np.ndarray:
        """The classes of the nodes X."""
        codes = self._rows(X)["prediction"].to_numpy(int)
        return self.classes_[codes]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Their probabilities, [rows, classes], in the order of `classes_`."""
        return self._rows(X).filter(like="probability_").to_numpy()


class NodeRegressor(RegressorMixin, _OnNodes):
    """As `NodeClassifier`, for values.

    Args:
        estimator: A `Transfer` or a `Trainer`.
        data: As for `NodeClassifier`.

    Examples:
        >>> NodeRegressor(Transfer(), data).fit(range(20), x[:20, 0]).predict([20, 21]).shape
        (2,)
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from the nodes X, [rows] or [rows, 1], and their values y."""
        return self._fit(X, column_or_1d(y, dtype=float), "regression", getattr(y, "name", None))

    def predict(self, X: Any) -> np.ndarray:
        """The values of the nodes X."""
        return self._rows(X)["prediction"].to_numpy(float)


def _ids(X: Any) -> list[Any]:
    """A list is taken as it is, since networkx's ids may be tuples."""
    return list(X) if isinstance(X, list | range) else column_or_1d(X).tolist()

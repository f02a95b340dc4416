"""The kinds of label: how each is encoded, learned and predicted.

Whether labels are on nodes, graphs or links is the dataset's level, and no concern of a task.
"""

import re
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from ..data.dataset import Dataset
from ..data.labels import Labels, TaskName
from ..errors import InputError
from .metrics import RANKING, score
from .predictions import Predictions

_MANY_CLASSES = 50
_LINK_METRICS = *RANKING, "mrr", "hits@K"


@dataclass(frozen=True)
class Task(ABC):
    """Fitted on training labels alone, so that no other label can affect a prediction.

    Its fields are part of the format of a saved model.
    """

    name: ClassVar[TaskName]
    metrics: ClassVar[tuple[str, ...]]  # that can score it

    metric: str
    classes: list[int] = field(default_factory=list)  # the class of each output
    mean: list[float] = field(default_factory=list)  # of each column of y, which becomes z-scores
    deviation: list[float] = field(default_factory=list)
    threshold: float = 0.5  # a binary label with a higher probability is decided to be 1
    names: list[Any] = field(default_factory=list)  # of the classes, as in `Labels`
    kinds: list[str] | None = None  # those of the nodes that get predictions; None for all

    @staticmethod
    def fit(dataset: Dataset, train: Tensor) -> "Task":
        found = TASKS[dataset.labels.task].from_labels(dataset, dataset.labels.y[train])
        return replace(found, names=dataset.labels.names, kinds=dataset.labelled_kinds)

    @staticmethod
    def restored(stored: dict[str, Any]) -> "Task":
        fields = dict(stored)
        return TASKS[fields.pop("task")](**fields)

    def stored(self) -> dict[str, Any]:
        return {"task": self.name, **asdict(self)}

    @property
    def as_argument(self) -> str:
        """Its name for --task."""
        return "multilabel" if self.name == "binary" else self.name

    @property
    def width(self) -> int:
        """Of the model's outputs."""
        return len(self.classes or self.mean)

    @staticmethod
    def count(encoded: Tensor) -> int:
        """The labels that are known."""
        return int((~encoded.isnan()).sum())

    def loss(self, outputs: Tensor, encoded: Tensor, count: float | None = None) -> Tensor:
        """The mean over these labels, or their share of the mean over `count`."""
        outputs = outputs.to(torch.promote_types(outputs.dtype, torch.float32))
        return self._loss(outputs, encoded, count)

    def score(self, outputs: Tensor, labels: Labels, rows: Tensor) -> float | None:
        """The labels' metric, from the outputs for these rows."""
        return self.predictions(outputs).score_as(labels, rows)

    @classmethod
    @abstractmethod
    def from_labels(cls, dataset: Dataset, y: Tensor) -> Self:
        """`y` holds the dataset's training labels."""

    @abstractmethod
    def encode(self, y: Tensor) -> Tensor:
        """Labels as `loss` takes them."""

    @abstractmethod
    def as_values(self, y: Tensor) -> Tensor:
        """[rows, width] for a least-squares fit: one-hot, 0/1 or z-scores, NaN for unknown."""

    @abstractmethod
    def as_features(self, encoded: Tensor) -> Tensor:
        """[rows, width] for a model's input, in which 0 stands for unknown."""

    @abstractmethod
    def prior(self, mean: Tensor) -> Tensor:
        """The outputs that predict this mean of `as_values`."""

    @abstractmethod
    def predictions(self, outputs: Tensor, offsets: Tensor | float = 0) -> Predictions:
        """On the CPU. `offsets` move the decision among classes, but not their probabilities."""

    @abstractmethod
    def outputs_of(self, predictions: Predictions) -> Tensor:
        """The outputs that give these."""

    @abstractmethod
    def _loss(self, outputs: Tensor, encoded: Tensor, count: float | None) -> Tensor: ...


class Classes(Task):
    """One class for each row."""

    name, metrics = "classes", ("acc", "f1", *RANKING)

    @classmethod
    def from_labels(cls, dataset: Dataset, y: Tensor) -> Self:
        _require_two_classes(dataset, y)
        if (count := len(y.unique())) > max(_MANY_CLASSES, len(y) / 2):
            raise InputError(
                f"{dataset.name} has {count} classes among {len(y)} training labels. Are they "
                "ids? For numbers, pass --task regression."
            )
        return cls(dataset.labels.metric, y.unique().tolist())

    def encode(self, y: Tensor) -> Tensor:
        return torch.searchsorted(torch.tensor(self.classes), y)

    def as_values(self, y: Tensor) -> Tensor:
        return self.as_features(self.encode(y))

    def as_features(self, encoded: Tensor) -> Tensor:
        return (encoded[:, None] == torch.arange(self.width, device=encoded.device)).float()

    def prior(self, mean: Tensor) -> Tensor:
        return mean.log()

    def predictions(self, outputs: Tensor, offsets: Tensor | float = 0) -> Predictions:
        outputs = outputs.cpu()
        # Only a ranking needs float64, in which confident rows do not tie.
        is_large = outputs.numel() > 2**24 and self.metric not in RANKING
        probabilities = outputs.softmax(1, torch.float32 if is_large else torch.float64)
        return Predictions(self.decide(outputs + offsets), probabilities, self.classes)

    def outputs_of(self, predictions: Predictions) -> Tensor:
        assert predictions.probabilities is not None
        return predictions.probabilities.clamp(min=1e-30).log().float()

    def decide(self, outputs: Tensor) -> Tensor:
        """[rows, 1] classes, on the CPU."""
        return torch.tensor(self.classes)[outputs.argmax(1, keepdim=True).cpu()]

    def score(self, outputs: Tensor, labels: Labels, rows: Tensor) -> float | None:
        if labels.metric in RANKING:
            return super().score(outputs, labels, rows)
        return score(labels, rows, self.decide(outputs))  # it needs no probabilities

    def _loss(self, outputs: Tensor, encoded: Tensor, count: float | None) -> Tensor:
        if count is None:
            return nn.functional.cross_entropy(outputs, encoded)
        return nn.functional.cross_entropy(outputs, encoded, reduction="sum") / count


class _Columns(Task):
    """Each column of y has an output of its own, and may have gaps."""

    def encode(self, y: Tensor) -> Tensor:
        mean, deviation = torch.tensor([self.mean, self.deviation], dtype=torch.float64)
        return ((y - mean) / deviation).float()

    def as_values(self, y: Tensor) -> Tensor:
        return self.encode(y)

    def _loss(self, outputs: Tensor, encoded: Tensor, count: float | None) -> Tensor:
        is_known = ~encoded.isnan()
        losses = self._losses(outputs, encoded.nan_to_num(0).to(outputs.dtype))
        return (losses * is_known).sum() / (is_known.sum() if count is None else count)

    @abstractmethod
    def _losses(self, outputs: Tensor, encoded: Tensor) -> Tensor: ...


class Binary(_Columns):
    """Any number of labels of 0 or 1."""

    name, metrics = "binary", RANKING

    @classmethod
    def from_labels(cls, dataset: Dataset, y: Tensor) -> Self:
        _require_two_classes(dataset, y)
        return cls(dataset.labels.metric, [], [0.0] * y.shape[1], [1.0] * y.shape[1])

    def as_features(self, encoded: Tensor) -> Tensor:
        return (2 * encoded - 1).nan_to_num(0)

    def prior(self, mean: Tensor) -> Tensor:
        return mean.logit(1e-4)

    def predictions(self, outputs: Tensor, offsets: Tensor | float = 0) -> Predictions:
        return Predictions(outputs.cpu().double().sigmoid(), None, [])

    def outputs_of(self, predictions: Predictions) -> Tensor:
        return predictions.values.logit(1e-15).float()

    def _losses(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        return nn.functional.binary_cross_entropy_with_logits(outputs, encoded, reduction="none")


class Regression(_Columns):
    """Any number of values. The outputs are z-scores."""

    name, metrics = "regression", ("rmse", "mae")

    @classmethod
    def from_labels(cls, dataset: Dataset, y: Tensor) -> Self:
        mean = y.double().nanmean(0).nan_to_num(0)
        deviation = (y - mean).square().nanmean(0).sqrt()
        return cls(
            dataset.labels.metric, [], mean.tolist(), deviation.where(deviation > 0, 1).tolist()
        )

    def as_features(self, encoded: Tensor) -> Tensor:
        return encoded.nan_to_num(0)

    def prior(self, mean: Tensor) -> Tensor:
        return mean

    def predictions(self, outputs: Tensor, offsets: Tensor | float = 0) -> Predictions:
        mean, deviation = torch.tensor([self.mean, self.deviation], dtype=torch.float64)
        return Predictions(outputs.cpu().double() * deviation + mean, None, [])

    def outputs_of(self, predictions: Predictions) -> Tensor:
        return self.encode(predictions.values)

    def _losses(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        function = nn.functional.l1_loss if self.metric == "mae" else nn.functional.mse_loss
        return function(outputs, encoded, reduction="none")


TASKS: dict[str, type[Task]] = {"classes": Classes, "binary": Binary, "regression": Regression}


def with_metric(dataset: Dataset, metric: str | None) -> Dataset:
    """The dataset, to be scored by this metric. None keeps its own."""
    if metric is None:
        return dataset
    kind, metric = "link" if dataset.level == "link" else dataset.labels.task, metric.lower()
    choices = _LINK_METRICS if kind == "link" else TASKS[kind].metrics
    if re.sub(r"@[1-9]\d*$", "@K", metric) not in choices:
        raise InputError(f"the metric for {kind} is one of {choices}, not {metric!r}")
    return (
        dataset
        if metric == dataset.labels.metric
        else dataset.with_labels(metric=metric, evaluator=None)
    )


def with_metric_to_choose_on(dataset: Dataset, metric: str | None, is_own: bool) -> Dataset:
    """A user's own two classes are scored by ROC-AUC, since one of them is often rare."""
    y = dataset.labels.y
    has_two = dataset.labels.task == "classes" and len(y[y >= 0].unique()) == 2
    return with_metric(dataset, "rocauc" if metric is None and is_own and has_two else metric)


def _require_two_classes(dataset: Dataset, y: Tensor) -> None:
    if len(y[~y.isnan()].unique()) < 2:
        raise InputError(f"{dataset.name}: the training labels are all of one class")

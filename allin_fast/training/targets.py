"""Labels as the model sees them: encoding, loss, predictions and the metric."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..data.dataset import Dataset, Task
from ..data.ogb import evaluator


@dataclass(frozen=True)
class Targets:
    """Fitted on training labels alone, so that no other label can affect a prediction."""

    task: Task
    metric: str
    classes: list[int]  # the class of each output, for the task "classes"
    mean: list[float]  # of each task; regression outputs are z-scores
    deviation: list[float]

    @staticmethod
    def fit(dataset: Dataset, train: Tensor) -> "Targets":
        y = dataset.y[train]
        if dataset.task == "classes":
            return Targets(dataset.task, dataset.metric, y.unique().tolist(), [], [])
        mean, deviation = torch.zeros(y.shape[1]), torch.ones(y.shape[1])
        if dataset.task == "regression":
            mean = y.double().nanmean(0).nan_to_num(0)
            deviation = (y - mean).square().nanmean(0).sqrt()
            deviation = deviation.where(deviation > 0, 1)
        return Targets(dataset.task, dataset.metric, [], mean.tolist(), deviation.tolist())

    @property
    def width(self) -> int:
        return len(self.classes or self.mean)

    def encode(self, y: Tensor) -> Tensor:
        """Training labels as what `loss` takes."""
        if self.task == "classes":
            return torch.searchsorted(torch.tensor(self.classes), y)
        mean, deviation = torch.tensor([self.mean, self.deviation], dtype=torch.float64)
        return ((y - mean) / deviation).float()

    def as_features(self, encoded: Tensor) -> Tensor:
        if self.task == "classes":
            return nn.functional.one_hot(encoded, self.width).float()
        return (2 * encoded - 1 if self.task == "binary" else encoded).nan_to_num(0)

    def loss(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        outputs = outputs.float()
        if self.task == "classes":
            return nn.functional.cross_entropy(outputs, encoded)
        function = nn.functional.l1_loss if self.metric == "mae" else nn.functional.mse_loss
        if self.task == "binary":
            function = nn.functional.binary_cross_entropy_with_logits  # type: ignore[assignment]
        is_known = ~encoded.isnan()
        losses = function(outputs, encoded.nan_to_num(0), reduction="none")
        return (losses * is_known).sum() / is_known.sum()

    def decode(self, outputs: Tensor) -> Tensor:
        """[rows, tasks] on the CPU: classes, probabilities or values."""
        if self.task == "classes":
            return torch.tensor(self.classes)[outputs.argmax(1, keepdim=True).cpu()]
        outputs = outputs.cpu().double()
        mean, deviation = torch.tensor([self.mean, self.deviation], dtype=torch.float64)
        return outputs.sigmoid() if self.task == "binary" else outputs * deviation + mean


def score(dataset: Dataset, rows: Tensor, predictions: Tensor) -> float | None:
    """The dataset's metric, or None if these rows' labels do not define it."""
    if not len(rows):
        return None
    y = dataset.y[rows].reshape(len(rows), -1)
    if dataset.task == "binary":
        is_scored = (y == 0).any(0) & (y == 1).any(0)
        if not is_scored.any():
            return None
    if dataset.is_ogb:
        arrays = {"y_true": y.numpy(), "y_pred": predictions.numpy()}
        return float(evaluator(dataset.name).eval(arrays)[dataset.metric])
    if dataset.metric == "acc":
        return float((y == predictions).double().mean())
    if dataset.metric == "rocauc":
        from sklearn.metrics import roc_auc_score

        return float(roc_auc_score(y, predictions))
    errors = (y - predictions).abs()
    by_task = errors.nanmean(0) if dataset.metric == "mae" else errors.square().nanmean(0).sqrt()
    return float(by_task.nanmean())


def merit(metric: str, value: float) -> float:
    """The metric, signed so that more is better."""
    return -value if metric in ("rmse", "mae") else value

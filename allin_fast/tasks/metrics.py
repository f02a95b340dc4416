"""Scores, in OGB's spelling."""

import torch
from torch import Tensor

from ..data.labels import Labels, LinkLabels
from ..data.readers.ogb import evaluator

RANKING = "rocauc", "ap"


def score(labels: Labels, rows: Tensor, predictions: Tensor) -> float | None:
    """The labels' metric, or None if these rows' labels do not define it."""
    if not len(rows):
        return None
    y = labels.y[rows].reshape(len(rows), -1)
    if labels.evaluator is None or (labels.task == "binary" and not _has_both(y).any()):
        return measure(labels.metric, y, predictions)
    official = evaluator(labels.evaluator)
    if not isinstance(labels, LinkLabels):
        arrays = {"y_true": y.numpy(), "y_pred": predictions.numpy()}
        return float(official.eval(arrays)[labels.metric])
    positive, negative, key = predictions[y == 1], predictions[y == 0], labels.metric
    if key == "mrr":  # each positive has negatives of its own
        negative, key = negative.view(len(positive), -1), "mrr_list"
    result = official.eval({"y_pred_pos": positive, "y_pred_neg": negative})[key]
    return float(torch.as_tensor(result, dtype=torch.float64).mean())


def measure(metric: str, y: Tensor, predictions: Tensor) -> float | None:
    """Both are [rows, tasks]: classes for acc and f1, values, or 0/1 beside scores to rank by."""
    if metric == "acc":
        return float((y == predictions).double().mean())
    if metric in ("rmse", "mae"):
        errors = (y - predictions).abs()
        by_task = errors.nanmean(0) if metric == "mae" else errors.square().nanmean(0).sqrt()
        return float(by_task.nanmean())
    if metric == "f1":
        from sklearn.metrics import f1_score

        return float(f1_score(y, predictions, average="macro"))
    columns = zip(y.T[_has_both(y)], predictions.T[_has_both(y)], strict=True)
    values = [_ranked(metric, each[truth == 1], each[truth == 0]) for truth, each in columns]
    return sum(values) / len(values) if values else None


def against_the_rest(y: Tensor, classes: list[int], probabilities: Tensor) -> tuple[Tensor, Tensor]:
    """0/1 columns and their scores. Of two classes, only the second is scored."""
    first = int(len(classes) == 2)
    return (y == torch.tensor(classes[first:])).float(), probabilities[:, first:]


def signed_score(metric: str, value: float) -> float:
    """The metric, signed so that more is better."""
    return -value if metric in ("rmse", "mae") else value


def _has_both(y: Tensor) -> Tensor:
    return (y == 0).any(0) & (y == 1).any(0)


def _ranked(metric: str, positive: Tensor, negative: Tensor) -> float:
    """Ties count as they do in OGB."""
    negative = negative.sort().values
    above = len(negative) - torch.searchsorted(negative, positive, right=True).double()
    not_below = len(negative) - torch.searchsorted(negative, positive).double()
    if metric == "rocauc":
        return float(1 - (above + not_below).mean() / 2 / len(negative))
    if metric == "mrr":
        return float((1 + (above + not_below) / 2).reciprocal().mean())
    if metric == "ap":
        found = len(positive) - torch.searchsorted(positive.sort().values, positive)
        return float((found / (found + not_below)).mean())
    return float((not_below < int(metric.removeprefix("hits@"))).double().mean())

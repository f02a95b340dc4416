"""How far a test score can be trusted, from the test rows alone."""

import copy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data.dataset import Dataset
from .predictions import Predictions

Z = 1.96  # standard errors on each side of a 95% interval
_DRAWS, _MOST_ROWS, _MOST_CELLS = 200, 20_000, 200_000


class Tested(NamedTuple):
    """One fold's test rows, and each model's predictions for just those."""

    rows: Tensor
    predictions: list[Predictions]


def resampled_scores(dataset: Dataset, folds: list[Tested]) -> np.ndarray:
    """[draws, models], by the bootstrap, about their mean. Models share each draw of the rows.

    Many rows are drawn from in part, and the spread is shrunk to that of them all.
    """
    dataset, generator = copy.copy(dataset), torch.Generator().manual_seed(0)
    vars(dataset)["is_ogb"] = False  # its evaluators need the rows in their own order
    spreads = []
    for rows, predictions in folds:
        size = min(len(rows), _MOST_ROWS, _MOST_CELLS // predictions[0].values.shape[1])
        draws = torch.randint(len(rows), (_DRAWS, size), generator=generator)
        scored = [each.for_metric(dataset.metric) for each in predictions]
        found = [[each.at(at).score_as(dataset, rows[at]) for each in scored] for at in draws]
        scores = np.ma.masked_invalid(np.array(found, float))  # a draw may lack a class
        spreads.append((scores - scores.mean(0)) * (size / len(rows)) ** 0.5)
    return np.ma.stack(spreads).mean(0)


def is_closer(dataset: Dataset, folds: list[Tested]) -> bool:
    """Whether the first model's squared errors are clearly below the second's, row by row.

    Probabilities show a gain on far fewer rows than the classes chosen from them do.
    """

    def errors(predictions: Predictions, y: Tensor) -> Tensor:
        if predictions.probabilities is None:
            return (predictions.values - y).square().nansum(1)
        truth = (y[:, None] == torch.tensor(predictions.classes)).double()
        return (predictions.probabilities - truth).square().sum(1)

    gains = torch.cat(
        [errors(b, dataset.y[rows]) - errors(a, dataset.y[rows]) for rows, (a, b) in folds]
    )
    return len(gains) > 1 and bool(gains.mean() > Z * gains.std() / len(gains) ** 0.5)


def interval(metric: str, score: float, rows: int, error: float) -> list[float]:
    """At 95%. For accuracy it is Wilson's, which is not empty even if every row is right."""
    if metric == "acc":
        centre = (score + Z**2 / (2 * rows)) / (1 + Z**2 / rows)
        half = Z * (score * (1 - score) / rows + (Z / (2 * rows)) ** 2) ** 0.5 / (1 + Z**2 / rows)
        return [min(score, max(0, centre - half)), max(score, min(1, centre + half))]
    most = float("inf") if metric in ("rmse", "mae") else 1
    return [max(0, score - Z * error), min(most, score + Z * error)]

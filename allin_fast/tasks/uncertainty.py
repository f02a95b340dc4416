"""How far a test score can be trusted, from the test rows alone."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import binomtest
from torch import Tensor

from ..core.memmap import blocks
from ..data.labels import Labels
from .predictions import Predictions

Z = 1.96  # standard errors on each side of a 95% interval
_DRAWS, _MOST_ROWS, _MOST_CELLS = 200, 20_000, 200_000


class Tested(NamedTuple):
    """One fold's test rows, and each model's predictions for just those."""

    rows: Tensor
    predictions: list[Predictions]


def resampled_scores(labels: Labels, folds: list[Tested]) -> np.ndarray:
    """[draws, models], by the bootstrap, about their mean. Models share each draw of the rows.

    Many rows are drawn from in part, and the spread is shrunk to that of them all.
    """
    labels = replace(labels, evaluator=None)  # OGB's evaluators need the rows in their order
    generator, spreads = torch.Generator().manual_seed(0), []
    for rows, predictions in folds:
        size = min(len(rows), _MOST_ROWS, _MOST_CELLS // predictions[0].values.shape[1])
        draws = torch.randint(len(rows), (_DRAWS, size), generator=generator)
        scored = [each.for_metric(labels.metric) for each in predictions]
        found = [[each.at(at).score_as(labels, rows[at]) for each in scored] for at in draws]
        scores = np.ma.masked_invalid(np.array(found, float))  # a draw may lack a class
        spreads.append((scores - scores.mean(0)) * (size / len(rows)) ** 0.5)
    return np.ma.stack(spreads).mean(0)


def is_closer(labels: Labels, folds: list[Tested]) -> bool:
    """Whether the first model's squared errors are clearly below the second's, row by row.

    Probabilities show a gain on far fewer rows than the classes chosen from them do.
    """

    def errors(predictions: Predictions, y: Tensor) -> Tensor:
        if predictions.probabilities is None:
            return (predictions.values - y).square().nansum(1)
        truth = y[:, None] == torch.tensor(predictions.classes)
        pairs = zip(blocks(predictions.probabilities), blocks(truth), strict=True)
        return torch.cat([(found - each.double()).square().sum(1) for found, each in pairs])

    gains = torch.cat(
        [errors(b, labels.y[rows]) - errors(a, labels.y[rows]) for rows, (a, b) in folds]
    )
    return len(gains) > 1 and bool(gains.mean() > Z * gains.std() / len(gains) ** 0.5)


def interval(metric: str, score: float, rows: int, error: float) -> list[float]:
    """At 95%. For accuracy it is Wilson's, which is not empty even if every row is right."""
    if metric == "acc":
        low, high = binomtest(round(score * rows), rows).proportion_ci(method="wilson")
        return [min(score, low), max(score, high)]
    most = float("inf") if metric in ("rmse", "mae") else 1
    return [max(0, score - Z * error), min(most, score + Z * error)]

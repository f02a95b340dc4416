"""metrics.json: the scores of every fit, by run and overall."""

import statistics
from typing import Any

from ..data.dataset import Dataset
from .output import FORMAT

Scores = dict[str, Any]


def summary(dataset: Dataset, fits: dict[int, list[Scores]], settings: dict[str, Any]) -> Scores:
    """`fits` holds each seed's scores, for one split or for every fold."""
    runs = [_of_run(seed, scores) for seed, scores in fits.items()]
    metrics: Scores = {"format": FORMAT, "dataset": dataset.name, "metric": dataset.metric}
    for part in "valid", "test":
        metrics[part], metrics[f"{part}_std"] = _statistics(runs, part)
    return metrics | {"runs": runs, "settings": settings}


def _of_run(seed: int, scores: list[Scores]) -> Scores:
    """A run's scores: under cross-validation, the means over its folds."""
    if len(scores) == 1:
        return {"seed": seed, **scores[0]}
    means = {part: _statistics(scores, part)[0] for part in ("valid", "test")}
    return {"seed": seed, **means, "seconds": sum(s["seconds"] for s in scores), "folds": scores}


def _statistics(scores: list[Scores], part: str) -> tuple[float | None, float | None]:
    values = [each[part] for each in scores if each[part] is not None]
    return (statistics.fmean(values), statistics.pstdev(values)) if values else (None, None)

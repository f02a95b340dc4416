"""The report's examples: a few scored rows with their values and reasons, or lists of targets."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data.dataset import Dataset
from ..tasks.predictions import Predictions, class_names
from ..tasks.task import Task
from .wording import number

_ROWS, _VALUES, _LONGEST = 12, 6, 80


class Reason(NamedTuple):
    name: Any
    value: Any  # None if it is not known here
    effect: float | None = None


class Reasons(NamedTuple):
    of_rows: Sequence[Sequence[Reason]] = ()
    shares: Sequence[dict[str, float]] = ()  # for each row, by the kind of cause
    importance: Sequence[tuple[Any, float]] = ()
    note: str = ""  # why there are none


class Recommended(NamedTuple):
    source: Any
    links: int  # that it has among the held-out ones
    targets: list[tuple[Any, float, bool]]  # with its chance, and whether it is one of those


def sampled(rows: Tensor, count: int) -> Tensor:
    """At most so many of these rows, the same each time."""
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))
    return rows[order[:count]].sort().values


def examples(
    dataset: Dataset,
    scored: Tensor,
    task: Task,
    predictions: Predictions,
    explain: Callable[[Tensor], Reasons],
) -> tuple[list[dict[str, Any]], Reasons]:
    rows, cells, found = sampled(scored, _ROWS), dataset.graph.cells, []
    reasons, truth = explain(rows), dataset.labels.y.reshape(dataset.rows, -1)[:, 0]
    for i, row in enumerate(rows.tolist()):
        guess, true, chance = predictions.values[row, 0], truth[row], None
        if predictions.probabilities is not None:
            chance = float(predictions.probabilities[row, predictions.classes.index(int(guess))])
        elif task.name == "binary":
            chance, guess = float(guess), (guess > task.threshold).long()
            chance = chance if guess else 1 - chance
        listed = reasons.of_rows[i] if reasons.of_rows else []
        if not listed and cells is not None:
            names = [*dict.fromkeys(each.name for each in _features(dataset))][:_VALUES]
            listed = [
                Reason(cells.headers.get(n, n), cells.columns[n].iloc[row])
                for n in names
                if row < len(cells)
            ]
        found.append(
            {
                "title": _title(dataset, row),
                "true": _label(task, true),
                "guess": _label(task, guess),
                "chance": chance,
                "is_right": None
                if task.name == "regression" or true.isnan()
                else bool(guess == true),
                "reasons": [each._replace(value=_shown(each.value)) for each in listed],
                "shares": reasons.shares[i] if reasons.shares else {},
            }
        )
    return found, reasons


def _features(dataset: Dataset) -> list[Any]:
    return (dataset.graph.edges if dataset.level == "edge" else dataset.graph.nodes).features


def _title(dataset: Dataset, row: int) -> str:
    graph = dataset.graph
    if graph.questions is not None:
        return ", ".join(f"{name} {cells[row]}" for name, cells in graph.questions.asked().items())
    if dataset.pairs is not None:
        return " → ".join(map(str, graph.nodes.names[dataset.pairs[:, row].numpy()]))
    return f"{dataset.level} {graph.row_ids[row]}"


def _label(task: Task, value: Tensor) -> str:
    if value.isnan():
        return "unknown"
    if task.name == "regression":
        return number(float(value))
    return str(class_names(task.names, [int(value)])[0])


def _shown(value: Any) -> str | None:
    if isinstance(value, float | np.floating):
        return "none" if np.isnan(value) else number(float(value))
    if value is None:
        return None
    return (str(value)[:_LONGEST] + "…" * (len(str(value)) > _LONGEST)) or "empty"

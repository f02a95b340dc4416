"""Forecasts from a database, as a `Method` for the run loop."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from ..data.database.opening import QUESTIONS
from ..data.dataset import Dataset
from ..data.labels import Split
from ..data.past import Past
from ..errors import InputError
from ..pipeline.hardware import Hardware
from ..pipeline.method import FitResult, RunContext
from ..pipeline.options import RunOptions
from ..pipeline.report import on_one_scale
from ..tasks.task import Task, with_metric_to_choose_on
from .model import Forecast

log = logging.getLogger(__name__)


class Forecasting:
    def __init__(self, settings: dict[str, Any], options: RunOptions) -> None:
        """`settings` are only recorded."""
        self.settings, self.options = settings, options

    def check(self, hardware: Hardware) -> list[Path]:
        if self.options.directed:
            raise InputError("--directed cannot be used with --database")
        log.info("model: boosted trees, which use no encoder")
        if hardware.device.type != "cpu" and self.options.device is not None:
            log.warning("No effect on trees, which run on the CPU: --device.")
        return []

    def can_share(self, dataset: Dataset) -> bool:
        return False

    def start(self, dataset: Dataset, context: RunContext) -> tuple[Dataset, dict[str, Any]]:
        return dataset, self.settings

    def for_seed(self, dataset: Dataset, seed: int) -> Dataset:
        return with_metric_to_choose_on(dataset, self.options.metric, is_own=True)

    def fit(self, dataset: Dataset, split: Split, seed: int, context: RunContext) -> FitResult:
        model, predictions = Forecast.fit(dataset, split, self.options.preprocessor(), seed)
        model = replace(
            model, arguments=self.settings | {"metric": self.options.metric, "seed": seed}
        )
        rules = {"latest_label": _score_of_latest_label(dataset, split, model.task)}

        def embeddings(rows: torch.Tensor) -> torch.Tensor:
            return on_one_scale(model.inputs(dataset, rows.numpy()))

        return FitResult(model, predictions, dataset, embeddings, details={"rules": rules})

    def without_graph(self) -> "Forecasting":
        return Forecasting(self.settings, replace(self.options, no_graph=True))


def _score_of_latest_label(dataset: Dataset, split: Split, task: Task) -> float | None:
    """The rule that each key's latest known label will hold again. Without one, the mean does."""
    questions, schema, labels = dataset.graph.questions, dataset.graph.schema, dataset.labels
    assert questions is not None and schema is not None
    own = [rows for link, rows in questions.parents.items() if link.table == QUESTIONS]
    keys, times = pd.MultiIndex.from_arrays(own).factorize()[0], questions.times
    is_told = labels.is_labelled.numpy() & (
        times <= (np.inf if schema.until is None else schema.until)
    )
    if task.classes:
        is_told &= np.isin(labels.y, task.classes)
    values = task.as_values(labels.y[is_told]).numpy()
    past = Past(
        keys[is_told],
        np.maximum(times + schema.delay, np.nextafter(times, np.inf))[is_told],
        values,
    )
    start, stop = past.span(keys[split.test.numpy()], times[split.test.numpy()], True)
    latest = torch.from_numpy(past.means(start, past.since_moments(start, stop, 1), stop))
    mean = task.as_values(labels.y[split.train]).mean(0)
    outputs = task.prior(latest.where(~latest.isnan(), mean)).clamp(min=-30)
    return task.score(outputs, labels, split.test)

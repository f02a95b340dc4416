"""Heads and trained networks, weighted on labels that none of them learned, as a `Method`."""

import logging
import math
import time
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..adaptation.heads.stack import blend_weights
from ..adaptation.method import Adaptation
from ..adaptation.model import TransferModel
from ..data.dataset import Dataset
from ..data.labels import Labels, Split
from ..data.splits import held_out
from ..pipeline.hardware import Hardware
from ..pipeline.method import FitResult, RunContext
from ..tasks.thresholds import decision_offsets
from ..training.method import Training
from ..training.settings import TrainOptions
from .model import Blend

# On so few nodes or graphs a network is quick to train, and its score moves most with the seed.
_FEW_ROWS, _NETWORKS = 5000, 3
log = logging.getLogger(__name__)


class Blending:
    def __init__(self, heads: Adaptation) -> None:
        options = {each.name: getattr(heads.options, each.name) for each in fields(heads.options)}
        self.heads, self.network = heads, Training(TrainOptions(**options), {}, heads.is_own)

    def check(self, hardware: Hardware) -> list[Path]:
        return self.heads.check(hardware)

    def can_share(self, dataset: Dataset) -> bool:
        return False

    def start(self, dataset: Dataset, context: RunContext) -> tuple[Dataset, dict[str, Any]]:
        started = self.heads.start(dataset, context)
        self.scaled = self.network.start(dataset, context._replace(fixed_settings=None))[0]
        return started

    def for_seed(self, dataset: Dataset, seed: int) -> Dataset:
        return self.heads.for_seed(dataset, seed)

    def fit(self, dataset: Dataset, split: Split, seed: int, context: RunContext) -> FitResult:
        deadline = time.perf_counter() + (self.heads.settings.time_limit or math.inf)
        context = RunContext(context.hardware, context.ranks, deadline=deadline)
        judged = split if len(split.valid) else _with_validation(dataset.labels, split, seed)
        first = result = self.heads.fit(dataset, judged, seed, context)
        if judged is not split:
            result = self.heads.fit(dataset, split, seed, context)
        networks = self._networks(judged, seed, context)
        heads, y = result.model, dataset.labels.y
        assert isinstance(heads, TransferModel)

        task, rows = heads.task, judged.valid
        rows = rows[torch.isin(y[rows], torch.tensor(task.classes))] if task.classes else rows
        held = torch.stack([task.outputs_of(r.predictions.at(rows)) for r in (first, *networks)])
        weights, offsets = blend_weights(held, task.encode(y[rows]), task), torch.zeros(task.width)
        if task.classes and len(rows):
            outputs = torch.tensordot(weights, held, 1)
            offsets = decision_offsets(outputs, task.encode(y[rows]), task.metric)
        models: list[Any] = [each.model for each in networks]
        model = Blend(heads, models, heads.known, weights, offsets)
        if judged is split:
            predictions = model.joined([each.predictions for each in (result, *networks)])
        else:  # the networks now see more labels than they learned from
            predictions = model.predict(dataset, False)
        shares = {"heads": float(weights[0]), "networks": weights[1:].tolist()}
        return result._replace(model=model, predictions=predictions, details={"weights": shares})

    def _networks(self, split: Split, seed: int, context: RunContext) -> list[FitResult]:
        found: list[FitResult] = []
        for number in range(_NETWORKS if self.scaled.rows <= _FEW_ROWS else 1):
            if time.perf_counter() >= context.deadline:
                break
            fit = self.network.fit(self.scaled, split, (seed * _NETWORKS + number) % 2**32, context)
            found.append(fit._replace(embeddings=torch.empty_like))  # which frees its trainer
        if not found:
            log.warning("The heads took all of --time-limit, so no network was trained.")
        elif time.perf_counter() >= context.deadline:
            log.warning("--time-limit cut the training short, so a rerun may give another model.")
        return found

    def without_graph(self) -> "Blending":
        return Blending(self.heads.without_graph())


def _with_validation(labels: Labels, split: Split, seed: int) -> Split:
    """A fifth of the training labels, but none of a class that the rest would then lack."""
    train, valid, _ = held_out(labels, split.train, seed)
    is_spare: Tensor = torch.ones_like(valid, dtype=torch.bool)
    if labels.task == "classes":
        is_spare = torch.isin(labels.y[valid], labels.y[train])
    return Split(torch.cat([train, valid[~is_spare]]), valid[is_spare], split.test)

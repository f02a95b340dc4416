"""Heads on feature groups, as a `Method` for the run loop."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import gettempdir
from typing import Any

from ..data.dataset import Dataset
from ..data.labels import Split
from ..errors import InputError
from ..nn import pretrained
from ..pipeline.hardware import Hardware
from ..pipeline.method import FitResult, RunContext
from ..pipeline.options import RunOptions
from ..tasks.task import with_metric_to_choose_on
from .fitting import Fitter, open_encoder
from .settings import TransferSettings

_MAPPED = "encoder", "diffused2", "counts", "own"  # the report draws the first group there is
log = logging.getLogger(__name__)


class Adaptation:
    def __init__(self, settings: TransferSettings, options: RunOptions, is_own: bool) -> None:
        """`is_own` is for a user's data, which comes with no metric."""
        self.settings, self.options, self.is_own = settings, options, is_own
        self.preprocessor = options.preprocessor()
        self.fitter: Fitter | None = None  # of the latest seed, for its other folds

    def check(self, hardware: Hardware) -> list[Path]:
        opened = open_encoder(source := self.settings.for_heads, 0, hardware)
        if opened is None or not isinstance(source, str):  # a module, from Python
            return []
        log.info("encoder: %s", source)
        return [Path(source, pretrained.FILE)]

    def can_share(self, dataset: Dataset) -> bool:
        is_timed = dataset.graph.nodes.time is not None
        return dataset.level == "node" and not self.settings.finetune and not is_timed

    def start(self, dataset: Dataset, context: RunContext) -> tuple[Dataset, dict[str, Any]]:
        if self.settings.no_trees and dataset.level != "node":
            raise InputError("--no-trees is for labels on nodes")
        if dataset.graph.nodes.time is not None:
            if self.settings.asks_for_encoder:
                raise InputError(
                    "--encoder and --finetune cannot be used with --time on nodes, since an "
                    "encoder mixes each node with later ones"
                )
            self.settings = replace(self.settings, encoder="none")
        return dataset, self.settings.stored()

    def for_seed(self, dataset: Dataset, seed: int) -> Dataset:
        self.fitter = None  # its feature groups need not live beside the next run's
        return with_metric_to_choose_on(dataset, self.options.metric, self.is_own)

    def fit(self, dataset: Dataset, split: Split, seed: int, context: RunContext) -> FitResult:
        if (fitter := self.fitter) is None:
            hardware, ranks = context.hardware, context.ranks
            encoder = open_encoder(self.settings.for_heads, seed, hardware)
            how = self.settings.finetune, ranks, hardware
            self.fitter = fitter = Fitter(dataset, self.preprocessor, encoder, seed, *how)
            if fitter.scaled.graph.shard is not None:
                log.info("processes: %d; streaming through %s", ranks.world_size, gettempdir())
        model, predictions = fitter.fit(
            split, not self.settings.no_trees, context.needs_predictions
        )
        arguments = {"metric": self.options.metric, "split": self.options.split or 0}
        model = replace(model, arguments=self.settings.stored() | arguments)
        mapped = next(fitter.groups[name] for name in _MAPPED if name in fitter.groups)
        embeddings = partial(fitter.scaled.graph.partition.picked, mapped)
        return FitResult(model, predictions, fitter.scaled, embeddings)

    def without_graph(self) -> "Adaptation":
        self.fitter = None
        return Adaptation(self.settings, replace(self.options, no_graph=True), self.is_own)

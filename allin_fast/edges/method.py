"""Boosted trees for links and for labels on edges, as a `Method` for the run loop."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..data.dataset import Dataset
from ..data.labels import LinkLabels, Split
from ..data.links import has_repeats, link_labels, split_links, with_sides
from ..pipeline.hardware import Hardware
from ..pipeline.method import FitResult, RunContext
from ..pipeline.options import RunOptions
from ..pipeline.report import on_one_scale
from ..tasks.task import with_metric_to_choose_on
from .labels import LabelModel
from .links import LinkModel
from .ranking import ranking_measures

log = logging.getLogger(__name__)


class Boosting:
    def __init__(self, settings: dict[str, Any], options: RunOptions, holds_out: bool) -> None:
        """Unless it `holds_out` some, it learns from every link."""
        self.settings, self.options, self.holds_out = settings, options, holds_out

    def check(self, hardware: Hardware) -> list[Path]:
        log.info("model: boosted trees, which use no encoder")
        if hardware.device.type != "cpu" and self.options.device is not None:
            log.warning("No effect on trees, which run on the CPU: --device.")
        return []

    def can_share(self, dataset: Dataset) -> bool:
        return False

    def start(self, dataset: Dataset, context: RunContext) -> tuple[Dataset, dict[str, Any]]:
        if self.settings["new_only"] and dataset.graph.edges.time is None:
            log.warning("No effect without --time, where links never repeat: --new-only.")
        return dataset, self.settings

    def for_seed(self, dataset: Dataset, seed: int) -> Dataset:
        directed = self.options.directed
        self.repeats = dataset.pairs is None and not self.settings["new_only"]
        self.repeats = self.repeats and has_repeats(dataset.graph, directed)
        if dataset.pairs is None and self.holds_out:
            dataset = split_links(dataset.graph, seed, directed, self.repeats)
        elif dataset.pairs is None:
            graph = with_sides(dataset.graph).with_edges(part=None)
            nothing = (graph.edges.index[:, :0],) * 2
            dataset = Dataset(graph, link_labels(nothing, nothing))
        return with_metric_to_choose_on(dataset, self.options.metric, is_own=True)

    def fit(self, dataset: Dataset, split: Split, seed: int, context: RunContext) -> FitResult:
        if dataset.level == "edge":
            result = self._fit_labels(dataset, split, seed)
        else:
            result = self._fit_links(dataset, split, seed, context.hardware.host_backend)
        options = self.options
        arguments = {"metric": options.metric, "split": options.split or 0, "seed": seed}
        arguments |= self.settings | {"directed": options.directed}
        return result._replace(model=replace(result.model, arguments=arguments))  # type: ignore[type-var]

    def without_graph(self) -> "Boosting":
        return Boosting(self.settings, replace(self.options, no_graph=True), self.holds_out)

    def _fit_labels(self, dataset: Dataset, split: Split, seed: int) -> FitResult:
        model, predictions, x = LabelModel.fit(dataset, split, self.options.preprocessor(), seed)
        others = {"rocauc", "ap"} - {dataset.labels.metric} if model.task.width == 2 else set()
        details = {
            name: predictions.scores(replace(dataset.labels, metric=name), split) for name in others
        }
        return FitResult(
            model, predictions, dataset, lambda rows: on_one_scale(x[rows]), details=details
        )

    def _fit_links(self, dataset: Dataset, split: Split, seed: int, backend: str) -> FitResult:
        """Nothing is learned from a held-out link. Those for validation are in the test's graph."""
        whole, labels = dataset.graph, dataset.labels
        assert isinstance(labels, LinkLabels)
        graph = whole if whole.edges.part is None else whole.only_edges(whole.edges.part == 0)
        inputs = self.options.preprocessor()
        model = LinkModel.fit(graph, labels.metric, inputs, seed, backend, self.repeats)
        pairs, logits = labels.pairs.long().numpy(), torch.zeros(dataset.rows, 1).double()
        if not dataset.rows:
            return FitResult(model, model.task.predictions(logits), dataset, torch.zeros_like)
        snapshot = model.snapshot(graph, dataset.rows)
        logits[split.valid] = model.logits(snapshot, pairs[:, split.valid.numpy()])
        if graph is not whole:
            del snapshot
            snapshot = model.snapshot(whole, dataset.rows)
        logits[split.test] = model.logits(snapshot, pairs[:, split.test.numpy()])
        log.info("Ranking each node's candidates, to measure recall")
        measures, lists = ranking_measures(model, snapshot, labels, split.test, whole.nodes.names)

        def embeddings(rows: Tensor) -> Tensor:
            return on_one_scale(snapshot.features(pairs[:, rows.numpy()]))

        found = FitResult(model, model.task.predictions(logits), dataset, embeddings)
        return found._replace(details={"ranking": measures}, lists=lists)

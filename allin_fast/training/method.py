"""Training from scratch, as a `Method` for the run loop."""

import logging
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..data.dataset import Dataset, Split
from ..data.known import KnownNodes
from ..data.splits import splits_of_run
from ..errors import InputError
from ..ops.backends import cpu_has_bfloat16
from ..pipeline.hardware import Hardware
from ..pipeline.method import FitResult, RunContext
from ..tasks.task import Classes, Task, with_metric, with_metric_to_choose_on
from ..tasks.thresholds import decision_offsets
from .loop import Execution, Fit, fit
from .memory import needs_chunks, require_room
from .model import TrainedModel
from .recipes import recipe
from .settings import Settings, TrainOptions

log = logging.getLogger(__name__)


class Training:
    def __init__(
        self, options: TrainOptions, with_flags: Callable[[Settings], Settings], is_own: bool
    ) -> None:
        """`with_flags` lays the user's flags over a recipe, which depends on the dataset."""
        self.options, self.with_flags, self.is_own = options, with_flags, is_own
        self.preprocessor = options.preprocessor()

    def check(self, hardware: Hardware) -> list[Path]:
        precision, is_triton = self.options.precision, hardware.backend == "triton"
        if precision == "tf32" and not is_triton:
            raise InputError("--precision tf32 needs the triton backend, on a GPU")
        if precision == "bf16" and not (
            is_triton or (hardware.backend == "cpu" and cpu_has_bfloat16())
        ):
            raise InputError(
                "--precision bf16 needs the triton backend, or the cpu one with AVX-512 BF16"
            )
        if self.options.cuda_graph and not (is_triton and hardware.device.type == "cuda"):
            raise InputError("--cuda-graph needs the triton backend, on a GPU")
        return []

    def can_share(self, dataset: Dataset) -> bool:
        return True

    def start(self, dataset: Dataset, context: RunContext) -> tuple[Dataset, dict[str, Any]]:
        options, ranks = self.options, context.ranks
        if dataset.pairs is not None:
            raise InputError(f"{dataset.name} is for link prediction: use `allin-fast transfer`")
        dataset, seeds = (
            with_metric(dataset, options.metric),
            range(options.seed, options.seed + options.runs),
        )
        # All are drawn now, so that a later run's empty split costs no time.
        first, *_ = [splits_of_run(dataset, i, s, options.split)[0] for i, s in enumerate(seeds)]
        # Only the first fit's model is saved, and its nodes are known by their features as read.
        self.known = KnownNodes.of(dataset, first.train) if dataset.level == "node" else None
        log.info("Preparing the features and the graph")
        dataset = self.preprocessor(dataset, dataset.sharing(ranks))
        self.settings = self.with_flags(recipe(options.recipe, dataset, len(first.train)))
        outputs = Task.fit(dataset, first.train).width
        self.execution = self._plan(dataset, outputs, context.hardware.device)
        if ranks.world_size > 1 or self.execution.is_chunked:
            how = "; in chunks of rows" * self.execution.is_chunked
            log.info("processes: %d%s", ranks.world_size, how)
        if not len(first.valid):
            log.info("There are no validation labels, so the last epoch is kept.")
        return dataset, asdict(self.settings)

    def for_seed(self, dataset: Dataset, seed: int) -> Dataset:
        return dataset

    def fit(self, dataset: Dataset, split: Split, seed: int, context: RunContext) -> FitResult:
        chosen_on = with_metric_to_choose_on(dataset, self.options.metric, self.is_own)
        found = fit(chosen_on, split, self.settings, seed, self.execution, context)
        predictions, offsets = found.predictions, None
        details: dict[str, Any] = {"best_epoch": found.best_epoch, "seconds": found.seconds}
        if isinstance(task := found.trainer.task, Classes) and task.metric != "acc":
            offsets = context.ranks.broadcast_result(lambda: _offsets(task, found, dataset, split))
            assert predictions.probabilities is not None
            decided = task.decide(predictions.probabilities.log() + torch.tensor(offsets))
            predictions = predictions._replace(values=decided)
        if chosen_on.metric != dataset.metric:
            score = partial(predictions.scores, chosen_on, split)
            details[chosen_on.metric] = context.ranks.broadcast_result(score)
        trainer, operators = found.trainer, found.trainer.operators
        drawn = {"projection": operators.projection, "edge_projection": operators.edge_projection}
        model = TrainedModel(
            trainer.model,
            self.settings,
            trainer.task,
            self.preprocessor,
            self.known,
            {name: c for name, c in drawn.items() if c is not None},
            offsets,
        )
        return FitResult(model, predictions, dataset, trainer.embeddings, found.curve, details)

    def without_graph(self) -> "Training":
        return Training(replace(self.options, no_graph=True), self.with_flags, self.is_own)

    def _plan(self, dataset: Dataset, outputs: int, device: torch.device) -> Execution:
        """Raises if the flags conflict, or if the run cannot fit in memory."""
        settings, capture = self.settings, self.options.cuda_graph
        if settings.use_labels and dataset.ptr is not None:
            raise InputError(
                f"--use-labels needs labels on nodes, and {dataset.name} has them on graphs"
            )
        if settings.use_labels and capture:
            raise InputError(
                "--cuda-graph cannot capture --use-labels, whose inputs change each step"
            )
        bfloat16 = self.options.precision == "bf16"
        is_chunked = needs_chunks(dataset, settings, outputs, device)
        if is_chunked and (bfloat16 or capture):
            raise InputError(
                f"{dataset.name} must go through in chunks of rows, as it is shared among "
                "processes or too large for the GPU. That excludes --cuda-graph and --precision "
                "bf16: use tf32."
            )
        require_room(dataset, settings, outputs, device, is_chunked)
        return Execution(bfloat16, capture, is_chunked)


def _offsets(task: Classes, found: Fit, dataset: Dataset, split: Split) -> list[float]:
    """On the validation rows, or for want of those on the training rows."""
    rows = split.valid if len(split.valid) else split.train
    rows = rows[torch.isin(dataset.y[rows], torch.tensor(task.classes))]
    assert found.predictions.probabilities is not None
    logits = found.predictions.probabilities[rows].clamp(min=1e-30).log().float()
    return decision_offsets(logits, task.encode(dataset.y[rows]), task.metric).tolist()

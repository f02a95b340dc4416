"""Training from scratch, as a `Method` for the run loop."""

import logging
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..data.dataset import Dataset
from ..data.graph_data import GraphData
from ..data.known import KnownNodes
from ..data.labels import Split
from ..data.splits import splits_of_run
from ..distributed.ranks import ALONE
from ..errors import InputError
from ..nn.plan import Path as LayerPath
from ..ops.backends import cpu_has_bfloat16
from ..pipeline.hardware import Hardware
from ..pipeline.method import FitResult, RunContext
from ..pipeline.trend import Trend, uncapped_columns
from ..tasks.task import Classes, Task, with_metric, with_metric_to_choose_on
from ..tasks.thresholds import decision_offsets
from . import recipes
from .loop import AnyTrainer, Execution
from .memory import needs_chunks, require_room
from .model import TrainedModel
from .nodes import NodeTrainer
from .rows import takes_rows_alone
from .sampled import off_heap
from .search import Fit, Fitting, Search
from .settings import Settings, TrainOptions

# The default recipe's fit without the graph leaves out these, which are about other nodes.
_OF_OTHER_NODES = "operators", "edge_operators", "combine", "walk_length", "smoothing"
_OF_OTHER_NODES += "self_training", "use_labels"  # type: ignore[assignment]
log = logging.getLogger(__name__)


class Training:
    def __init__(self, options: TrainOptions, given: dict[str, Any], is_own: bool) -> None:
        """`given` holds the settings that the user chose. The recipe has the others."""
        self.options, self.given, self.is_own = options, given, is_own
        self.preprocessor = replace(options.preprocessor(), joins_codes=True)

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
        return dataset.graph.nodes.time is None

    def start(self, dataset: Dataset, context: RunContext) -> tuple[Dataset, dict[str, Any]]:
        options, ranks = self.options, context.ranks
        if dataset.pairs is not None:
            raise InputError(f"{dataset.name} is for link prediction: use `allin-fast transfer`")
        if dataset.level == "question":
            raise InputError("--database is for `allin-fast transfer`")
        if dataset.graph.nodes.time is not None:
            self._refuse_mixing()
        dataset = with_metric(dataset, options.metric)
        seeds = range(options.seed, options.seed + options.runs)
        # All are drawn now, so that a later run's empty split costs no time.
        first, *_ = [splits_of_run(dataset, i, s, options.split)[0] for i, s in enumerate(seeds)]
        # Only the first fit's model is saved, and its nodes are known by their features as read.
        self.known = None
        if dataset.level == "node":
            self.known = KnownNodes.of(dataset, first.train)
        log.info("Preparing the features and the graph")
        as_read = dataset.graph.nodes.x
        as_read = None if as_read is None else dataset.graph.early(as_read)
        batch_size = self._sampled_batch(dataset.graph, context)
        holders = ALONE if batch_size else ranks  # a rank that samples needs the whole graph
        graph = self.preprocessor(dataset.graph, dataset.graph.sharding(holders))
        if batch_size:
            assert graph.nodes.x is not None
            graph = graph.with_nodes(x=off_heap(graph.nodes.x))
            log.info("Each step takes %d labelled nodes, and some neighbours of each.", batch_size)
        dataset = replace(dataset, graph=graph)
        outputs = Task.fit(dataset, first.train).width
        recipe = self._recipe(dataset, first, outputs, context)
        if batch_size:
            recipe = [recipes.in_batches(each, len(first.train), batch_size) for each in recipe]
        self.search = Search.of(recipe, self.given)
        device, every = context.hardware.device, self.search.every_settings
        self.executions = {each: self._execution(each, graph, outputs, device) for each in every}
        of_graph = [each for each in every if not takes_rows_alone(graph, each)]
        require_room(graph, {s: self.executions[s].is_chunked for s in of_graph}, outputs, device)
        is_chunked = any(each.is_chunked for each in self.executions.values())
        if ranks.world_size > 1 or is_chunked:
            log.info("processes: %d%s", ranks.world_size, "; in chunks of rows" * is_chunked)
        if not len(first.valid):
            log.info("There are no validation labels, so the last epoch is kept.")
        has_values = dataset.labels.task == "regression" and dataset.level == "node"
        has_trend = every[0].learned_input and has_values
        self.is_followed = uncapped_columns(as_read, self.preprocessor) if has_trend else None
        return dataset, asdict(every[-1]) | dict.fromkeys(self.search.searched, "auto")

    def _refuse_mixing(self) -> None:
        asked = [name for name in (*_OF_OTHER_NODES, "batch_size") if self.given.get(name)]
        asked += ["recipe paper"] * (self.options.recipe == "paper")
        if asked:
            raise InputError(
                f"--{asked[0].replace('_', '-')} cannot be used with --time on nodes, since it "
                "would mix each node with later ones. For a split alone, use --split-column."
            )

    def _sampled_batch(self, graph: GraphData, context: RunContext) -> int:
        """The labelled nodes of a sampled step, or 0. It never depends on the machine."""
        options, given = self.options, self.given.get("batch_size")
        if graph.ptr is not None and given == 0:
            raise InputError("--batch-size must be at least 1 for labels on graphs")
        if graph.ptr is not None or context.fixed_settings is not None:
            return 0
        needs_whole = options.cuda_graph or options.precision == "bf16"
        if given and needs_whole:
            raise InputError("--batch-size on nodes excludes --cuda-graph and --precision bf16")
        has_edges = graph.num_edges > 0 and not options.no_graph and graph.nodes.time is None
        is_large = has_edges and graph.num_nodes > recipes.SAMPLED_GRAPH
        is_chosen = is_large and options.recipe == "default" and not needs_whole
        return recipes.SAMPLED_BATCH * is_chosen if given is None else given

    def _recipe(
        self, dataset: Dataset, split: Split, outputs: int, context: RunContext
    ) -> list[recipes.Candidate]:
        settings, stored = recipes.paper(dataset.graph), context.fixed_settings
        if stored is not None:
            settings = replace(Settings.restored(stored), edge_operators=settings.edge_operators)
        elif self.options.recipe == "default":
            found = recipes.default(dataset, len(split.train), outputs)
            return [
                each for each in found if not (self.options.cuda_graph and each.full.use_labels)
            ]
        return [recipes.Candidate(settings, settings)]

    def for_seed(self, dataset: Dataset, seed: int) -> Dataset:
        return dataset

    def fit(self, dataset: Dataset, split: Split, seed: int, context: RunContext) -> FitResult:
        chosen_on = with_metric_to_choose_on(dataset, self.options.metric, self.is_own)
        task, trend = Task.fit(chosen_on, split.train), None
        if self.is_followed is not None:
            encoded = task.encode(dataset.labels.y[split.train])
            trend = Trend.fit(dataset.graph, split.train, encoded, self.is_followed)
        found = Fitting(chosen_on, task, trend, seed, self.executions, context).fit(
            self.search, split
        )
        predictions, offsets = found.predictions, None
        details: dict[str, Any] = {"best_epoch": found.best_epoch, "seconds": found.seconds}
        if isinstance(task, Classes) and task.metric != "acc":
            offsets = context.ranks.broadcast_result(lambda: _offsets(task, found, dataset, split))
            assert predictions.probabilities is not None
            decided = task.decide(predictions.probabilities.log() + torch.tensor(offsets))
            predictions = predictions._replace(values=decided)
        if chosen_on.labels.metric != dataset.labels.metric:
            score = partial(predictions.scores, chosen_on.labels, split)
            details[chosen_on.labels.metric] = context.ranks.broadcast_result(score)
        trainer, operators = found.trainer, found.trainer.operators
        drawn = {"projection": operators.projection, "edge_projection": operators.edge_projection}
        model = TrainedModel(
            trainer.model,
            trainer.settings,
            task,
            self.preprocessor,
            self.known,
            {name: c for name, c in drawn.items() if c is not None},
            offsets,
            trend,
        )
        details |= {"plan": _plan(trainer), "search": found.tried}
        details["chosen"] = self.search.described(trainer.settings)
        return FitResult(model, predictions, dataset, trainer.embeddings, found.curve, details)

    def without_graph(self) -> "Training":
        is_default = self.search.every_settings[0].learned_input
        given = {n: v for n, v in self.given.items() if not (is_default and n in _OF_OTHER_NODES)}
        if is_default and self.known is not None:  # its steps take only the labelled rows anyway
            given.pop("batch_size", None)
        return Training(replace(self.options, no_graph=True), given, self.is_own)

    def _execution(
        self, settings: Settings, graph: GraphData, outputs: int, device: torch.device
    ) -> Execution:
        """Raises if the flags conflict."""
        capture = self.options.cuda_graph
        if not settings.learned_input and (settings.structure_weight or settings.residual_scale):
            raise InputError("--structure-weight and --residual-scale are for the default recipe")
        if settings.learned_input and not settings.residual_scale:
            raise InputError("--residual-scale must be above 0, or the layers would never learn")
        if settings.use_labels and graph.ptr is not None:
            raise InputError(
                f"--use-labels needs labels on nodes, and {graph.name} has them on graphs"
            )
        if settings.use_labels and capture:
            raise InputError(
                "--cuda-graph cannot capture --use-labels, whose inputs change each step"
            )
        bfloat16 = self.options.precision == "bf16"
        if takes_rows_alone(graph, settings):  # its step holds only the training rows
            return Execution(bfloat16, capture)
        if settings.sampled:
            return Execution()
        is_chunked = needs_chunks(graph, settings, outputs, device)
        if is_chunked and (bfloat16 or capture):
            raise InputError(
                f"{graph.name} must go through in chunks of rows, as it is partitioned among "
                "processes or too large for the GPU. That excludes --cuda-graph and --precision "
                "bf16: use tf32."
            )
        return Execution(bfloat16, capture, is_chunked)


@torch.no_grad()
def _plan(trainer: AnyTrainer) -> list[str]:
    """How each layer was computed in a step of training."""
    chunked = trainer.chunked if isinstance(trainer, NodeTrainer) else None
    chunks_on = None if chunked is None else chunked.backend
    plans = trainer.model.encoder.train().plans(trainer.operators, chunks_on=chunks_on)
    trainer.model.eval()
    if trainer.settings.sampled:
        why = f"it runs on sampled batches of {trainer.settings.batch_size} nodes"
        paths = (
            LayerPath.FUSED if each.form == "linear" else LayerPath.SUMS_FIRST for each in plans
        )
        plans = [p._replace(path=path, obstacle=why) for p, path in zip(plans, paths, strict=True)]
    return [str(each) for each in plans]


def _offsets(task: Classes, found: Fit, dataset: Dataset, split: Split) -> list[float]:
    """On the validation rows, or for want of those on the training rows."""
    rows = split.valid if len(split.valid) else split.train
    rows = rows[torch.isin(dataset.labels.y[rows], torch.tensor(task.classes))]
    logits = task.outputs_of(found.predictions.at(rows))
    return decision_offsets(logits, task.encode(dataset.labels.y[rows]), task.metric).tolist()

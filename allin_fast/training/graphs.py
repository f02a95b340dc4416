"""Mini-batch steps and predictions for labels on graphs.

Batches are drawn and prepared once; each epoch only visits them in a new order. Ranks split
each batch, so their gradients add up to those of one process.
"""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from ..data.collection import GraphCollection
from ..data.dataset import Dataset
from ..data.labels import Split
from ..distributed.ranks import ALONE, Ranks
from ..operators.operators import Operators
from ..pipeline.encoding import pooled, prepare
from ..tasks.task import Task
from .cuda_graph import Step
from .predictor import Predictor
from .settings import Settings

_PREDICTION_BATCH, _CALIBRATING_GRAPHS = 512, 2048


class _Part(NamedTuple):
    """A rank's part of a batch."""

    graphs: Tensor
    operators: Operators
    y: Tensor
    labels: float | None  # in the whole batch, if there are other parts


class GraphTrainer:
    def __init__(
        self,
        model: Predictor,
        dataset: Dataset,
        split: Split,
        task: Task,
        settings: Settings,
        ranks: Ranks = ALONE,
    ) -> None:
        self.model, self.dataset, self.split, self.task = model, dataset, split, task
        self.device, self.graphs = model.smoothing.device, GraphCollection(dataset.graph)
        self.train = split.train[torch.randperm(len(split.train))]
        self.settings, self.ranks = settings, ranks
        if settings.learned_input:  # on graphs that all the ranks take alike
            model.calibrate(self._prepare(self.train[:_CALIBRATING_GRAPHS]), ALONE)
        self.batches = [self._part_of(graphs) for graphs in self.train.split(settings.batch_size)]
        self.all_steps = [partial(self._loss, batch) for batch in self.batches]
        self.valid_batches = list(self._prepare_all(ranks.share(split.valid)))
        self.operators = self.batches[0].operators

    def _part_of(self, batch: Tensor) -> _Part:
        parts = batch.tensor_split(self.ranks.world_size)
        y = self.task.encode(self.dataset.labels.y[batch])
        graphs, count = parts[self.ranks.rank], float(self.task.count(y))
        if not len(graphs):  # it still takes the step, with no weight
            graphs, count = batch[:1], math.inf
        operators = self._prepare(graphs)
        earlier = torch.cat([batch[:0], *parts[: self.ranks.rank]])
        operators.graph.row_offset = int(
            (self.graphs.ptr[earlier + 1] - self.graphs.ptr[earlier]).sum()
        )
        y = self.task.encode(self.dataset.labels.y[graphs]).to(self.device)
        return _Part(graphs, operators, y, count if self.ranks.world_size > 1 else None)

    def steps(self, epoch: int) -> list[Step]:
        return [self.all_steps[i] for i in torch.randperm(len(self.batches))]

    def _loss(self, part: _Part) -> Tensor:
        return self.task.loss(self.model(part.operators), part.y, part.labels)

    def validate(self) -> float | None:
        outputs = self._joined(self.valid_batches)
        return self.task.score(outputs, self.dataset.labels, self.split.valid)

    def outputs(self) -> Tensor:
        """For every graph, on the main rank."""
        known = torch.cat([self.train, self.split.valid])
        graphs = torch.arange(len(self.dataset.labels.y))
        others = self.ranks.share(graphs[~torch.isin(graphs, known)])
        prepared = [part.operators for part in self.batches] + self.valid_batches
        outputs = self._joined(chain(prepared, self._prepare_all(others)))
        order = [
            *(part.graphs for part in self.batches),
            self.ranks.share(self.split.valid),
            others,
        ]
        listed = self.ranks.all_gather(torch.cat(order))
        places = graphs.scatter_reduce(
            0, listed, torch.arange(len(listed)), "amin", include_self=False
        )
        return outputs[places if self.ranks.is_main else places[:0]]

    def _joined(self, batches: Iterable[Operators]) -> Tensor:
        outputs = [self.model(operators).cpu() for operators in batches]
        return self.ranks.all_gather(torch.cat([torch.empty(0, self.task.width), *outputs]))

    def embeddings(self, graphs: Tensor) -> Tensor:
        batches = self._prepare_all(graphs)
        return torch.cat([pooled(self.model.encoder(each.x, each), each) for each in batches])

    def _prepare_all(self, graphs: Tensor) -> Iterator[Operators]:
        return (self._prepare(batch) for batch in graphs.split(_PREDICTION_BATCH) if len(batch))

    def _prepare(self, graphs: Tensor) -> Operators:
        return prepare(self.model.encoder, self.graphs.take(graphs))

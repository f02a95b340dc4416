"""Mini-batch steps and predictions for labels on graphs.

Batches are drawn and prepared once; each epoch only visits them in a new order.
"""

from collections.abc import Iterator
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from ..data.collection import GraphCollection
from ..data.dataset import Dataset, Split
from ..operators import Operators
from .capture import Step
from .metrics import score
from .predictor import Predictor, pooled, prepare
from .settings import Settings
from .targets import Targets

_PREDICTION_BATCH = 512


class GraphProblem:
    def __init__(
        self,
        model: Predictor,
        dataset: Dataset,
        split: Split,
        targets: Targets,
        settings: Settings,
    ) -> None:
        self.model, self.dataset, self.split, self.targets = model, dataset, split, targets
        self.device, self.graphs = model.smoothing.device, GraphCollection(dataset)
        self.train = split.train[torch.randperm(len(split.train))]
        self.batches = [
            (self._prepare(graphs), targets.encode(dataset.y[graphs]).to(self.device))
            for graphs in self.train.split(settings.batch_size)
        ]
        self.all_steps = [partial(self._loss, *batch) for batch in self.batches]
        self.valid_batches = list(self._prepare_all(split.valid))
        self.operators = self.batches[0][0]

    def steps(self, epoch: int) -> list[Step]:
        return [self.all_steps[i] for i in torch.randperm(len(self.batches))]

    def _loss(self, operators: Operators, y: Tensor) -> Tensor:
        return self.targets.loss(self.model(operators), y)

    def validate(self) -> float | None:
        if not self.valid_batches:
            return None
        outputs = torch.cat([self.model(operators) for operators in self.valid_batches])
        return score(self.dataset, self.split.valid, self.targets.decode(outputs))

    def outputs(self) -> Tensor:
        """For every graph."""
        known = torch.cat([self.train, self.split.valid])
        graphs = torch.arange(len(self.dataset.y))
        others = graphs[~torch.isin(graphs, known)]
        prepared = [operators for operators, _ in self.batches] + self.valid_batches
        outputs = [
            self.model(operators) for operators in chain(prepared, self._prepare_all(others))
        ]
        return torch.cat(outputs)[torch.cat([known, others]).argsort()]

    def embeddings(self, graphs: Tensor) -> Tensor:
        batches = self._prepare_all(graphs)
        return torch.cat([pooled(self.model.encoder(each.x, each), each) for each in batches])

    def _prepare_all(self, graphs: Tensor) -> Iterator[Operators]:
        return (self._prepare(batch) for batch in graphs.split(_PREDICTION_BATCH) if len(batch))

    def _prepare(self, graphs: Tensor) -> Operators:
        return prepare(self.model.encoder, self.graphs.take(graphs))

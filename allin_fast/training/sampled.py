"""Steps on sampled batches of nodes. Validation and predictions are exact, and go in chunks.

Every rank holds the whole graph on its host, and takes a share of each batch.
"""

import math
from functools import partial

import torch
from torch import Tensor

from ..core import memmap
from ..data.dataset import Dataset
from ..data.labels import Split
from ..distributed.ranks import Ranks
from ..nn.sampled import SampledStack
from ..operators.last_hop import LastHopOperators
from ..operators.operators import Operators
from ..pipeline.trend import Trend
from ..tasks.task import Task
from .cuda_graph import Step
from .labels import UNLABELLED_EVERY
from .nodes import NodeTrainer
from .predictor import Predictor
from .settings import Settings

_SELF_TRAINING_RAMP = 0.5  # of the epochs
_MOST_IN_MEMORY = 2**25  # floats of one matrix


def off_heap(matrix: Tensor) -> Tensor:
    """A large dense matrix goes to a file, so that a pass in chunks holds only a block of it."""
    is_large = not matrix.is_sparse and matrix.numel() > _MOST_IN_MEMORY
    return memmap.spilled(memmap.blocks(matrix)) if is_large else matrix


class SampledTrainer(NodeTrainer):
    def __init__(
        self,
        model: Predictor,
        dataset: Dataset,
        split: Split,
        task: Task,
        settings: Settings,
        ranks: Ranks,
        trend: Trend | None,
        prepared: Operators | None,
    ) -> None:
        super().__init__(model, dataset, split, task, settings, True, True, trend, prepared)
        self.ranks, self.stack = ranks, SampledStack(model.encoder, self.operators)
        self._shown: tuple[Tensor, Operators] | None = None

    def _prepare(self, prepared: Operators | None) -> Operators:
        operators = super()._prepare(prepared)
        if prepared is not None:
            return operators
        return operators.with_factors([off_heap(each) for each in operators.factors])

    def steps(self, epoch: int) -> list[Step]:
        """With labels as input, one fold after another is hidden, and gives the batches."""
        settings, order, steps = self.settings, torch.randperm(len(self.train)), list[Step]()
        self.ramp.fill_(min(1, epoch / (_SELF_TRAINING_RAMP * settings.epochs)))
        folds = order.tensor_split(min(len(order), self.folds) if settings.use_labels else 1)
        batches = [
            (fold, batch)
            for fold in folds
            for batch in fold.tensor_split(math.ceil(len(fold) / settings.batch_size))
        ]
        may_hide_all = settings.learned_input and not self.dataset.graph.nodes.is_featureless
        for number, (fold, batch) in enumerate(batches, (epoch - 1) * len(batches)):
            hides_all = may_hide_all and number % UNLABELLED_EVERY == UNLABELLED_EVERY // 2
            steps.append(partial(self._batch_loss, batch, fold, hides_all))
        return steps

    def validate(self) -> float | None:
        self._shown = None
        score = super().validate()
        return self.ranks.broadcast_result(lambda: score)  # another machine may round otherwise

    def embeddings(self, nodes: Tensor) -> Tensor:
        """For the report's picture, which is not worth a pass over the whole graph."""
        random = torch.Generator().manual_seed(0)
        batches = nodes.split(self.settings.batch_size)
        return torch.cat([self.stack.states(self.operators, each, random) for each in batches])

    def _batch_loss(self, batch: Tensor, hidden: Tensor, hides_all: bool) -> Tensor:
        """`batch` and `hidden` are places among the training labels."""
        ranks, device = self.ranks, self.stack.device
        # One draw from torch's generator, which keeps the ranks' generators alike.
        random = torch.Generator().manual_seed(int(torch.randint(2**31, ())) + ranks.rank)
        own = ranks.share(batch)
        nodes = self.train[own if len(own) else batch[:1]]  # an idle rank still takes the step
        targets, pseudo_labels = self.targets[nodes], None
        if not len(own):
            targets = torch.full_like(targets, self.gap)
        if self.pseudo_labels is not None:
            total = self.dataset.graph.num_nodes
            drawn = torch.randint(total, [len(nodes)], generator=random).unique()
            share = total / (len(drawn) * ranks.world_size)  # of all nodes, for each one drawn
            nodes = torch.cat([nodes, others := drawn[~torch.isin(drawn, nodes)]])
            targets = torch.cat([targets, torch.full_like(self.targets[others], self.gap)])
            probabilities, weights = (each[nodes].to(device) for each in self.pseudo_labels)
            pseudo_labels = probabilities, weights * share
        h = self.stack.states(self._hiding(hidden, hides_all), nodes, random)
        count = self.task.count(self.y[batch])
        return self._loss_of(h, targets.to(device), pseudo_labels, self.stack.backend, count)

    def _hiding(self, hidden: Tensor, hides_all: bool) -> Operators:
        if not self.settings.use_labels:
            return self.operators
        if hides_all:
            assert isinstance(self.operators, LastHopOperators)
            labels = self.operators.labels
            assert labels is not None
            return self.operators.with_labels(labels.new_zeros(()).expand_as(labels))
        if self._shown is None or self._shown[0] is not hidden:
            self._shown, is_shown = None, torch.ones_like(self.train, dtype=torch.bool)
            self._shown = hidden, self._showing(is_shown.index_fill_(0, hidden, False))
        return self._shown[1]

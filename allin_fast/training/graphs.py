"""Mini-batch steps and predictions for labels on graphs.

Batches are drawn and prepared once; each epoch only visits them in a new order.
"""

from collections.abc import Iterator
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from ..data.dataset import Dataset, Split
from ..operators import Operators
from ..sparse import offsets_of
from .capture import Step
from .predictor import Predictor
from .settings import Settings
from .targets import Targets, score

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
        assert dataset.ptr is not None
        self.model, self.dataset, self.split, self.targets = model, dataset, split, targets
        self.device, self.ptr = model.smoothing.device, dataset.ptr
        graph_of_edge = torch.repeat_interleave(self.ptr.diff())[dataset.edge_index[0]]
        self.edge_order = graph_of_edge.argsort(stable=True)
        self.edge_ptr = offsets_of(graph_of_edge, len(dataset.y))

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

    def _prepare_all(self, graphs: Tensor) -> Iterator[Operators]:
        return (self._prepare(batch) for batch in graphs.split(_PREDICTION_BATCH) if len(batch))

    def _prepare(self, graphs: Tensor) -> Operators:
        dataset, encoder = self.dataset, self.model.encoder
        assert dataset.x is not None
        nodes, ptr = _ranges(self.ptr, graphs)
        edges, edge_ptr = _ranges(self.edge_ptr, graphs)
        edges = self.edge_order[edges]
        shift = (ptr[:-1] - self.ptr[graphs]).repeat_interleave(edge_ptr.diff())
        edge_attr = dataset.edge_attr if encoder.edge_operators else None
        edge_weight, edge_attr = (
            None if values is None else values[edges].to(self.device)
            for values in (dataset.edge_weight, edge_attr)
        )
        return encoder.prepare(
            dataset.x.index_select(0, nodes).to(self.device),
            (dataset.edge_index[:, edges] + shift).to(self.device),
            edge_weight=edge_weight,
            ptr=ptr.to(self.device),
            edge_attr=edge_attr,
        )


def _ranges(ptr: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
    """The rows of the chosen ranges, end to end, and their new ptr."""
    sizes = ptr[chosen + 1] - ptr[chosen]
    packed = torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])
    shift = (ptr[chosen] - packed[:-1]).repeat_interleave(sizes)
    return torch.arange(len(shift)) + shift, packed

"""Steps and predictions for nodes that the network takes one by one, as it does without edges.

A step then needs only the rows that have a training label, and no operator.
"""

import torch
from torch import Tensor

from ..core import memmap
from ..data.dataset import Dataset
from ..data.graph_data import GraphData
from ..data.labels import Split
from ..graph.graph import Graph
from ..operators.operators import Operators
from ..pipeline.trend import Trend
from ..tasks.task import Task
from .cuda_graph import Step
from .predictor import Predictor
from .settings import Settings


def takes_rows_alone(graph: GraphData, settings: Settings) -> bool:
    has_more = settings.use_labels or settings.self_training or settings.edge_operators
    has_more = has_more or settings.sampled
    is_plain = settings.learned_input and settings.letters == "I" and not has_more
    return is_plain and graph.ptr is None and not graph.has_edges


class RowTrainer:
    def __init__(
        self,
        model: Predictor,
        dataset: Dataset,
        split: Split,
        task: Task,
        settings: Settings,
        trend: Trend | None = None,
    ) -> None:
        self.model, self.dataset, self.split, self.task = model, dataset, split, task
        self.settings, self.trend, self.partition = settings, trend, dataset.graph.partition
        places, rows = self.partition.ascending(split.train)
        y = task.encode(dataset.labels.y[split.train])
        self.operators, ranks = self._prepare(rows), self.partition.ranks
        # Dropout goes by a row's place among all the training rows, on any number of ranks.
        self.operators.graph.row_offset = int((split.train < self.partition.start).sum())
        self.y = y[places].to(model.smoothing.device)
        if trend is not None:
            self.y = self.y - trend.at(self.operators.x)
        self.count = task.count(y)
        model.calibrate(self.operators, ranks)
        self.valid_places, rows = self.partition.ascending(split.valid)
        self.valid, self.step = self._prepare(rows), self._loss

    def steps(self, epoch: int) -> list[Step]:
        return [self.step]

    def _loss(self) -> Tensor:
        h = self.model.encoder(self.operators.x, self.operators)
        return self.model.loss(h, self.y, self.task, self.operators.backend, self.count)

    def validate(self) -> float | None:
        outputs = self._in_order(self._outputs(self.valid), self.valid_places)
        return self.task.score(outputs, self.dataset.labels, self.split.valid)

    def outputs(self) -> Tensor:
        """For every node, on the main rank."""
        rows = torch.arange(self.partition.stop - self.partition.start)
        spans = memmap.spans(len(rows), self.settings.hidden_channels)
        parts = [self._outputs(self._prepare(rows[span])) for span in spans]
        return self.partition.ranks.gather(torch.cat(parts))

    def embeddings(self, nodes: Tensor) -> Tensor:
        places, rows = self.partition.ascending(nodes)
        operators = self._prepare(rows)
        return self._in_order(self.model.encoder(operators.x, operators).cpu(), places)

    def _outputs(self, operators: Operators) -> Tensor:
        outputs = self.model(operators)
        return (outputs if self.trend is None else outputs + self.trend.at(operators.x)).cpu()

    def _in_order(self, own: Tensor, places: Tensor) -> Tensor:
        ranks = self.partition.ranks
        return ranks.all_gather(own)[ranks.all_gather(places).argsort()]

    def _prepare(self, rows: Tensor) -> Operators:
        assert self.dataset.graph.nodes.x is not None
        x = self.dataset.graph.nodes.x.index_select(0, rows).to(
            device := self.model.smoothing.device
        )
        no_edges = torch.empty(2, 0, dtype=torch.int64, device=device)
        return self.model.encoder.prepare(x, Graph(no_edges, len(rows)))

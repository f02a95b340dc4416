"""A model from `train`: its file, and its predictions on later data."""

from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

from ..core.storage import Stored, Tensors, section, stored
from ..data.collection import GraphCollection
from ..data.dataset import Dataset
from ..data.graph_data import GraphData
from ..data.known import KnownNodes
from ..data.labels import Labels, Split
from ..data.preprocessing import Preprocessor
from ..distributed.ranks import ALONE, Ranks
from ..errors import as_input_error
from ..pipeline.encoding import prepare
from ..pipeline.hardware import Hardware
from ..pipeline.trend import Trend
from ..tasks.predictions import Predictions
from ..tasks.task import Task
from .memory import needs_chunks
from .nodes import NodeTrainer
from .predictor import Predictor
from .settings import Settings


@dataclass(frozen=True)
class TrainedModel:
    model: Predictor
    settings: Settings
    task: Task
    preprocessor: Preprocessor
    known: KnownNodes | None  # for labels on nodes
    drawn: Tensors  # C, for other readers of the file. We derive it from the seed
    offsets: list[float] | None = None  # move the decision towards rare classes
    trend: Trend | None = None  # for values on nodes

    @property
    def level(self) -> str:
        return "graph" if self.known is None else "node"

    def to(self, hardware: Hardware) -> "TrainedModel":
        self.model.to(hardware.device).encoder.backend = hardware.requested
        return self

    @torch.no_grad()
    def predict(self, dataset: Dataset, allow_new_graph: bool, ranks: Ranks = ALONE) -> Predictions:
        graph = self.known.told(dataset.graph, allow_new_graph) if self.known else dataset.graph
        scaled = self.preprocessor(graph, graph.sharding(ranks))
        if self.known is None:
            chunks = GraphCollection(scaled).chunks()
            outputs = torch.cat([self.model(prepare(self.model.encoder, each)) for each in chunks])
        else:
            rows, labels = self.known.labels_in(graph, allow_new_graph)
            outputs = self.node_trainer(scaled, rows, labels).outputs()
            if self.trend is not None and ranks.is_main:
                outputs = outputs + self.trend.beyond(
                    graph.nodes.x, self.preprocessor.scalings["x"]
                )
        return self.task.predictions(outputs, torch.tensor(self.offsets or 0.0))

    def node_trainer(self, scaled: GraphData, rows: Tensor, labels: Tensor) -> NodeTrainer:
        """For preprocessed data, in which these rows have known labels."""
        y = labels.new_zeros(scaled.num_nodes, *labels.shape[1:]).index_put((rows,), labels)
        dataset, split = Dataset(scaled, Labels(y, self.task.name)), Split(rows, *[rows[:0]] * 2)
        device, settings = self.model.smoothing.device, self.settings
        is_chunked = needs_chunks(scaled, settings, self.task.width, device)
        with as_input_error():
            parts = self.model, dataset, split, self.task, settings
            return NodeTrainer(*parts, is_chunked, stays_on_host=is_chunked, trend=self.trend)

    def stored(self) -> Stored:
        inputs, scalings = self.preprocessor.stored()
        header = {
            "settings": asdict(self.settings),
            "targets": self.task.stored(),
            "offsets": self.offsets,
        }
        sections = {
            "model": self.model.state_dict(),
            "scaling": scalings,
            "known": {} if self.known is None else self.known.stored(),
            "drawn": self.drawn,
            "trend": {} if self.trend is None else self.trend.stored(),
        }
        return stored("train", header | {"inputs": inputs, "level": self.level}, sections)

    @staticmethod
    def restore(header: dict[str, Any], tensors: Tensors) -> "TrainedModel":
        settings = Settings.restored(header["settings"])
        task, pools = Task.restored(header["targets"]), header["level"] == "graph"
        model = Predictor(settings, task.width, pools, seed=0)
        model.load_state_dict(section(tensors, "model"))
        preprocessor = Preprocessor.restored(header["inputs"], section(tensors, "scaling"))
        known = None if pools else KnownNodes(**section(tensors, "known"))
        return TrainedModel(
            model.eval(),
            settings,
            task,
            preprocessor,
            known,
            section(tensors, "drawn"),
            header["offsets"],
            Trend(**trend) if (trend := section(tensors, "trend")) else None,
        )

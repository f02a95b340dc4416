"""A model from `train`: its file, and its predictions on later data."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import torch

from ..core.storage import Tensors, group, pack
from ..data.collection import GraphCollection
from ..data.dataset import Dataset, Split
from ..data.known import KnownNodes
from ..data.preprocessing import Inputs
from ..distributed.ranks import ALONE, Ranks
from ..errors import as_input_error
from ..operators.operators import Operators
from ..pipeline.encoding import prepare
from ..tasks.predictions import Predictions
from ..tasks.targets import Targets
from .memory import needs_blocks
from .nodes import NodeProblem
from .predictor import Predictor
from .settings import Settings


@dataclass(frozen=True)
class Trained:
    model: Predictor
    settings: Settings
    targets: Targets
    inputs: Inputs
    known: KnownNodes | None  # for labels on nodes

    @property
    def level(self) -> str:
        return "graph" if self.known is None else "node"

    def to(self, device: torch.device, backend: str) -> "Trained":
        self.model.to(device).encoder.backend = backend
        return self

    @torch.no_grad()
    def predict(self, dataset: Dataset, allow_new_graph: bool, ranks: Ranks = ALONE) -> Predictions:
        """On the first rank. Ranks can share only a model of nodes."""
        scaled = self.inputs(dataset, dataset.sharing(ranks))
        if self.known is None:
            chunks = GraphCollection(scaled).chunks()
            outputs = torch.cat([self.model(prepare(self.model.encoder, each)) for each in chunks])
        else:
            rows, labels = self.known.labels_in(dataset, allow_new_graph)
            y = labels.new_zeros(dataset.num_nodes, *labels.shape[1:]).index_put((rows,), labels)
            scaled, split = (
                replace(scaled, y=y, task=self.targets.task),
                Split(rows, *[rows[:0]] * 2),
            )
            device, settings = self.model.smoothing.device, self.settings
            in_blocks = needs_blocks(scaled, settings, self.targets.width, device)
            with as_input_error():
                parts = self.model, scaled, split, self.targets, settings
                problem = NodeProblem(*parts, in_blocks, stays_on_host=in_blocks)
            outputs = problem.outputs()
        return Predictions.of(outputs, self.targets)

    def serialise(self, operators: Operators) -> bytes:
        drawn = {"projection": operators.projection, "edge_projection": operators._edge_projection}
        inputs, scalings = self.inputs.stored()
        header = {"settings": asdict(self.settings), "targets": asdict(self.targets)}
        groups = {
            "model": self.model.state_dict(),
            "scaling": scalings,
            "known": {} if self.known is None else self.known._asdict(),
            "drawn": {name: c for name, c in drawn.items() if c is not None},
        }
        return pack("train", header | {"inputs": inputs, "level": self.level}, groups)

    @staticmethod
    def restore(header: dict[str, Any], tensors: Tensors) -> "Trained":
        operators = tuple(header["settings"]["operators"])
        settings = Settings(**header["settings"] | {"operators": operators})
        targets, pools = Targets(**header["targets"]), header["level"] == "graph"
        model = Predictor(settings, targets.width, pools, seed=0)
        model.load_state_dict(group(tensors, "model"))
        inputs = Inputs.restored(header["inputs"], group(tensors, "scaling"))
        known = None if pools else KnownNodes(**group(tensors, "known"))
        return Trained(model.eval(), settings, targets, inputs, known)

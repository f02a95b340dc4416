"""What the models of links and of edge labels share: their file, and their nodes' features."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import torch
from torch import Tensor

from ..core import boosters
from ..core.seeding import seeded
from ..core.storage import Stored, Tensors, section, stored
from ..core.tensors import dense
from ..data.dataset import Dataset
from ..data.graph_data import GraphData
from ..data.preprocessing import Preprocessor
from ..distributed.ranks import ALONE, Ranks
from ..pipeline.hardware import Hardware
from ..tasks.predictions import Predictions
from ..tasks.task import Task

if TYPE_CHECKING:
    from lightgbm import Booster

RANK = 128  # the most components of wide features


@dataclass(frozen=True)
class NodeFeatures:
    preprocessor: Preprocessor
    components: Tensor | None  # [d, rank]

    @staticmethod
    def fit(graph: GraphData, preprocessor: Preprocessor, most: int, seed: int) -> "NodeFeatures":
        """More than `most` columns are turned to their leading components."""
        x = preprocessor(graph).nodes.x
        assert x is not None
        if x.shape[1] <= most:
            return NodeFeatures(preprocessor, None)
        with seeded(seed):
            x = graph.early(x)
            return NodeFeatures(preprocessor, torch.svd_lowrank(x, min(RANK, *x.shape))[2])

    def __call__(self, graph: GraphData) -> Tensor | None:
        """Only the nodes' own, since what comes from the edges would give hidden ones away."""
        x, width = self.preprocessor(graph).nodes.x, self.preprocessor.scalings["x"].width
        if x is None or not self.preprocessor.columns["x"]:
            return None
        if graph.edges.relations:
            x = self.preprocessor.scalings["x"].apply(graph.nodes.x)  # type: ignore[arg-type]
        return dense(x) if self.components is None else x @ self.components[:width]


@dataclass(frozen=True)
class EdgeModel(ABC):
    level: ClassVar[str]

    nodes: NodeFeatures
    task: Task
    trees: "Booster"
    seed: int
    facts: dict[str, Any]  # what else the fit found, in JSON's types
    arguments: dict[str, Any] | None = None  # those of `Transfer` that would fit it again
    backend: str = "cpu"

    @property
    def preprocessor(self) -> Preprocessor:
        return self.nodes.preprocessor

    def to(self, hardware: Hardware) -> Self:
        return replace(self, backend=hardware.host_backend)

    @abstractmethod
    def predict(
        self, dataset: Dataset, allow_new_graph: bool = False, ranks: Ranks = ALONE
    ) -> Predictions:
        """For the dataset's pairs. Any graph will do: the model holds nothing of its own."""

    def stored(self) -> Stored:
        inputs, scalings = self.preprocessor.stored()
        header: dict[str, Any] = {
            "level": self.level,
            "inputs": inputs,
            "targets": self.task.stored(),
        }
        header |= {"seed": self.seed, "facts": self.facts, "arguments": self.arguments}
        components = self.nodes.components
        sections = {
            "scaling": scalings,
            "views": {} if components is None else {"components": components},
            "trees": {"text": boosters.as_tensor(self.trees)},
        }
        return stored("edges", header, sections)

    @classmethod
    def restore(cls, header: dict[str, Any], tensors: Tensors) -> Self:
        preprocessor = Preprocessor.restored(header["inputs"], section(tensors, "scaling"))
        return cls(
            NodeFeatures(preprocessor, tensors.get("views.components")),
            Task.restored(header["targets"]),
            boosters.from_tensor(tensors["trees.text"]),
            *(header[name] for name in ("seed", "facts", "arguments")),
        )

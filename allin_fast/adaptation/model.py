"""A model from `transfer`: its file, and its predictions on later data."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import torch
from torch import Tensor

from ..core.storage import Stored, Tensors, section, stored
from ..data.dataset import Dataset
from ..data.graph_data import GraphData
from ..data.known import KnownNodes
from ..data.preprocessing import Preprocessor
from ..distributed.ranks import ALONE, Ranks
from ..nn.model import build_encoder
from ..nn.pretrained import config_of
from ..pipeline.hardware import Hardware
from ..tasks.predictions import Predictions
from ..tasks.task import Task
from .features.extractor import FeatureExtractor, GroupSettings
from .features.graph import graph_groups
from .features.node import label_group, node_groups
from .heads.head import LABELS, Head
from .heads.heads import Heads
from .heads.linear import Linear
from .heads.trend import trend_at
from .memory import streaming

GROUPS = {"node": node_groups, "graph": graph_groups}


@dataclass(frozen=True)
class TransferModel:
    level: str
    preprocessor: Preprocessor
    extractor: FeatureExtractor
    task: Task
    heads: Heads
    known: KnownNodes | None  # for labels on nodes
    arguments: dict[str, Any] | None = None  # those of `Transfer` that would fit it again
    trend: Head | None = None  # for values on nodes

    def to(self, hardware: Hardware) -> "TransferModel":
        self.extractor.backend, self.extractor.hardware = hardware.host_backend, hardware
        if self.extractor.encoder is not None:
            self.extractor.encoder.to(hardware.device).backend = hardware.backend
        return self

    @torch.no_grad()
    def predict(self, dataset: Dataset, allow_new_graph: bool, ranks: Ranks = ALONE) -> Predictions:
        graph = dataset.graph
        shard_for = streaming(graph, self.extractor, self.task.width, ranks)
        scaled = self.extractor.placed(self.preprocessor(graph, shard_for))
        known = None if self.known is None else self.known.labels_in(graph, allow_new_graph)
        groups = GROUPS[self.level](self.extractor, scaled)
        if known is not None:
            rows, values = known[0], self.task.as_values(known[1])
            groups |= labels_as_group(scaled, self.extractor, rows, values, groups, self.trend)
        return self.from_groups(groups, ranks)

    def from_groups(self, groups: Tensors, ranks: Ranks = ALONE) -> Predictions:
        outputs, offsets = self.heads(
            groups, self.extractor.backend_for(next(iter(groups.values())))
        )
        return self.task.predictions(ranks.gather(outputs), offsets)

    def stored(self) -> Stored:
        (inputs, scalings), encoder = self.preprocessor.stored(), self.extractor.encoder
        plan, heads = self.heads.stored()
        header = {
            "level": self.level,
            "inputs": inputs,
            "targets": self.task.stored(),
            "design": None if encoder is None else asdict(encoder.config),
            "seed": self.extractor.seed,
            "arguments": self.arguments,
            "groups": self.extractor.settings._asdict(),
            **plan,
        }
        sections = {
            "encoder": {} if encoder is None else encoder.state_dict(),
            "scaling": scalings,
            "views": self.extractor.statistics,
            "heads": heads,
            "trend": {} if self.trend is None else vars(self.trend),
            "known": {} if self.known is None else self.known._asdict(),
        }
        return stored("transfer", header, sections)

    @classmethod
    def restore(cls, header: dict[str, Any], tensors: Tensors) -> Self:
        preprocessor = Preprocessor.restored(header["inputs"], section(tensors, "scaling"))
        encoder = header["design"] and build_encoder(config_of(header), section(tensors, "encoder"))
        return cls(
            level=header["level"],
            preprocessor=preprocessor,
            extractor=FeatureExtractor(
                encoder,
                header["seed"],
                preprocessor.directed,
                GroupSettings(**header["groups"]),
                section(tensors, "views"),
            ),
            task=Task.restored(header["targets"]),
            heads=Heads.restored(header, section(tensors, "heads")),
            known=KnownNodes(**section(tensors, "known")) if header["level"] == "node" else None,
            arguments=header["arguments"],
            trend=Linear(**trend) if (trend := section(tensors, "trend")) else None,
        )


def labels_as_group(
    graph: GraphData,
    extractor: FeatureExtractor,
    rows: Tensor,
    values: Tensor,
    groups: Tensors,
    trend: Head | None,
) -> Tensors:
    """From the `values` of the known rows, and beside them their residuals from a trend."""
    if not len(rows):
        return {}
    centred = values - values.nanmean(0)
    if trend is not None:
        backend = extractor.backend_for(graph.edges.index)
        expected = trend_at(trend, groups, rows, graph.partition, backend)
        centred = torch.cat([centred, centred - expected], 1)
    return {LABELS: label_group(graph, rows, centred.nan_to_num(0), extractor)}

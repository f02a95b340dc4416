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
from ..pipeline.trend import Trend
from ..tasks.predictions import Predictions
from ..tasks.task import Task
from .features.categories import CATEGORIES, category_group, category_totals
from .features.extractor import FeatureExtractor, GroupSettings
from .features.graph import graph_groups
from .features.node import label_group, node_groups
from .heads.head import LABELS, Head
from .heads.heads import Heads
from .heads.kriging import trend_at
from .heads.linear import Linear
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
    kriging: Head | None = None  # for values on nodes: the head whose residuals spread as labels do
    trend: Trend | None = None  # for values on nodes: it carries predictions beyond the caps
    categories: Tensor | None = None  # from `category_totals`, if any column has many

    def to(self, hardware: Hardware) -> "TransferModel":
        self.extractor.backend, self.extractor.hardware = hardware.host_backend, hardware
        if self.extractor.encoder is not None:
            self.extractor.encoder.to(hardware.device).backend = hardware.requested
        return self

    @torch.no_grad()
    def predict(self, dataset: Dataset, allow_new_graph: bool, ranks: Ranks = ALONE) -> Predictions:
        graph = self.known.told(dataset.graph, allow_new_graph) if self.known else dataset.graph
        shard_for = streaming(graph, self.extractor, self.task.width, ranks)
        scaled = self.extractor.keyed(self.preprocessor(graph, shard_for))
        if self.trend is not None and scaled.nodes.x is not None:
            self.trend.cap(scaled.nodes.x, self.preprocessor.scalings["x"])
        known = None if self.known is None else self.known.labels_in(graph, allow_new_graph)
        groups = GROUPS[self.level](self.extractor, scaled := self.extractor.placed(scaled))
        if known is not None:
            groups |= self.label_groups(scaled, groups, known[0], self.task.as_values(known[1]))
        return self.from_groups(groups, ranks, graph.nodes.x)

    def label_groups(
        self, graph: GraphData, groups: Tensors, rows: Tensor, values: Tensor
    ) -> Tensors:
        totals = self.totals(graph, rows, values)
        return label_groups(graph, self.extractor, groups, rows, values, self.kriging, totals)

    def totals(self, graph: GraphData, rows: Tensor, values: Tensor) -> Tensor | None:
        """`categories`, counted again if the graph brings labels."""
        if self.categories is None or graph.nodes.codes is None or graph.nodes.labels is None:
            return self.categories
        centred = (values - values.nanmean(0)).detach().nan_to_num(0)
        return category_totals(graph.nodes.codes, rows, centred)

    def from_groups(
        self, groups: Tensors, ranks: Ranks = ALONE, x: Tensor | None = None
    ) -> Predictions:
        """With the features `x` as they were read, values follow the trend beyond the caps."""
        backend = self.extractor.backend_for(next(iter(groups.values())))
        outputs, offsets = self.heads(groups, backend)
        outputs = ranks.gather(outputs)
        if self.trend is not None and ranks.is_main:
            outputs = outputs.cpu() + self.trend.beyond(x, self.preprocessor.scalings["x"])
        return self.task.predictions(outputs, offsets)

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
            "kriging": {} if self.kriging is None else vars(self.kriging),
            "trend": {} if self.trend is None else self.trend.stored(),
            "categories": {} if self.categories is None else {"totals": self.categories},
            "known": {} if self.known is None else self.known.stored(),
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
            kriging=Linear(**found) if (found := section(tensors, "kriging")) else None,
            trend=Trend(**found) if (found := section(tensors, "trend")) else None,
            categories=tensors.get("categories.totals"),
        )


def label_groups(
    graph: GraphData,
    extractor: FeatureExtractor,
    groups: Tensors,
    rows: Tensor,
    values: Tensor,
    kriging: Head | None,
    categories: Tensor | None,
) -> Tensors:
    """The groups that come from the `values` of the known rows."""
    centred, found = values - values.nanmean(0), {}
    if categories is not None:
        found[CATEGORIES] = category_group(graph, categories, rows, centred.detach().nan_to_num(0))
    if not len(rows):
        return found
    if kriging is not None:
        backend = extractor.backend_for(graph.edges.index)
        expected = trend_at(kriging, groups, rows, graph.partition, backend)
        centred = torch.cat([centred, centred - expected], 1)
    return found | {LABELS: label_group(graph, rows, centred.nan_to_num(0), extractor)}

"""A model from `transfer`: its file, and its predictions on later data."""

from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

from ..core.storage import Tensors, group, pack
from ..data.dataset import Dataset
from ..data.known import KnownNodes
from ..data.preprocessing import Inputs
from ..distributed.ranks import ALONE, Ranks
from ..nn import pretrained
from ..tasks.predictions import Predictions
from ..tasks.targets import Targets
from .features.extractor import Viewer
from .features.graph import graph_plan, graph_views
from .features.link import link_plan, link_views
from .features.node import label_view, node_plan, node_views
from .heads.heads import LABELS, Heads, as_values
from .memory import streaming

VIEWS = {"node": node_views, "graph": graph_views, "link": link_views}
PLANS = {"node": node_plan, "graph": graph_plan, "link": link_plan}


@dataclass(frozen=True)
class Fitted:
    level: str
    inputs: Inputs
    viewer: Viewer
    targets: Targets
    heads: Heads
    known: KnownNodes | None  # for labels on nodes

    def to(self, device: torch.device, backend: str) -> "Fitted":
        if self.viewer.encoder is not None:
            self.viewer.encoder.to(device).backend = backend
        return self

    @torch.no_grad()
    def predict(self, dataset: Dataset, allow_new_graph: bool, ranks: Ranks = ALONE) -> Predictions:
        """On the first rank. Ranks can share only a model of nodes."""
        shard_for = streaming(dataset, self.viewer, self.targets.width, ranks)
        scaled, labels = self.inputs(dataset, shard_for), {}
        if self.known is not None:
            rows, y = self.known.labels_in(dataset, allow_new_graph)
            labels = labels_as_view(scaled, self.viewer, self.targets, rows, y)
        return self.from_views(VIEWS[self.level](self.viewer, scaled) | labels, ranks)

    def from_views(self, views: Tensors, ranks: Ranks = ALONE) -> Predictions:
        outputs, offsets = self.heads(views)
        return Predictions.of(ranks.gather(outputs), self.targets, offsets)

    def serialise(self) -> bytes:
        (inputs, scalings), encoder = self.inputs.stored(), self.viewer.encoder
        header = {
            "level": self.level,
            "inputs": inputs,
            "targets": asdict(self.targets),
            "design": None if encoder is None else asdict(encoder.design),
            "seed": self.viewer.seed,
            "plan": self.heads.plan,
        }
        groups = {
            "encoder": {} if encoder is None else encoder.state_dict(),
            "scaling": scalings,
            "views": self.viewer.statistics,
            "heads": self.heads.stored(),
            "known": {} if self.known is None else self.known._asdict(),
        }
        return pack("transfer", header, groups)

    @staticmethod
    def restore(header: dict[str, Any], tensors: Tensors) -> "Fitted":
        inputs = Inputs.restored(header["inputs"], group(tensors, "scaling"))
        encoder = pretrained.restore(header, tensors) if header["design"] else None
        return Fitted(
            level=header["level"],
            inputs=inputs,
            viewer=Viewer(encoder, header["seed"], inputs.directed, group(tensors, "views")),
            targets=Targets(**header["targets"]),
            heads=Heads.restored(header["plan"], group(tensors, "heads")),
            known=KnownNodes(**group(tensors, "known")) if header["level"] == "node" else None,
        )


def labels_as_view(
    dataset: Dataset, viewer: Viewer, targets: Targets, rows: Tensor, y: Tensor
) -> Tensors:
    if not len(rows):
        return {}
    values = as_values(targets, y)
    centred = (values - values.nanmean(0)).nan_to_num(0)
    return {LABELS: label_view(dataset, rows, centred, viewer)}

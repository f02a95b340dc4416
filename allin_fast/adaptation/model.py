"""A model from `transfer`: its file, and its predictions on later data."""

from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

from ..core.storage import Tensors, pack, section
from ..data.dataset import Dataset
from ..data.known import KnownNodes
from ..data.preprocessing import Preprocessor
from ..distributed.ranks import ALONE, Ranks
from ..nn import pretrained
from ..tasks.predictions import Predictions
from ..tasks.targets import Targets
from .features.extractor import FeatureExtractor
from .features.graph import graph_groups, graph_plan
from .features.link import link_groups, link_plan
from .features.node import label_group, node_groups, node_plan
from .heads.heads import LABELS, Heads, as_values
from .memory import streaming

GROUPS = {"node": node_groups, "graph": graph_groups, "link": link_groups}
PLANS = {"node": node_plan, "graph": graph_plan, "link": link_plan}


@dataclass(frozen=True)
class TransferModel:
    level: str
    preprocessor: Preprocessor
    extractor: FeatureExtractor
    targets: Targets
    heads: Heads
    known: KnownNodes | None  # for labels on nodes

    def __setstate__(self, state: dict[str, Any]) -> None:
        renamed = {"inputs": "preprocessor", "viewer": "extractor"}  # in released pickles
        vars(self).update({renamed.get(name, name): value for name, value in state.items()})

    def to(self, device: torch.device, backend: str) -> "TransferModel":
        if self.extractor.encoder is not None:
            self.extractor.encoder.to(device).backend = backend
        return self

    @torch.no_grad()
    def predict(self, dataset: Dataset, allow_new_graph: bool, ranks: Ranks = ALONE) -> Predictions:
        """On the first rank. Ranks can share only a model of nodes."""
        shard_for = streaming(dataset, self.extractor, self.targets.width, ranks)
        scaled, labels = self.preprocessor(dataset, shard_for), {}
        if self.known is not None:
            rows, y = self.known.labels_in(dataset, allow_new_graph)
            labels = labels_as_group(scaled, self.extractor, self.targets, rows, y)
        return self.from_groups(GROUPS[self.level](self.extractor, scaled) | labels, ranks)

    def from_groups(self, groups: Tensors, ranks: Ranks = ALONE) -> Predictions:
        outputs, offsets = self.heads(groups)
        return Predictions.of(ranks.gather(outputs), self.targets, offsets)

    def serialise(self) -> bytes:
        (preprocessor, scalings), encoder = self.preprocessor.stored(), self.extractor.encoder
        header = {
            "level": self.level,
            "inputs": preprocessor,
            "targets": asdict(self.targets),
            "design": None if encoder is None else asdict(encoder.config),
            "seed": self.extractor.seed,
            "plan": self.heads.plan,
        }
        sections = {
            "encoder": {} if encoder is None else encoder.state_dict(),
            "scaling": scalings,
            "views": self.extractor.statistics,
            "heads": self.heads.stored(),
            "known": {} if self.known is None else self.known._asdict(),
        }
        return pack("transfer", header, sections)

    @staticmethod
    def restore(header: dict[str, Any], tensors: Tensors) -> "TransferModel":
        preprocessor = Preprocessor.restored(header["inputs"], section(tensors, "scaling"))
        encoder = pretrained.restore(header, tensors) if header["design"] else None
        return TransferModel(
            level=header["level"],
            preprocessor=preprocessor,
            extractor=FeatureExtractor(
                encoder, header["seed"], preprocessor.directed, section(tensors, "views")
            ),
            targets=Targets(**header["targets"]),
            heads=Heads.restored(header["plan"], section(tensors, "heads")),
            known=KnownNodes(**section(tensors, "known")) if header["level"] == "node" else None,
        )


def labels_as_group(
    dataset: Dataset, extractor: FeatureExtractor, targets: Targets, rows: Tensor, y: Tensor
) -> Tensors:
    if not len(rows):
        return {}
    values = as_values(targets, y)
    centred = (values - values.nanmean(0)).nan_to_num(0)
    return {LABELS: label_group(dataset, rows, centred, extractor)}

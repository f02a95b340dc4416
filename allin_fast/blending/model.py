"""A model from `transfer --preset best`: its file, and its predictions on later data."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from ..adaptation.features.extractor import FeatureExtractor
from ..adaptation.model import TransferModel
from ..core.storage import Stored, Tensors, section, stored
from ..data.dataset import Dataset
from ..data.known import KnownNodes
from ..data.preprocessing import Preprocessor
from ..distributed.ranks import ALONE, Ranks
from ..migrations.files import upgrade
from ..pipeline.hardware import Hardware
from ..tasks.predictions import Predictions
from ..tasks.task import Task
from ..training.model import TrainedModel


@dataclass(frozen=True)
class Blend:
    """A weighted sum of its members' logits or z-scores."""

    heads: TransferModel
    networks: list[TrainedModel]
    known: KnownNodes | None  # every member sees these labels
    weights: Tensor  # [members], the heads first
    offsets: Tensor  # [outputs], for deciding among classes

    @property
    def members(self) -> list[TransferModel | TrainedModel]:
        return [replace(each, known=self.known) for each in (self.heads, *self.networks)]  # type: ignore[type-var,misc]

    @property
    def level(self) -> str:
        return self.heads.level

    @property
    def task(self) -> Task:
        return self.heads.task

    @property
    def preprocessor(self) -> Preprocessor:
        return self.heads.preprocessor

    @property
    def extractor(self) -> FeatureExtractor:
        return self.heads.extractor

    @property
    def arguments(self) -> dict[str, Any] | None:
        return self.heads.arguments

    def to(self, hardware: Hardware) -> Self:
        for each in self.members:
            each.to(hardware)
        return self

    def predict(self, dataset: Dataset, allow_new_graph: bool, ranks: Ranks = ALONE) -> Predictions:
        return self.joined([each.predict(dataset, allow_new_graph, ranks) for each in self.members])

    def joined(self, of_members: list[Predictions]) -> Predictions:
        outputs = torch.stack([self.task.outputs_of(each) for each in of_members])
        return self.task.predictions(torch.tensordot(self.weights, outputs, 1), self.offsets)

    def stored(self) -> Stored:
        headers, tensors = zip(*(each.stored() for each in self.members), strict=True)
        sections = {str(i): each for i, each in enumerate(tensors)}
        sections["blend"] = {"weights": self.weights, "offsets": self.offsets}
        return stored("blend", {"members": list(headers)}, sections)

    @classmethod
    def restore(cls, header: dict[str, Any], tensors: Tensors) -> Self:
        first, *others = [(h, section(tensors, str(i))) for i, h in enumerate(header["members"])]
        for each in first, *others:
            upgrade(*each)
        heads, networks = TransferModel.restore(*first), [TrainedModel.restore(*n) for n in others]
        return cls(heads, networks, heads.known, **section(tensors, "blend"))

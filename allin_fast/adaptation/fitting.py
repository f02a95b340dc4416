"""Fitting heads, and perhaps the encoder, to one dataset with one seed."""

import copy
import logging
from dataclasses import replace
from os import PathLike

import torch

from ..core.seeding import seeded
from ..core.storage import Tensors
from ..data.dataset import Dataset
from ..data.known import KnownNodes
from ..data.labels import Split
from ..data.preprocessing import Preprocessor
from ..distributed.ranks import ALONE, Ranks
from ..errors import InputError
from ..nn.config import EncoderConfig
from ..nn.encoder import Encoder
from ..nn.model import AllIn, build_encoder
from ..pipeline.hardware import Hardware
from ..tasks.predictions import Predictions
from ..tasks.task import Task
from .episodes import train_encoder
from .features.extractor import WIDE_RANK, FeatureExtractor, GroupSettings
from .heads.heads import Heads, Supervision
from .heads.trend import fit_trend
from .memory import count_outputs, require_room, streaming
from .model import GROUPS, TransferModel, labels_as_group
from .plans import graph_plan, node_plan

_FINETUNE_STEPS, _FINETUNE_LR = 60, {"shared": 5e-3, "paper": 3e-4}
log = logging.getLogger(__name__)


def open_encoder(
    source: str | PathLike[str] | Encoder, seed: int, hardware: Hardware
) -> Encoder | None:
    """With the seed's C, for features that are already scaled."""
    if source == "none":
        return None
    if isinstance(source, Encoder):
        encoder = copy.deepcopy(source)
    elif source == "random":
        encoder = build_encoder(EncoderConfig(), seed=seed)
    else:
        encoder = AllIn.from_pretrained(source)
    encoder.rescales, encoder.backend = False, hardware.backend
    encoder.redraw(seed)
    return encoder.to(hardware.device)


class Fitter:
    """Feature groups that do not depend on labels are computed once, for all the folds."""

    def __init__(
        self,
        dataset: Dataset,
        preprocessor: Preprocessor,
        encoder: Encoder | None,
        seed: int,
        finetune: bool,
        ranks: Ranks = ALONE,
        hardware: Hardware | None = None,
    ) -> None:
        if finetune and encoder is None:
            raise InputError("there is no encoder to fine-tune")
        self.dataset, self.preprocessor, self.finetune = dataset, preprocessor, finetune
        backend = "cpu" if hardware is None else hardware.host_backend
        about = encoder, seed, preprocessor.directed, GroupSettings()
        self.extractor = FeatureExtractor(*about, backend=backend, hardware=hardware)
        graph, outputs = dataset.graph, count_outputs(dataset.labels)
        shard_for = None if finetune else streaming(graph, self.extractor, outputs, ranks)
        require_room(graph, self.extractor, outputs, finetune, shard_for)
        preprocessor.weighs_words = dataset.level == "node"
        self.scaled = replace(dataset, graph=preprocessor(graph, shard_for))
        self.groups: Tensors = {}

    @torch.no_grad()
    def fit(
        self, split: Split, with_trees: bool = True, predicts: bool = True
    ) -> tuple[TransferModel, Predictions]:
        level, y, extractor, train = (
            self.dataset.level,
            self.dataset.labels.y,
            self.extractor,
            split.train,
        )
        scaled, task = extractor.placed(self.scaled.graph), Task.fit(self.dataset, train)
        if level == "node" and not self.groups and len(train) >= WIDE_RANK:
            extractor.settings = extractor.settings._replace(wide_rank=WIDE_RANK)
        if self.finetune:
            extractor = self._finetuned(train)
        if self.finetune or not self.groups:
            log.info("Computing the feature groups")
            self.groups = GROUPS[level](extractor, scaled)
        groups, partition, known, trend = self.groups, scaled.partition, None, None
        backend = extractor.backend_for(scaled.edges.index)
        if level == "graph":
            plan = graph_plan(groups, len(train))
        else:
            known = KnownNodes.of(self.dataset.graph, train, y[train])
            values = task.as_values(known.labels)
            if task.name == "regression":
                trend = fit_trend(groups, train, values, partition, backend)
            groups = groups | labels_as_group(scaled, extractor, train, values, groups, trend)
            plan = node_plan(groups, task, len(train), trend is not None, with_trees)
        supervision = Supervision(y, split, task, partition, extractor.seed)
        heads = Heads.fit(groups, plan, supervision, backend)
        heads = partition.ranks.broadcast_result(lambda: heads)  # machines may round otherwise
        model = TransferModel(level, self.preprocessor, extractor, task, heads, known, trend=trend)
        if not predicts:
            return model, task.predictions(torch.zeros(0, task.width))
        return model, model.from_groups(groups, partition.ranks)

    def _finetuned(self, train: torch.Tensor) -> FeatureExtractor:
        encoder = copy.deepcopy(self.extractor.encoder)
        assert encoder is not None
        extractor = replace(self.extractor, encoder=encoder, statistics={})
        labelled = replace(self.scaled, graph=extractor.for_encoder(self.scaled.graph)), train
        lr = _FINETUNE_LR[encoder.config.architecture]
        with seeded(extractor.seed, encoder.projection_seed.device):
            train_encoder(encoder, [lambda _: labelled], _FINETUNE_STEPS, lr, None)
        return extractor

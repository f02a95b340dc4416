"""Fitting heads, and perhaps the encoder, to one dataset with one seed."""

import copy
import logging
from dataclasses import replace
from os import PathLike
from pathlib import Path

import torch

from ..core.seeding import seeded
from ..core.storage import Tensors
from ..data.dataset import Dataset
from ..data.known import KnownNodes
from ..data.labels import Split
from ..data.preprocessing import Preprocessor
from ..data.tables.ids import order_keys
from ..distributed.ranks import ALONE, Ranks
from ..errors import InputError
from ..nn.config import EncoderConfig
from ..nn.encoder import Encoder
from ..nn.model import AllIn, build_encoder
from ..pipeline import output
from ..pipeline.hardware import Hardware
from ..pipeline.trend import Trend, uncapped_columns
from ..tasks.predictions import Predictions
from ..tasks.task import Task
from .episodes import train_encoder
from .features.categories import category_totals
from .features.extractor import FeatureExtractor, GroupSettings, wide_rank_for
from .heads.heads import Heads, Supervision
from .heads.kriging import fit_trend
from .memory import count_outputs, require_room, streaming
from .model import GROUPS, TransferModel, label_groups
from .plans import graph_plan, node_plan
from .settings import SHIPPED_ENCODER

_FINETUNE_STEPS, _FINETUNE_LR = 60, {"shared": 5e-3, "paper": 3e-4}
log = logging.getLogger(__name__)


def open_encoder(
    source: str | PathLike[str] | Encoder, seed: int, hardware: Hardware
) -> Encoder | None:
    """With the seed's C, for features that are already scaled."""
    if source == "none":
        return None
    source = SHIPPED_ENCODER if source == "auto" else source
    if isinstance(source, Encoder):
        encoder = copy.deepcopy(source)
    elif source == "random":
        encoder = build_encoder(EncoderConfig(), seed=seed)
    else:
        output.settle(Path(source).expanduser())
        encoder = AllIn.from_pretrained(source)
    encoder.rescales, encoder.backend = False, hardware.requested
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
        if (early := graph.nodes.is_early) is not None:
            self.extractor.early = early if graph.ptr is None else early[graph.ptr[:-1]]
        shard_for = None if finetune else streaming(graph, self.extractor, outputs, ranks)
        require_room(graph, self.extractor, outputs, finetune, shard_for)
        preprocessor.weighs_words = graph.ptr is None
        preprocessor.joins_codes = graph.ptr is not None
        self.scaled = replace(dataset, graph=self.extractor.keyed(preprocessor(graph, shard_for)))
        self.groups: Tensors = {}

    @torch.no_grad()
    def fit(
        self, split: Split, with_trees: bool = True, predicts: bool = True
    ) -> tuple[TransferModel, Predictions]:
        graph, y, level = self.dataset.graph, self.dataset.labels.y, self.dataset.level
        split = self._by_ids(split)
        extractor, train, task = self.extractor, split.train, Task.fit(self.dataset, split.train)
        scaled = extractor.placed(self.scaled.graph)
        if level == "node" and not self.groups and scaled.nodes.x is not None:
            wide_rank = wide_rank_for(scaled.nodes.x.shape[1], len(train))
            extractor.settings = extractor.settings._replace(wide_rank=wide_rank)
        if self.finetune:
            extractor = self._finetuned(train)
        if self.finetune or not self.groups:
            log.info("Computing the feature groups")
            self.groups = GROUPS[level](extractor, scaled)
            if "components" not in extractor.statistics:  # embeddings need them, and must agree
                extractor.for_encoder(scaled)
        groups, partition = self.groups, scaled.partition
        backend, known = extractor.backend_for(scaled.edges.index), None
        kriging = trend = categories = None
        if level == "graph":
            plan = graph_plan(groups, len(train))
        else:
            known, values = KnownNodes.of(self.dataset, train), task.as_values(y[train])
            if task.name == "regression":
                kriging = fit_trend(groups, train, values, partition, backend)
                trend = self._trend(train, values)
            if (codes := scaled.nodes.codes) is not None:
                categories = category_totals(
                    codes, train, (values - values.nanmean(0)).nan_to_num(0)
                )
            groups = groups | label_groups(
                scaled, extractor, groups, train, values, kriging, categories
            )
            plan = node_plan(groups, task, len(train), kriging is not None, with_trees)
        heads = Heads.fit(
            groups, plan, Supervision(y, split, task, partition, extractor.seed), backend
        )
        heads = partition.ranks.broadcast_result(lambda: heads)  # machines may round otherwise
        about = level, self.preprocessor, extractor, task, heads, known
        model = TransferModel(*about, kriging=kriging, trend=trend, categories=categories)
        if not predicts:
            return model, task.predictions(torch.zeros(0, task.width))
        return model, model.from_groups(groups, partition.ranks, graph.nodes.x)

    def _trend(self, train: torch.Tensor, values: torch.Tensor) -> Trend | None:
        if (x := self.dataset.graph.nodes.x) is None:
            return None
        is_followed = uncapped_columns(x := self.dataset.graph.early(x), self.preprocessor)
        if not is_followed.any():
            return None
        trend = Trend.fit(self.scaled.graph, train, values, is_followed)
        return trend and trend.from_the_edge(x, self.preprocessor.scalings["x"])

    def _by_ids(self, split: Split) -> Split:
        """Folds and landmarks follow the order of a part's rows, so that goes by their ids."""
        graph, keys = self.scaled.graph, self.scaled.graph.nodes.keys
        keys = keys if graph.graph_ids is None else order_keys(graph.graph_ids)
        if keys is None or (keys.diff() > 0).all():
            return split
        return Split._make(rows[keys[rows].argsort(stable=True)] for rows in split)

    def _finetuned(self, train: torch.Tensor) -> FeatureExtractor:
        encoder = copy.deepcopy(self.extractor.encoder)
        assert encoder is not None
        extractor = replace(self.extractor, encoder=encoder, statistics={})
        labelled = replace(self.scaled, graph=extractor.for_encoder(self.scaled.graph)), train
        lr = _FINETUNE_LR[encoder.config.architecture]
        with seeded(extractor.seed, encoder.projection_seed.device):
            train_encoder(encoder, [lambda _: labelled], _FINETUNE_STEPS, lr, None)
        return extractor

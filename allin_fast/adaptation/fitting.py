"""Fitting heads, and perhaps the encoder, to one dataset with one seed."""

import copy
import logging
from dataclasses import replace
from os import PathLike

import torch

from ..core.seeding import seeded
from ..core.storage import Tensors
from ..data.dataset import Dataset, Split
from ..data.known import KnownNodes
from ..data.links import hold_out, with_pairs
from ..data.preprocessing import Preprocessor
from ..distributed.ranks import ALONE, Ranks
from ..errors import InputError
from ..nn import pretrained
from ..nn.config import EncoderConfig
from ..nn.encoder import Encoder
from ..pipeline.hardware import Hardware
from ..tasks.predictions import Predictions
from ..tasks.task import Task
from .episodes import train_encoder
from .features.extractor import GRAPH_RANK, RANK, VERSION, WIDE_RANK, FeatureExtractor
from .features.graph import graph_plan
from .features.link import link_plan
from .features.node import node_plan, node_tree_inputs
from .heads.heads import Heads
from .heads.ridge import landmarks_for
from .heads.trend import fit_trend
from .memory import count_outputs, require_room, streaming
from .model import GROUPS, TransferModel, labels_as_group

_HIDDEN_SHARE, _MOST_HIDDEN = 0.15, 20_000  # of the links, hidden to be learned from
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
        encoder = pretrained.build(EncoderConfig(), seed)
    else:
        encoder = pretrained.load(source)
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
        rank = GRAPH_RANK if dataset.level == "graph" else RANK
        how = rank, "cpu" if hardware is None else hardware.host_backend, VERSION, hardware
        self.extractor = FeatureExtractor(encoder, seed, preprocessor.directed, {}, *how)
        outputs = count_outputs(dataset)
        shard_for = None if finetune else streaming(dataset, self.extractor, outputs, ranks)
        require_room(dataset, self.extractor, finetune, shard_for)
        preprocessor.weighs_words = dataset.level == "node"
        self.scaled = preprocessor(dataset, shard_for)
        self.groups: Tensors = {}

    @torch.no_grad()
    def fit(
        self, split: Split, with_trees: bool = True, predicts: bool = True
    ) -> tuple[TransferModel, Predictions]:
        level, extractor = self.dataset.level, self.extractor
        scaled = extractor.placed(self.scaled)
        if level == "node" and not self.groups and len(split.train) >= WIDE_RANK:
            extractor.rank = WIDE_RANK
        learning = self._hidden_links() if level == "link" else scaled
        train = learning.splits[0].train if level == "link" else split.train
        task, known, trend, partition = Task.fit(learning, train), None, None, scaled.partition
        if self.finetune:
            extractor = self._finetuned(learning if level == "link" else self.scaled, train)
        if self.finetune or not self.groups:
            log.info("Computing the feature groups")
            self.groups = GROUPS[level](extractor, scaled)
        groups, how = self.groups, (task, extractor.seed, extractor.backend_for(scaled.edge_index))
        if level == "link":  # the rows to learn from go after the dataset's own
            extra = GROUPS[level](extractor, learning)
            joined = {name: torch.cat([group, extra[name]]) for name, group in groups.items()}
            y, split = torch.cat([scaled.y, learning.y]), split._replace(train=train + scaled.rows)
            heads = Heads.fit(joined, link_plan(joined), y, split, *how)
        else:
            trees, landmarks = None, landmarks_for(level, len(train))
            if level == "graph":
                plan = graph_plan(groups)
            else:
                known = KnownNodes.of(self.dataset, train)
                values = task.as_values(known.labels)
                if task.name == "regression":
                    trend = fit_trend(groups, train, values, partition, how[2])
                groups = groups | labels_as_group(scaled, extractor, train, values, groups, trend)
                trees = node_tree_inputs(groups) if with_trees else None
                plan = node_plan(groups, task, trend is not None)
            heads = Heads.fit(groups, plan, scaled.y, split, *how, partition, trees, landmarks)
        heads = partition.ranks.broadcast_result(lambda: heads)  # machines may round otherwise
        model = TransferModel(level, self.preprocessor, extractor, task, heads, known, trend=trend)
        if not predicts:
            return model, task.predictions(torch.zeros(0, task.width))
        return model, model.from_groups(groups, partition.ranks)

    def _hidden_links(self) -> Dataset:
        """A link that is in the graph gives itself away, so heads learn from hidden ones."""
        edges = self.scaled.num_edges or self.dataset.num_edges  # --no-graph leaves none
        share = min(_HIDDEN_SHARE, 2 * _MOST_HIDDEN / max(1, edges))
        graph, pairs = hold_out(
            self.dataset, share, self.extractor.seed, self.preprocessor.directed
        )
        return self.preprocessor(with_pairs(graph, pairs))

    def _finetuned(self, learning: Dataset, train: torch.Tensor) -> FeatureExtractor:
        encoder = copy.deepcopy(self.extractor.encoder)
        assert encoder is not None
        extractor = replace(self.extractor, encoder=encoder, statistics={})
        labelled = extractor.for_encoder(learning), train
        lr = _FINETUNE_LR[encoder.config.architecture]
        with seeded(extractor.seed, encoder.projection_seed.device):
            train_encoder(encoder, [lambda _: labelled], _FINETUNE_STEPS, lr, None)
        return extractor

"""Fitting heads, and perhaps the encoder, to one dataset with one seed."""

import copy
from dataclasses import replace
from os import PathLike

import torch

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
from ..tasks.metrics import check_metric
from ..tasks.predictions import Predictions
from ..tasks.targets import Targets
from .episodes import train_encoder
from .features.extractor import FeatureExtractor
from .heads.heads import Heads
from .memory import count_outputs, require_room, streaming
from .model import GROUPS, PLANS, TransferModel, labels_as_group

_HIDDEN_SHARE, _MOST_HIDDEN = 0.15, 20_000  # of the links, hidden to be learned from
_FINETUNE_STEPS, _FINETUNE_LR = 60, {"shared": 5e-3, "paper": 3e-4}


def open_encoder(
    name: str | PathLike[str], seed: int, device: torch.device, backend: str
) -> Encoder | None:
    """With the seed's C, for features that are already scaled."""
    if name == "none":
        return None
    encoder = pretrained.build(EncoderConfig(), seed) if name == "random" else pretrained.load(name)
    encoder.rescales, encoder.backend = False, backend
    encoder.redraw(seed)
    return encoder.to(device)


def with_metric(dataset: Dataset, metric: str | None, is_own: bool) -> Dataset:
    """A user's own two classes are scored by ROC-AUC, since one of them is often rare."""
    if metric is None:
        has_two = dataset.task == "classes" and len(dataset.y[dataset.y >= 0].unique()) == 2
        return replace(dataset, metric="rocauc") if is_own and has_two else dataset
    metric = check_metric(metric, "link" if dataset.level == "link" else dataset.task)
    return replace(dataset, metric=metric, is_ogb=dataset.is_ogb and metric == dataset.metric)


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
    ) -> None:
        if finetune and encoder is None:
            raise InputError("there is no encoder to fine-tune")
        self.dataset, self.preprocessor, self.finetune = dataset, preprocessor, finetune
        self.extractor = extractor = FeatureExtractor(encoder, seed, preprocessor.directed)
        shard_for = (
            None if finetune else streaming(dataset, extractor, count_outputs(dataset), ranks)
        )
        self.scaled = preprocessor(dataset, shard_for)
        self.groups: Tensors = {}
        require_room(self.scaled, self.extractor, finetune)

    @torch.no_grad()
    def fit(self, split: Split) -> tuple[TransferModel, Predictions]:
        level, extractor, seed = self.dataset.level, self.extractor, self.extractor.seed
        learning = self._hidden_links() if level == "link" else self.scaled
        train = learning.splits[0].train if level == "link" else split.train
        targets, known, partition = Targets.fit(learning, train), None, self.scaled.partition
        if self.finetune:
            extractor = self._finetuned(learning, train)
        if self.finetune or not self.groups:
            self.groups = GROUPS[level](extractor, self.scaled)
        groups = self.groups
        if level == "link":  # the rows to learn from go after the dataset's own
            extra = GROUPS[level](extractor, learning)
            joined = {name: torch.cat([group, extra[name]]) for name, group in groups.items()}
            y, split = (
                torch.cat([self.scaled.y, learning.y]),
                split._replace(train=train + self.scaled.rows),
            )
            heads = Heads.fit(joined, PLANS[level](joined), y, split, targets, seed)
        else:
            if level == "node":
                known = KnownNodes.of(self.dataset, train)
                groups = groups | labels_as_group(
                    self.scaled, extractor, targets, train, known.labels
                )
            heads = Heads.fit(
                groups, PLANS[level](groups), self.scaled.y, split, targets, seed, partition
            )
        heads = partition.ranks.broadcast_result(
            lambda: heads
        )  # other machines may round otherwise
        fitted = TransferModel(level, self.preprocessor, extractor, targets, heads, known)
        return fitted, fitted.from_groups(groups, partition.ranks)

    def _hidden_links(self) -> Dataset:
        """A link that is in the graph gives itself away, so heads learn from hidden ones."""
        share = min(_HIDDEN_SHARE, 2 * _MOST_HIDDEN / max(1, self.scaled.edge_index.shape[1]))
        graph, pairs = hold_out(self.dataset, share, self.extractor.seed)
        return self.preprocessor(with_pairs(graph, pairs))

    def _finetuned(self, learning: Dataset, train: torch.Tensor) -> FeatureExtractor:
        extractor = replace(
            self.extractor, encoder=copy.deepcopy(self.extractor.encoder), statistics={}
        )
        assert extractor.encoder is not None
        labelled, lr = (
            (extractor.for_encoder(learning), train),
            _FINETUNE_LR[extractor.encoder.config.architecture],
        )
        with torch.random.fork_rng([]):
            torch.manual_seed(extractor.seed)
            train_encoder(extractor.encoder, [lambda _: labelled], _FINETUNE_STEPS, lr, None)
        return extractor

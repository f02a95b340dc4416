"""Fitting heads, and perhaps the encoder, to one dataset with one seed."""

import copy
from dataclasses import replace
from os import PathLike

import torch

from ..core.storage import Tensors
from ..data.dataset import Dataset, Split
from ..data.known import KnownNodes
from ..data.links import hold_out, with_pairs
from ..data.preprocessing import Inputs
from ..distributed.ranks import ALONE, Ranks
from ..errors import InputError
from ..nn import pretrained
from ..nn.config import Design
from ..nn.encoder import Encoder
from ..tasks.metrics import check_metric
from ..tasks.predictions import Predictions
from ..tasks.targets import Targets
from .episodes import train_encoder
from .features.extractor import Viewer
from .heads.heads import Heads
from .memory import count_outputs, require_room, streaming
from .model import PLANS, VIEWS, Fitted, labels_as_view

_HIDDEN_SHARE, _MOST_HIDDEN = 0.15, 20_000  # of the links, hidden to be learned from
_FINETUNE_STEPS, _FINETUNE_LR = 60, {"shared": 5e-3, "paper": 3e-4}


def open_encoder(
    name: str | PathLike[str], seed: int, device: torch.device, backend: str
) -> Encoder | None:
    """With the seed's C, for features that are already scaled."""
    if name == "none":
        return None
    encoder = pretrained.build(Design(), seed) if name == "random" else pretrained.load(name)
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
    """Views that do not depend on labels are computed once, for all the folds."""

    def __init__(
        self,
        dataset: Dataset,
        inputs: Inputs,
        encoder: Encoder | None,
        seed: int,
        finetune: bool,
        ranks: Ranks = ALONE,
    ) -> None:
        if finetune and encoder is None:
            raise InputError("there is no encoder to fine-tune")
        self.dataset, self.inputs, self.finetune = dataset, inputs, finetune
        self.viewer = viewer = Viewer(encoder, seed, inputs.directed)
        shard_for = None if finetune else streaming(dataset, viewer, count_outputs(dataset), ranks)
        self.scaled = inputs(dataset, shard_for)
        self.views: Tensors = {}
        require_room(self.scaled, self.viewer, finetune)

    @torch.no_grad()
    def fit(self, split: Split) -> tuple[Fitted, Predictions]:
        level, viewer, seed = self.dataset.level, self.viewer, self.viewer.seed
        learning = self._hidden_links() if level == "link" else self.scaled
        train = learning.splits[0].train if level == "link" else split.train
        targets, known, owned = Targets.fit(learning, train), None, self.scaled.owned
        if self.finetune:
            viewer = self._finetuned(learning, train)
        if self.finetune or not self.views:
            self.views = VIEWS[level](viewer, self.scaled)
        views = self.views
        if level == "link":  # the rows to learn from go after the dataset's own
            extra = VIEWS[level](viewer, learning)
            joined = {name: torch.cat([view, extra[name]]) for name, view in views.items()}
            y, split = (
                torch.cat([self.scaled.y, learning.y]),
                split._replace(train=train + self.scaled.rows),
            )
            heads = Heads.fit(joined, PLANS[level](joined), y, split, targets, seed)
        else:
            if level == "node":
                known = KnownNodes.of(self.dataset, train)
                views = views | labels_as_view(self.scaled, viewer, targets, train, known.labels)
            heads = Heads.fit(
                views, PLANS[level](views), self.scaled.y, split, targets, seed, owned
            )
        heads = owned.ranks.from_first(lambda: heads)  # other machines may round otherwise
        fitted = Fitted(level, self.inputs, viewer, targets, heads, known)
        return fitted, fitted.from_views(views, owned.ranks)

    def _hidden_links(self) -> Dataset:
        """A link that is in the graph gives itself away, so heads learn from hidden ones."""
        share = min(_HIDDEN_SHARE, 2 * _MOST_HIDDEN / max(1, self.scaled.edge_index.shape[1]))
        graph, pairs = hold_out(self.dataset, share, self.viewer.seed)
        return self.inputs(with_pairs(graph, pairs))

    def _finetuned(self, learning: Dataset, train: torch.Tensor) -> Viewer:
        viewer = replace(self.viewer, encoder=copy.deepcopy(self.viewer.encoder), statistics={})
        assert viewer.encoder is not None
        labelled, lr = (
            (viewer.for_encoder(learning), train),
            _FINETUNE_LR[viewer.encoder.design.architecture],
        )
        with torch.random.fork_rng([]):
            torch.manual_seed(viewer.seed)
            train_encoder(viewer.encoder, [lambda _: labelled], _FINETUNE_STEPS, lr, None)
        return viewer

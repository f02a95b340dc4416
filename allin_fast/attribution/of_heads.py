"""Sensitivities of a model from `transfer`: integrated gradients through the heads, and from the
feature groups back to the nodes that they sum over."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..adaptation.features.categories import CATEGORIES
from ..adaptation.features.extractor import FeatureExtractor
from ..adaptation.features.node import Neighbourhood
from ..adaptation.model import GROUPS, TransferModel
from ..core.storage import Tensors
from ..data.graph_data import GraphData
from .sensitivity import Sensitivity

_BLOCK_ROWS = 128
_ENCODER, _SAMPLED_ROWS, _PENALTY = "encoder", 1024, 1.0


class _Recorder(FeatureExtractor):
    """Keeps the features as leaves of autograd, and each group as it was before its scaling."""

    def __init__(self, plain: FeatureExtractor) -> None:
        vars(self).update(vars(plain))
        self.plain = plain
        self.leaves: dict[int, Tensor] = {}
        self.raw: Tensors = {}

    def features(self, graph: GraphData, rank: int) -> Tensor:
        if rank not in self.leaves:
            self.leaves[rank] = self.plain.features(graph, rank).detach().requires_grad_()
        return self.leaves[rank]

    @torch.no_grad()
    def encoded(self, graph: GraphData) -> Tensor:
        return self.plain.encoded(graph)

    def normalised(self, name: str, group: Tensor, *how: Any, **named: Any) -> Tensor:
        self.raw[name] = group
        return self.plain.normalised(name, group.detach(), *how, **named)


class LinearisedHeads:
    def __init__(self, model: TransferModel, scaled: GraphData, known: Tensor, y: Tensor) -> None:
        """`y` holds the labels of the `known` rows."""
        scaled = model.extractor.keyed(scaled)
        assert scaled.nodes.x is not None
        self.model, self.known, self.shape = model, known, scaled.nodes.x.shape
        self.recorder = _Recorder(model.extractor)
        self.around = Neighbourhood(scaled, model.extractor.backend)
        self.groups = GROUPS["node"](self.recorder, scaled)
        self.values = model.task.as_values(y).requires_grad_()
        self.spread = model.label_groups(scaled, self.groups, known, self.values)
        self.groups |= {name: group.detach() for name, group in self.spread.items()}
        self.spread.pop(CATEGORIES, None)  # it is credited to the columns, and not to known labels
        with torch.no_grad():
            self.predictions = model.from_groups(self.groups)

    def sensitivities(self, rows: Tensor, directions: Tensor) -> Iterator[Sensitivity]:
        own = {name: group[rows] for name, group in self.groups.items()}
        with torch.no_grad():
            slopes = self.model.heads.slopes(own, directions, self.model.extractor.backend)
        slopes = self._without_encoder(slopes)
        by_codes = None
        if CATEGORIES in slopes:
            by_codes = slopes.pop(CATEGORIES) * own[CATEGORIES]
            by_codes = by_codes.unflatten(1, (-1, self.model.task.width)).sum(2)
        slopes = {name: each for name, each in slopes.items() if each.any()}
        effects = {name: (each * own[name]).sum(1) for name, each in slopes.items()}
        raw = self.recorder.raw
        pulls = {
            name: each * self._gains(name, rows)
            for name, each in slopes.items()
            if name in raw and raw[name].requires_grad
        }
        filters = {name: leaf for name in pulls if (leaf := self._filtered(raw[name])) is not None}
        others = [name for name in pulls if name not in filters]
        of_labels = [name for name in slopes if name in self.spread]
        of_structure = [name for name in slopes if name not in pulls and name not in self.spread]
        by_column = {name: self._for_columns(pulls[name]) for name in filters}

        for block in torch.arange(len(rows)).split(_BLOCK_ROWS):
            reach = {name: _reach(raw[name], leaf, rows[block]) for name, leaf in filters.items()}
            for place, i in enumerate(block.tolist()):
                found = self._through_filters(
                    [each[:, place] for each in reach.values()], [s[i] for s in by_column.values()]
                )
                if others:
                    score = torch.stack([raw[name][rows[i]] @ pulls[name][i] for name in others])
                    for _, gradient in self._gradients(score.sum()):
                        found += self._for_columns(gradient)
                yield Sensitivity(
                    found,
                    sum(float(effects[name][i]) for name in of_labels),
                    sum(float(effects[name][i]) for name in of_structure),
                    self._by_label(rows[i], {name: slopes[name][i] for name in of_labels}),
                    None if by_codes is None else by_codes[i],
                )

    def _without_encoder(self, slopes: Tensors) -> Tensors:
        """Moves the encoder's slopes to the other groups, by its ridge regression on them.

        Its own gradient would take a pass over the graph for each node, and it scales each signal
        to unit length, so that a strong cause has almost none.
        """
        if _ENCODER not in slopes or not (own := slopes.pop(_ENCODER)).any():
            return slopes
        order = torch.randperm(self.shape[0], generator=torch.Generator().manual_seed(0))
        sample = {name: group[order[:_SAMPLED_ROWS]] for name, group in self.groups.items()}
        targets = sample.pop(_ENCODER) @ own.T
        inputs = {name: group for name, group in sample.items() if name not in self.spread}
        kernel = _PENALTY * torch.eye(len(targets)) + sum(each @ each.T for each in inputs.values())
        weights = torch.linalg.solve(kernel, targets).T
        return slopes | {name: slopes[name] + weights @ each for name, each in inputs.items()}

    def _gains(self, name: str, rows: Tensor) -> Tensor:
        """From a raw group to the scaled one, with each row's length held fixed."""
        mean, gain = (self.recorder.statistics[f"{name}.{part}"] for part in ("mean", "gain"))
        before = ((self.recorder.raw[name].detach()[rows] - mean) * gain).norm(dim=1, keepdim=True)
        return gain * self.groups[name][rows].norm(dim=1, keepdim=True) / before.clamp(min=1e-12)

    def _gradients(self, of: Tensor, pull: Tensor | None = None) -> list[tuple[Tensor, Tensor]]:
        leaves = list(self.recorder.leaves.values())
        found = torch.autograd.grad(of, leaves, pull, retain_graph=True, allow_unused=True)
        return [(leaf, each) for leaf, each in zip(leaves, found, strict=True) if each is not None]

    def _filtered(self, group: Tensor) -> Tensor | None:
        """The leaf Z, if this group is P Z for one n × n matrix P: then a row of P serves every
        column. A mean over neighbours is, and a maximum is not."""
        probe = torch.randn(len(group), 1, generator=torch.Generator().manual_seed(0))
        (leaf, pulled), *more = self._gradients(group, probe.expand_as(group).contiguous())
        is_alike = not more and torch.allclose(pulled, pulled[:, :1], atol=1e-5)
        return leaf if is_alike and leaf.shape == group.shape else None

    def _through_filters(self, reach: list[Tensor], slopes: list[Tensor]) -> Tensor:
        return torch.stack(reach, 1) @ torch.stack(slopes) if reach else torch.zeros(self.shape)

    def _for_columns(self, slopes: Tensor) -> Tensor:
        """Wide features were cut to their leading components."""
        if (rank := slopes.shape[1]) == self.shape[1]:
            return slopes
        return slopes @ self.recorder.statistics["components"][:, :rank].T

    def _by_label(self, row: Tensor, slopes: Tensors) -> Tensor:
        found = torch.zeros(self.shape[0])
        if slopes:
            score = torch.stack([self.spread[name][row] @ each for name, each in slopes.items()])
            (gradient,) = torch.autograd.grad(score.sum(), self.values, retain_graph=True)
            # Labels are centred, so each that is shown also pulls on every node alike, however far.
            # The farthest have only that pull, which is no reason to name them.
            is_shown = gradient.norm(dim=1) >= 1e-4 * gradient.norm(dim=1).max()
            start = torch.zeros(self.shape[0], 1).index_fill_(0, row, 1)
            nearness = self.around.diffused(start, 4)[self.known[is_shown], 0]
            farthest = nearness.argsort()[: 1 + len(nearness) // 8]
            gradient[is_shown] -= gradient[is_shown][farthest].median(0).values
            values = self.values.detach()
            found[self.known] = (gradient * (values - values.nanmean(0))).nansum(1)
        return found


def _reach(group: Tensor, leaf: Tensor, rows: Tensor) -> Tensor:
    """[n, rows]: these rows of P, where the group is P times the leaf. Each takes one column."""
    found = []
    for block in rows.split(leaf.shape[1]):
        pull = torch.zeros_like(group)
        pull[block, torch.arange(len(block))] = 1
        (gradient,) = torch.autograd.grad(group, leaf, pull, retain_graph=True)
        found.append(gradient[:, : len(block)])
    return torch.cat(found, 1)

"""A head of extremely randomised trees, for thresholds and interactions among a few columns.

scikit-learn grows them. They are kept as tensors, which need no pickle and serve any device.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from .head import Fitted, Head, Problem, joined
from .trees import secants

_TREES, _DEPTH = 128, 20
# With more labels, boosting gains as much in less time. Each node holds a value for every output.
_LEAST_LABELS, _MOST_LABELS, _MOST_OUTPUTS = 10, 2048, 8


@dataclass(frozen=True)
class Forest(Head):
    """The nodes of all the trees, one tree after another. A leaf is its own child."""

    kind, takes_few_labels = "forest", True

    roots: Tensor
    columns: Tensor  # of the joined groups
    thresholds: Tensor
    children: Tensor  # [nodes, 2]: for a value up to the threshold, and above it
    values: Tensor  # [nodes, outputs]: the targets' mean deviation from their training mean

    @classmethod
    def fit(cls, names: list[str], problem: Problem, **options: Any) -> Fitted | None:
        """On the first `widths` columns of each group. A training row is predicted by the trees
        whose sample left it out."""
        from sklearn.ensemble import ExtraTreesRegressor

        (labels, outputs), held = problem.targets.shape, problem.held
        if not _LEAST_LABELS <= labels <= _MOST_LABELS or outputs > _MOST_OUTPUTS:
            return None
        rows, widths = joined(held, names), options["widths"]
        is_used = torch.cat([torch.arange(held[name].shape[1]) < widths[name] for name in names])
        grown = ExtraTreesRegressor(
            _TREES,
            max_depth=_DEPTH,
            min_samples_leaf=2,
            max_features=0.3,
            bootstrap=True,
            oob_score=True,
            random_state=problem.seed,
        ).fit(rows[:labels].cpu()[:, is_used].numpy(), problem.targets.cpu().squeeze(1).numpy())
        trees = [each.tree_ for each in grown.estimators_]
        forest = _flattened(trees, is_used.nonzero()[:, 0]).to(rows.device)
        left_out = torch.from_numpy(grown.oob_prediction_).view_as(problem.targets).to(rows)
        # Leaving a row out also moves the mean, which with few labels outweighs all else.
        left_out = left_out + problem.targets / (labels - 1)
        return forest, torch.cat([left_out, forest(rows[labels:], problem.backend)])

    def scaled(self, gains: Tensor) -> Self:
        return replace(self, values=self.values * gains)

    def __call__(self, rows: Tensor, backend: str) -> Tensor:
        for _, nodes in self._descent(rows):
            leaves = nodes
        return self.values[leaves].mean(1)

    def slopes(self, rows: Tensor, directions: Tensor, backend: str) -> Tensor:
        """A column's share of (outputs · directions) is the change at the splits on it."""
        shares = torch.zeros_like(rows)
        for parents, nodes in self._descent(rows):
            changes = (self.values[nodes] - self.values[parents]) @ directions[..., None]
            shares.scatter_add_(1, self.columns[parents], changes[..., 0] / len(self.roots))
        return secants(shares, rows)

    def _descent(self, rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Each row's node in each tree, [rows, trees], before and after every step."""
        nodes = self.roots.expand(len(rows), -1)
        for _ in range(_DEPTH):
            is_above = rows.gather(1, self.columns.take(nodes)) > self.thresholds.take(nodes)
            parents, nodes = nodes, self.children.take(2 * nodes + is_above)
            yield parents, nodes
            if torch.equal(parents, nodes):
                return


def _flattened(trees: list[Any], columns: Tensor) -> Forest:
    """From scikit-learn's trees, which were grown on these columns."""
    roots = np.cumsum([0] + [tree.node_count for tree in trees[:-1]])
    children = []
    for root, tree in zip(roots, trees, strict=True):
        pairs = np.c_[tree.children_left, tree.children_right]
        children.append(root + np.where(pairs < 0, np.arange(len(pairs))[:, None], pairs))
    features, thresholds, values = (
        torch.from_numpy(np.concatenate([getattr(tree, name) for tree in trees]))
        for name in ("feature", "threshold", "value")
    )
    return Forest(
        torch.from_numpy(roots),
        columns[features.clamp(min=0)],
        thresholds.float(),
        torch.from_numpy(np.concatenate(children)),
        values[..., 0].float(),
    )

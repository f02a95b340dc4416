"""For values on nodes: a linear trend in a node's own features. The network learns the rest.

A network that ends in norms cannot follow a trend beyond the range that it saw, and features are
capped near that range. The trend takes a node's features uncapped, but reaches no other node.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core import memmap
from ..data.graph_data import GraphData
from ..data.scaling import Scaling

_MOST_ROWS, _LEAST_LABELS = 20_000, 4  # in the fit; and for each column
_RIDGES = np.logspace(-2, 4, 7)


class Trend(NamedTuple):
    slopes: Tensor  # [columns, outputs], from scaled features to encoded labels
    intercept: Tensor  # [outputs]
    # [columns as read]. One that held an absurd value when it was fitted, such as a 9999 that
    # stands for a gap, is likely to hold more. So it stays capped.
    is_followed: Tensor

    @staticmethod
    def fit(
        scaled: GraphData, train: Tensor, encoded: Tensor, is_followed: Tensor
    ) -> "Trend | None":
        """By ridge regression. None for a bag of words, or if the labels are too few."""
        from sklearn.linear_model import RidgeCV

        assert scaled.nodes.x is not None
        least = _LEAST_LABELS * scaled.nodes.x.shape[1]
        if scaled.nodes.x.is_sparse or min(len(train), _MOST_ROWS) < least:
            return None
        spread = slice(None, None, 1 + len(train) // _MOST_ROWS)
        x = scaled.partition.picked(scaled.nodes.x, train[spread]).double().numpy()
        fitted = np.zeros((x.shape[1] + 1, encoded.shape[1]), np.float32)
        for y, column in zip(encoded[spread].numpy().T, fitted.T, strict=True):
            if (is_known := ~np.isnan(y)).sum() >= least:
                ridge = RidgeCV(_RIDGES).fit(x[is_known], y[is_known])
                column[:] = *ridge.coef_, ridge.intercept_
        return Trend(torch.from_numpy(fitted[:-1]), torch.from_numpy(fitted[-1]), is_followed)

    def at(self, x: Tensor) -> Tensor:
        return x @ self.slopes.to(x) + self.intercept.to(x)

    def beyond(self, x: Tensor, scaling: Scaling) -> Tensor:
        """What the caps have cut from `at`, for x as it was read. [nodes, outputs]"""
        slopes = self.slopes[: len(self.is_followed)].double() * self.is_followed[:, None]
        return torch.cat([scaling.excess(block) @ slopes for block in memmap.blocks(x)])

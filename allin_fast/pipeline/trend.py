"""For values on nodes: a linear trend in a node's own features.

Neither a network that ends in norms, nor kernels and trees, can follow a trend beyond the range
that they saw, and features are capped near that range. The trend takes a node's features uncapped,
but reaches no other node.
"""

from math import inf
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core import memmap
from ..core.tensors import dense
from ..data.graph_data import GraphData
from ..data.preprocessing import Preprocessor
from ..data.scaling import Scaling, extremes

_MOST_ROWS, _LEAST_LABELS = 20_000, 4  # in the fit; and for each column
_RIDGES = np.logspace(-2, 4, 7)


class Trend(NamedTuple):
    slopes: Tensor  # [columns, outputs], from scaled features to encoded labels
    intercept: Tensor  # [outputs]
    # [columns as read]. One that held an absurd value when it was fitted, such as a 9999 that
    # stands for a gap, is likely to hold more. So it stays capped.
    is_followed: Tensor
    bounds: Tensor | None = None  # [2, columns as read]: where it takes over, if before the caps

    @staticmethod
    def fit(
        scaled: GraphData, train: Tensor, encoded: Tensor, is_followed: Tensor
    ) -> "Trend | None":
        """By ridge regression. None for a bag of words, or if the labels are too few."""
        x = scaled.nodes.x
        assert x is not None
        if x.is_sparse or min(len(train), _MOST_ROWS) < _LEAST_LABELS * x.shape[1]:
            return None
        spread = slice(None, None, 1 + len(train) // _MOST_ROWS)
        rows = scaled.partition.picked(x, train[spread]).cpu()
        return Trend(*ridge(rows, encoded[spread]), is_followed)

    def from_the_edge(self, x: Tensor, scaling: Scaling) -> "Trend":
        """Taking over right where the fitted x ends, for a model that levels off there."""
        assert scaling.bounds is not None
        low, high = (each.double() for each in extremes(dense(x)))
        is_narrowed = self.is_followed & (low < high) & scaling.bounds[0].isfinite()
        return self._replace(bounds=torch.stack([low, high]).where(is_narrowed, scaling.bounds))

    def cap(self, scaled: Tensor, scaling: Scaling) -> None:
        """Brings the scaled features within `bounds`, in place."""
        if self.bounds is not None:
            low, high = (
                ((self.bounds - scaling.shift) * scaling.gain).nan_to_num(0, inf, -inf).to(scaled)
            )
            scaled[:, : len(low)].clamp_(low, high)

    def stored(self) -> dict[str, Tensor]:
        return {name: value for name, value in self._asdict().items() if value is not None}

    def at(self, x: Tensor) -> Tensor:
        return x @ self.slopes.to(x) + self.intercept.to(x)

    def beyond(self, x: Tensor | None, scaling: Scaling) -> Tensor | float:
        """What the caps have cut from `at`, for x as it was read. [nodes, outputs]"""
        if x is None or not self.is_followed.any():
            return 0.0
        scaling = scaling if self.bounds is None else scaling._replace(bounds=self.bounds)
        slopes = self.slopes[: len(self.is_followed)].double() * self.is_followed[:, None]
        return torch.cat([scaling.excess(block) @ slopes for block in memmap.blocks(dense(x))])


def ridge(x: Tensor, encoded: Tensor) -> tuple[Tensor, Tensor]:
    """Slopes and intercepts, which are 0 for an output that has too few labels."""
    from sklearn.linear_model import RidgeCV

    fitted = np.zeros((x.shape[1] + 1, encoded.shape[1]), np.float32)
    for y, column in zip(encoded.numpy().T, fitted.T, strict=True):
        if (is_known := ~np.isnan(y)).sum() >= _LEAST_LABELS * x.shape[1]:
            found = RidgeCV(_RIDGES).fit(x.double().numpy()[is_known], y[is_known])
            column[:] = *found.coef_, found.intercept_
    return torch.from_numpy(fitted[:-1]), torch.from_numpy(fitted[-1])


def uncapped_columns(x: Tensor | None, preprocessor: Preprocessor) -> Tensor:
    """`Trend.is_followed`, for the x that the preprocessor was fitted on."""
    if x is None or not preprocessor.columns["x"] or preprocessor.is_sparse:
        return torch.zeros(0, dtype=torch.bool)
    excess = preprocessor.scalings["x"].excess
    return ~torch.stack([excess(block).any(0) for block in memmap.blocks(dense(x))]).any(0)

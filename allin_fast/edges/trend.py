"""For values on edges: a linear trend in an edge's columns, where the trees' range has ended."""

import numpy as np
import torch
from torch import Tensor

from ..data.scaling import usual_range
from ..pipeline.trend import ridge

_MOST_ROWS, _FARTHEST = 20_000, 1e30
Trend = dict[str, list[float]]  # each column's low, high and slope


def fit_trend(columns: np.ndarray, encoded: Tensor) -> Trend | None:
    """A column that holds an absurd value is likely to hold more, and gets no slope."""
    if not columns.size:
        return None
    x, step = torch.from_numpy(columns), 1 + len(columns) // _MOST_ROWS
    low, high = usual_range(x)
    capped = x[::step].clamp(low, high)
    gain = capped.std(0, correction=0).reciprocal().nan_to_num(0, 0)
    slopes = ridge((capped - capped.mean(0)) * gain, encoded[::step, None])[0][:, 0] * gain
    slopes *= (low == x.amin(0)) & (high == x.amax(0))
    return {"low": low.tolist(), "high": high.tolist(), "slopes": slopes.tolist()}


def beyond(trend: Trend | None, columns: np.ndarray) -> Tensor | float:
    """[edges, 1], to add to the trees' outputs."""
    if trend is None or not columns.size:
        return 0.0
    excess = columns - columns.clip(trend["low"], trend["high"])
    return torch.from_numpy((excess @ trend["slopes"]).clip(-_FARTHEST, _FARTHEST)[:, None])

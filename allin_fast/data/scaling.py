"""Bringing columns to a common scale, such that no one absurd value can reach other rows."""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..core.memmap import blocks, spans
from ..core.messages import abridged
from .graph_data import Feature

# A few extreme values are outliers if the gap to the rest is so many times the rest's range.
_GAP, _MOST_OUTLIERS, _LEAST_ROWS = 3, 32, 20
_MARGIN = 0.25  # of that range, by which any value may exceed it
_FARTHEST = 1e30  # so that what follows from an excess still fits float32
log = logging.getLogger(__name__)


class Scaling(NamedTuple):
    """Category codes become one-hot columns; then (x − shift) · gain, with x within `bounds`."""

    categories: Tensor  # [2, columns]: each one-hot column's source column and code; or [2, 0]
    shift: Tensor
    gain: Tensor
    bounds: Tensor | None = None  # [2, columns]. Category codes need none

    @staticmethod
    def fit(x: Tensor, features: Sequence[Feature] = ()) -> "Scaling":
        """Dense columns get z-scores. 0/1 and mostly zero columns keep their zeros, which are
        worth 3 points on CiteSeer, and get a largest magnitude of 1."""
        if not x.is_floating_point():
            pairs = [(i, int(code)) for i, column in enumerate(x.T) for code in column.unique()]
            ones = torch.ones(len(pairs), dtype=torch.float64)
            return Scaling(torch.tensor(pairs).T.contiguous(), ones * 0, ones)
        low, high = usual_range(x)
        peak = torch.maximum(low.abs(), high.abs())
        shift, size = torch.zeros_like(peak), peak.clone()
        filled = sum(block.count_nonzero(0) for block in blocks(x))
        full = torch.as_tensor(2 * filled >= len(x)).nonzero()[:, 0]  # few, in a bag of words
        shift[full], size[full] = _shift_and_size(x, full, low[full], high[full])
        gain = size.where(size > 0, 1).reciprocal()
        bounds = widened(low, high)
        ready = [i for i, feature in enumerate(features) if feature.is_scaled]
        shift[ready], gain[ready], bounds[0, ready], bounds[1, ready] = 0, 1, -torch.inf, torch.inf
        return Scaling(torch.empty(2, 0, dtype=torch.int64), shift, gain, bounds)

    def apply(self, x: Tensor) -> Tensor:
        column, code = self.categories
        out = torch.empty(len(x), len(self.gain))
        for rows in spans(*out.shape):
            block = x[rows][:, column] == code if len(code) else x[rows]
            block = block.to(torch.float64, copy=True)
            if self.bounds is not None:
                block.clamp_(*self.bounds)
            out[rows] = block.sub_(self.shift).mul_(self.gain)
        return out

    def excess(self, x: Tensor) -> Tensor:
        """What `apply` caps away from each cell, in its units and in float64."""
        if self.bounds is None:
            return torch.zeros(len(x), len(self.gain), dtype=torch.float64)
        return ((x - x.double().clamp(*self.bounds)) * self.gain).clamp(-_FARTHEST, _FARTHEST)

    def notice(self, x: Tensor, names: Sequence[str]) -> None:
        """Warns of columns that are unlike those that were fitted."""
        if self.bounds is None or not len(x):
            return
        (low, high), fitted = self.bounds, self.bounds[1] - self.bounds[0]
        least = torch.stack([block.amin(0) for block in blocks(x)]).amin(0)
        most = torch.stack([block.amax(0) for block in blocks(x)]).amax(0)
        if (columns := ((least < low) | (most > high)).nonzero()[:, 0]).numel():
            parts = (block[:, columns] for block in blocks(x))
            log.warning(
                "Values far outside the usual range are capped: %d in %s.",
                sum(((part < low[columns]) | (part > high[columns])).sum() for part in parts),
                _listed(names, columns),
            )
        spread = most.double() - least
        is_narrow = (spread > 0) & (spread < 0.02 * fitted) & fitted.isfinite()
        if len(x) >= _LEAST_ROWS and is_narrow.any():
            names_of = _listed(names, is_narrow.nonzero()[:, 0])
            log.warning("Values vary far less than in the fit, in %s. Another unit?", names_of)


def _shift_and_size(x: Tensor, columns: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """These columns' mean and deviation; or 0 and their peak, if they should keep their zeros."""
    peak = torch.maximum(low.abs(), high.abs())

    def mean_of(function: Callable[[Tensor], Tensor]) -> Tensor:
        """Over the rows, in units of the peak, so that no square overflows."""
        capped = (block[:, columns].double().clamp_(low, high) for block in blocks(x))
        sums = [function(block.div_(peak.where(peak > 0, 1))) for block in capped]
        return torch.stack(sums).sum(0) / len(x)

    mean, zeros, others = mean_of(_sums_and_counts)
    deviation = mean_of(lambda unit: unit.sub_(mean).square_().sum(0)).sqrt() * peak
    keeps_zeros = (others == 0) | (zeros > 0.5) | (deviation == 0)
    return mean * peak * ~keeps_zeros, peak.where(keeps_zeros, deviation)


def usual_range(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's least and greatest value, outliers aside. At most 1% of the rows are those."""
    count = min(1 + len(x) // 100, _MOST_OUTLIERS) if len(x) >= _LEAST_ROWS else 0

    def extremes(sign: int) -> Tensor:  # [count + 1, columns], the most extreme first
        found = (b.topk(min(len(b), count + 1), 0, largest=sign > 0).values for b in blocks(x))
        return (sign * torch.cat(list(found)).double()).topk(count + 1, 0).values

    def edge(own: Tensor, opposite: Tensor) -> Tensor:
        is_gap = own[:-1] - own[1:] > _GAP * (own[1:] + opposite[-1])
        is_gap &= own[-1] + opposite[-1] > 0  # else the column has little but these values
        return torch.cat([own[:1], own[1:].where(is_gap, torch.inf)]).amin(0)

    top, bottom = extremes(1), extremes(-1)
    return -edge(bottom, top), edge(top, bottom)


def widened(low: Tensor, high: Tensor) -> Tensor:
    margin = _MARGIN * high - _MARGIN * low
    return torch.stack([low - margin, high + margin])


def _listed(names: Sequence[str], columns: Tensor) -> str:
    return abridged(list(dict.fromkeys(names[i] for i in columns.tolist())), 5)


def _sums_and_counts(unit: Tensor) -> Tensor:
    """Each column's sum, its zeros, and its values other than 0 and 1."""
    is_zero = unit == 0
    return torch.stack([unit.sum(0), is_zero.sum(0), (~is_zero & (unit != 1)).sum(0)])

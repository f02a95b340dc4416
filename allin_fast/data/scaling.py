"""Bringing columns to a common scale, such that no one absurd value can reach other rows."""

import logging
from collections.abc import Callable, Sequence
from math import inf
from typing import NamedTuple

import torch
from torch import Tensor

from ..core.memmap import blocks, spans
from ..core.messages import abridged
from ..core.tensors import dense, offsets_of, sparse
from .graph_data import Feature

# A few extreme values are outliers if the gap to the rest is so many times the rest's range.
_GAP, _MOST_OUTLIERS, _LEAST_ROWS = 3, 32, 20
_MARGIN = 0.25  # of that range, by which any value may exceed it
_FARTHEST = 1e30  # so that what follows from an excess still fits float32
_CAPPED = "Values far outside the usual range are capped: %d in %s."
log = logging.getLogger(__name__)


class Scaling(NamedTuple):
    """Category codes become one-hot columns; then (x − shift) · gain, with x within `bounds`.

    A gap becomes 0, which is the mean of most columns. Sparse features stay sparse.
    """

    categories: Tensor  # [2, columns]: each one-hot column's source column and code; or [2, 0]
    shift: Tensor
    gain: Tensor
    bounds: Tensor | None = None  # [2, columns]. Category codes need none
    gaps: Tensor | None = None  # the columns that had gaps, for each of which a last one marks them

    @staticmethod
    def fit(x: Tensor, features: Sequence[Feature] = (), left_out: Sequence[int] = ()) -> "Scaling":
        """Dense columns get z-scores. 0/1 and mostly zero columns keep their zeros, which are
        worth 3 points on CiteSeer, and get a largest magnitude of 1."""
        if not x.is_floating_point():
            pairs = [(i, int(code)) for i, column in enumerate(x.T) for code in column.unique()]
            ones = torch.ones(len(pairs), dtype=torch.float64)
            return Scaling(torch.tensor(pairs).T.contiguous(), ones * 0, ones)
        gaps = None
        if x.is_sparse:
            x = sparse(x.indices()[0], x.indices()[1], x.values().nan_to_num(0), x.shape)
            full = (2 * x.indices()[1].bincount(minlength=x.shape[1]) >= len(x)).nonzero()[:, 0]
            low, high = usual_range(_extreme_entries(x), len(x))
            x, places = x.index_select(1, full).to_dense(), torch.arange(len(full))
            low[full], high[full] = usual_range(x)
        else:
            if (has_gaps := torch.stack([b.isnan().any(0) for b in blocks(x)]).any(0)).any():
                gaps = has_gaps.nonzero()[:, 0]
                x = x.where(~x.isnan(), x.nanmedian(0)[0].nan_to_num(0))
            low, high = usual_range(x)
            filled = sum(block.count_nonzero(0) for block in blocks(x))
            places = full = torch.as_tensor(2 * filled >= len(x)).nonzero()[:, 0]
        peak = torch.maximum(low.abs(), high.abs())
        shift, size = torch.zeros_like(peak), peak.clone()
        shift[full], size[full] = _shift_and_size(x, places, low[full], high[full])
        gain = size.where(size > 0, 1).reciprocal()
        bounds = widened(low, high)
        ready = [*(i for i, feature in enumerate(features) if feature.is_scaled), *left_out]
        shift[ready], gain[ready], bounds[0, ready], bounds[1, ready] = 0, 1, -torch.inf, torch.inf
        gain[list(left_out)] = 0
        if gaps is not None:
            gaps = gaps[gain[gaps] != 0]
        return Scaling(torch.empty(2, 0, dtype=torch.int64), shift, gain, bounds, gaps)

    @property
    def width(self) -> int:
        """Of the result."""
        return len(self.gain) + (0 if self.gaps is None else len(self.gaps))

    def apply(self, x: Tensor) -> Tensor:
        if x.is_sparse and self.gaps is None:
            return self._of_sparse(x)
        (column, code), x, width = self.categories, dense(x), len(self.gain)
        out = torch.empty(len(x), self.width)
        for rows in spans(*out.shape):
            block = x[rows][:, column] == code if len(code) else x[rows]
            out[rows, :width] = self._scaled(block.to(torch.float64, copy=True), slice(None))
            if self.gaps is not None:
                out[rows, width:] = block[:, self.gaps].isnan()
        return out

    def _scaled(self, values: Tensor, columns: Tensor | slice) -> Tensor:
        """In place. The last axis of the values has these columns."""
        if self.bounds is not None:
            values.clamp_(*self.bounds[:, columns])
        return values.sub_(self.shift[columns]).mul_(self.gain[columns]).nan_to_num_(0, inf, -inf)

    def _of_sparse(self, x: Tensor) -> Tensor:
        """The few columns whose zeros move are scaled as a dense matrix."""
        is_moved = self._scaled(torch.zeros_like(self.gain), slice(None)) != 0
        moved, is_kept = is_moved.nonzero()[:, 0], ~is_moved[x.indices()[1]]
        (rows, columns), values = x.indices()[:, is_kept], x.values()[is_kept].double()
        block = self._scaled(x.index_select(1, moved).to_dense().double(), moved)
        rows = torch.cat([rows, torch.arange(len(x)).repeat_interleave(len(moved))])
        values = torch.cat([self._scaled(values, columns), block.flatten()]).float()
        columns, is_filled = torch.cat([columns, moved.repeat(len(x))]), values != 0
        return sparse(rows[is_filled], columns[is_filled], values[is_filled], x.shape)

    def excess(self, x: Tensor) -> Tensor:
        """What `apply` caps away from each cell, in its units and in float64."""
        if self.bounds is None:
            return torch.zeros(len(x), len(self.gain), dtype=torch.float64)
        excess = (x - x.double().clamp(*self.bounds)) * self.gain
        return excess.nan_to_num(0).clamp(-_FARTHEST, _FARTHEST)

    def notice(self, x: Tensor, names: Sequence[str]) -> None:
        """Warns of columns that are unlike those that were fitted."""
        if self.bounds is None or not len(x):
            return
        (low, high), fitted = self.bounds, self.bounds[1] - self.bounds[0]
        if x.is_sparse:
            columns, values = x.indices()[1], x.values()
            if len(columns := columns[(values < low[columns]) | (values > high[columns])]):
                log.warning(_CAPPED, len(columns), _listed(names, columns.unique()))
            return
        least, most = extremes(x)
        if (columns := ((least < low) | (most > high)).nonzero()[:, 0]).numel():
            parts = (block[:, columns] for block in blocks(x))
            count = sum(((part < low[columns]) | (part > high[columns])).sum() for part in parts)
            log.warning(_CAPPED, count, _listed(names, columns))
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


def extremes(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's least and greatest value, gaps aside."""
    least = torch.stack([block.nan_to_num(inf).amin(0) for block in blocks(x)]).amin(0)
    return least, torch.stack([block.nan_to_num(-inf).amax(0) for block in blocks(x)]).amax(0)


def _most_outliers(rows: int) -> int:
    return min(1 + rows // 100, _MOST_OUTLIERS) if rows >= _LEAST_ROWS else 0


def _extreme_entries(x: Tensor) -> Tensor:
    """A short dense matrix with the extremes of each mostly zero column, and zeros beside them."""
    count, (values, order) = _most_outliers(len(x)) + 1, x.values().sort()
    columns, order = x.indices()[1][order].sort(stable=True)
    values, offsets = values[order], offsets_of(columns, x.shape[1])
    places = torch.arange(len(values))
    from_low, from_high = places - offsets[columns], offsets[columns + 1] - 1 - places
    rows = from_low.where(values < 0, count + from_high)
    is_kept = from_low.where(values < 0, from_high) < count
    found = values.new_zeros(2 * count, x.shape[1])
    return found.index_put_((rows[is_kept], columns[is_kept]), values[is_kept])


def usual_range(x: Tensor, rows: int | None = None) -> tuple[Tensor, Tensor]:
    """Each column's least and greatest value, outliers aside. At most 1% of `rows` are those."""
    count = _most_outliers(rows or len(x))

    def outermost(sign: int) -> Tensor:  # [count + 1, columns], the most extreme first
        found = (b.topk(min(len(b), count + 1), 0, largest=sign > 0).values for b in blocks(x))
        return (sign * torch.cat(list(found)).double()).topk(count + 1, 0).values

    def edge(own: Tensor, opposite: Tensor) -> Tensor:
        is_gap = own[:-1] - own[1:] > _GAP * (own[1:] + opposite[-1])
        is_gap &= own[-1] + opposite[-1] > 0  # else the column has little but these values
        return torch.cat([own[:1], own[1:].where(is_gap, torch.inf)]).amin(0)

    top, bottom = outermost(1), outermost(-1)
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

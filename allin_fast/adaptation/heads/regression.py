"""Ridge regression on features of the groups, with the penalty chosen by leaving rows out.

Products over the rows run in float32 on the groups' own device. Only the small system that they
add up to is solved in float64.
"""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple, Self

import torch
from torch import Tensor

from allin_kernels.layout import widest_float

from ...core import memmap
from ...ops.products import gram, linear
from .head import Head, Problem, joined

_PENALTIES = torch.logspace(-3, 3, 13, dtype=torch.float64)  # for rows of about unit length
BLOCK_ROWS = 2048  # of a kernel, which then stays in the cache
LEFT_OUT_ROWS = 8192  # at most so many training rows are held, and left out one at a time
_SUMMED_ROWS, _BAND_COLUMNS = 16_384, 256
_STEPS = 8  # of an integrated gradient
UNFITTED = torch.empty(0), torch.empty(0)  # a weight and a bias, until `Ridge.fitted` sets them


@dataclass(frozen=True)
class Ridge(Head):
    weight: Tensor  # [features, outputs]
    bias: Tensor

    @abstractmethod
    def features(self, rows: Tensor, backend: str) -> Tensor: ...

    @abstractmethod
    def pulled_back(self, pulls: Tensor, rows: Tensor, backend: str) -> Tensor:
        """The gradient of (features · pulls) at these rows."""

    def __call__(self, rows: Tensor, backend: str) -> Tensor:
        return linear(self.features(rows, backend), self.weight, backend) + self.bias

    def scaled(self, gains: Tensor) -> Self:
        return replace(self, weight=self.weight * gains, bias=self.bias * gains)

    def slopes(self, rows: Tensor, directions: Tensor, backend: str) -> Tensor:
        pulls, shares = directions @ self.weight.T, ((torch.arange(_STEPS) + 0.5) / _STEPS).tolist()
        return torch.stack([self.pulled_back(pulls, s * rows, backend) for s in shares]).mean(0)

    def fitted(
        self, names: list[str], problem: Problem, whitening: Tensor | None = None
    ) -> tuple[Self, Tensor]:
        """As `Head.fit`. The penalty is on the features times an upper triangular `whitening`."""
        backend, left_out, count = problem.backend, problem.left_out, len(problem.train)

        def features(rows: Tensor) -> Tensor:
            if whitening is None:
                return self.features(rows, backend)
            blocks = (self.features(block, backend) for block in rows.split(BLOCK_ROWS))
            return torch.cat([_times_upper(block, whitening, backend) for block in blocks])

        def features_at(rows: Tensor) -> Tensor:
            return features(
                joined({n: memmap.taken(problem.groups[n], rows) for n in names}, names)
            )

        rows, valid = joined(problem.held, names).tensor_split([left_out])
        near_mean = (rows := features(rows)).mean(0)
        if left_out == count and count < rows.shape[1]:
            spectrum = _of_few_rows(rows - near_mean, near_mean, problem)
        else:  # every rank has the held rows, so only the main one counts them
            is_main, targets = problem.partition.ranks.is_main, problem.targets
            places, others = problem.partition.ascending(problem.train[left_out:])  # as in a file
            parts = (each.split(_SUMMED_ROWS) for each in (others, targets[left_out:][places]))
            blocks = ((features_at(at), y) for at, y in zip(*parts, strict=True) if len(at))
            first = rows[: left_out * is_main], targets[: left_out * is_main]
            spectrum = _of_many_rows(first, blocks, near_mean, problem)
        weights, predictions = _solve(spectrum, rows - spectrum.mean, problem)
        biases = -spectrum.mean @ weights
        weights = weights if whitening is None else linear(whitening, weights, backend)
        every = replace(self, weight=weights, bias=biases)  # has the outputs of all the penalties
        later = (every(block, backend) for block in valid.split(BLOCK_ROWS) if len(block))
        predictions = torch.cat([predictions, *later])
        best = _best_columns(predictions, problem.held_targets)
        head = replace(self, weight=weights[:, best].clone(), bias=biases[best].clone())
        return head, predictions[:, best].clone()


class _Spectrum(NamedTuple):
    """Of the centred training features X."""

    mean: Tensor
    values: Tensor  # of Xᵀ X
    basis: Tensor
    products: Tensor  # Xᵀ targets


def _times_upper(rows: Tensor, upper: Tensor, backend: str) -> Tensor:
    """rows @ upper, without most of that triangular matrix's zeros."""
    bands = upper.split(_BAND_COLUMNS, 1)
    stops = accumulate(band.shape[1] for band in bands)
    each = zip(bands, stops, strict=True)
    return torch.cat([linear(rows[:, :stop], band[:stop], backend) for band, stop in each], 1)


def _of_few_rows(centred: Tensor, mean: Tensor, problem: Problem) -> _Spectrum:
    wide = centred.to(widest_float(centred.device))
    values, vectors = torch.linalg.eigh(wide @ wide.T)
    is_kept = values > 1e-8
    basis = (wide.T @ vectors[:, is_kept] / values[is_kept].sqrt()).float()
    products = gram(centred, problem.targets, 1, problem.backend)[0]
    return _Spectrum(mean, values[is_kept], basis, products)


def _of_many_rows(
    first: tuple[Tensor, Tensor],
    blocks: Iterable[tuple[Tensor, Tensor]],
    near_mean: Tensor,
    problem: Problem,
) -> _Spectrum:
    """Sums about a point near the mean lose nothing when they are moved to the mean itself."""
    wide, count = widest_float(near_mean.device), len(problem.train)

    def sums_of(block: Tensor, targets: Tensor) -> Tensor:
        block = block - near_mean
        sums = [gram(block, each, 1, problem.backend)[0] for each in (block, targets)]
        return torch.cat([*sums, block.sum(0)[:, None]], 1).to(wide)

    totals = problem.partition.ranks.sum(sum((sums_of(*b) for b in blocks), sums_of(*first)))
    squares, products, sums = totals.tensor_split([len(near_mean), -1], 1)
    # In float32 this would take half the time, and let rounding move probabilities by 0.01.
    values, basis = torch.linalg.eigh(squares - sums @ sums.T / count)
    products = products - sums * problem.targets.to(wide).mean(0)
    mean = near_mean + (sums[:, 0] / count).float()
    return _Spectrum(mean, values.clamp(min=0), basis.float(), products.float())


def _solve(train: _Spectrum, rows: Tensor, problem: Problem) -> tuple[Tensor, Tensor]:
    """The weights, and the leave-one-out predictions for the held training `rows`. Both have
    penalties · outputs columns, since one eigendecomposition serves every penalty."""
    count, (_, spectrum, basis, products) = len(problem.train), train
    rows, y = linear(rows, basis, problem.backend), problem.held_targets[: problem.left_out, None]
    penalties = _PENALTIES.clamp(min=_least_penalty(spectrum, count)).to(
        spectrum.device, spectrum.dtype
    )
    shrinkage = (spectrum[:, None] + penalties).reciprocal().float()
    coefficients = (shrinkage[..., None] * (basis.T @ products)[:, None]).flatten(1)
    predictions = linear(rows, coefficients, problem.backend)
    leverage = linear(rows.square_(), shrinkage, problem.backend)[..., None] + 1 / count
    left_out = predictions.unflatten(1, (len(penalties), -1)).addcmul_(leverage, y, value=-1)
    # Leaving a row out also moves the mean, which says nothing about the features.
    left_out.div_((1 - leverage).clamp(min=1e-4)).add_(y / max(1, count - 1))
    return linear(basis, coefficients, problem.backend), predictions


def _least_penalty(spectrum: Tensor, count: int) -> float:
    """Below it lies float32's noise. That is higher where a head can fit every row exactly, since
    leaving one out divides by 1 − leverage, which then shrinks with the penalty."""
    if not len(spectrum):
        return 0
    can_interpolate = len(spectrum) >= count - 1
    return max(1e-6 * float(spectrum.max()), 0.03 * float(spectrum.median()) * can_interpolate)


def _best_columns(predictions: Tensor, y: Tensor) -> slice:
    """Of the penalty whose held-out predictions correlate best: the stack sets their scale."""
    width = y.shape[1]
    fits = [(p * y).sum() / (p.norm() + 1e-4 * y.norm()) for p in predictions.split(width, 1)]
    best = int(torch.stack(fits).argmax())
    return slice(best * width, (best + 1) * width)

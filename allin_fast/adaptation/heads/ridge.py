"""One head: ridge regression on some groups, directly or through a Laplacian kernel."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from ...core import memmap
from ...distributed.partition import RowPartition
from ...ops.products import gram, linear

_PENALTIES = torch.logspace(-3, 3, 13, dtype=torch.float64)  # for rows of about unit length
_LANDMARKS = 2048
BLOCK_ROWS = 1024  # of a kernel, which then stays in the cache
_SUMMED_ROWS, _CENTRING_ROWS = 16_384, 256


class Problem(NamedTuple):
    """Targets are centred, and 0 where unknown. The first `own` held rows are training rows."""

    train: Tensor  # in random order
    targets: Tensor
    held: Tensor
    held_targets: Tensor
    own: int
    partition: RowPartition  # the rows that the groups have
    backend: str = "cpu"


class Head(NamedTuple):
    """Predicts the targets' deviations from their training mean."""

    weight: Tensor  # [columns or landmarks, outputs]
    bias: Tensor
    landmarks: Tensor  # rows of the joined groups, divided by `bandwidth`; none for a linear head
    bandwidth: Tensor

    def __call__(self, groups: list[Tensor], backend: str) -> Tensor:
        return (
            linear(self.features(torch.cat(groups, 1), backend), self.weight, backend) + self.bias
        )

    def slopes(self, joined: Tensor, directions: Tensor, backend: str) -> Tensor:
        """The gradient of (outputs · directions), shaped like `joined`."""
        pulls = directions @ self.weight.T
        if not len(self.landmarks):
            return pulls
        rows = joined / self.bandwidth
        distances = _distances(rows, self.landmarks, backend)
        pulls *= (-distances).exp() / distances
        return (pulls @ self.landmarks - pulls.sum(1, keepdim=True) * rows) / self.bandwidth

    def features(self, joined: Tensor, backend: str) -> Tensor:
        if not len(self.landmarks):
            return joined
        return _distances(joined / self.bandwidth, self.landmarks, backend).neg_().exp_()


class _Spectrum(NamedTuple):
    """Of the centred training features X."""

    mean: Tensor
    values: Tensor  # of Xᵀ X
    basis: Tensor
    products: Tensor  # Xᵀ targets


def fit_head(groups: list[Tensor], is_kernel: bool, problem: Problem) -> tuple[Head, Tensor]:
    """The head, and its predictions for the held rows, each made without that row's label."""

    def picked(rows: Tensor) -> Tensor:
        return torch.cat([problem.partition.picked(group, rows) for group in groups], 1)

    backend = problem.backend
    empty, sample = torch.empty(0), picked(problem.train[:_LANDMARKS])
    head, whitening = Head(empty, empty, empty, torch.tensor(1.0)), None
    if is_kernel:  # Nyström features, which are exact when every training row is a landmark
        bandwidth = (2 * sample.var(0, correction=0).sum()).sqrt().clamp(min=1e-3)
        head = head._replace(landmarks=sample / bandwidth, bandwidth=bandwidth)
        identity = torch.eye(len(sample), dtype=torch.float64)
        factor = torch.linalg.cholesky(head.features(sample, backend).double() + 1e-2 * identity)
        whitening = torch.linalg.solve_triangular(factor.T, identity, upper=True).float()

    def features(joined: Tensor) -> Tensor:
        blocks = (head.features(block, backend) for block in joined.split(BLOCK_ROWS))
        return torch.cat(
            [b if whitening is None else linear(b, whitening, backend) for b in blocks]
        )

    near_mean = features(sample[:_CENTRING_ROWS]).mean(0)
    if len(problem.train) < len(near_mean):
        spectrum = _of_few_rows(features(picked(problem.train)), problem.targets, backend)
    else:
        places, rows = problem.partition.ascending(problem.train)  # the order of a file
        parts = (
            features(torch.cat([memmap.taken(group, block) for group in groups], 1))
            for block in rows.split(_SUMMED_ROWS)
        )
        targets = problem.targets[places].split(_SUMMED_ROWS)
        spectrum = _of_many_rows(zip(parts, targets, strict=True), near_mean, problem)
    held = features(picked(problem.held)).sub_(spectrum.mean)
    weight, predictions = _solve(spectrum, held, problem)
    bias = -spectrum.mean @ weight
    weight = weight if whitening is None else whitening @ weight
    return head._replace(weight=weight, bias=bias), predictions


def _of_few_rows(train: Tensor, targets: Tensor, backend: str) -> _Spectrum:
    mean = train.mean(0)
    wide = train.sub_(mean).double()
    values, vectors = torch.linalg.eigh(wide @ wide.T)
    is_kept = values > 1e-8
    basis = (wide.T @ vectors[:, is_kept] / values[is_kept].sqrt()).float()
    return _Spectrum(mean, values[is_kept], basis, gram(train, targets, 1, backend)[0])


def _of_many_rows(
    blocks: Iterable[tuple[Tensor, Tensor]], near_mean: Tensor, problem: Problem
) -> _Spectrum:
    """Sums about a point near the mean lose nothing when they are moved to the mean itself."""
    width, count = len(near_mean), len(problem.train)
    totals = torch.zeros(width, width + problem.targets.shape[1] + 1, dtype=torch.float64)
    for block, targets in blocks:
        block.sub_(near_mean)
        totals[:, :width] += gram(block, block, 1, problem.backend)[0]
        totals[:, width:-1] += gram(block, targets, 1, problem.backend)[0]
        totals[:, -1] += block.sum(0)
    squares, products, sums = problem.partition.ranks.sum(totals).tensor_split([width, -1], 1)
    values, basis = torch.linalg.eigh(squares - sums @ sums.T / count)
    products = products - sums * problem.targets.double().mean(0)
    mean = near_mean + (sums[:, 0] / count).float()
    return _Spectrum(mean, values.clamp(min=0), basis.float(), products.float())


def _distances(a: Tensor, b: Tensor, backend: str) -> Tensor:
    """With a floor under the root, whose slope would otherwise magnify rounding near zero."""
    squares = linear(a, -2 * b.T, backend).add_(a.square().sum(1, keepdim=True))
    return squares.add_(b.square().sum(1)).clamp_(min=0).add_(1e-3).sqrt_()


def _solve(train: _Spectrum, held: Tensor, problem: Problem) -> tuple[Tensor, Tensor]:
    """Takes the penalty whose held-out predictions correlate best: the stack sets their scale.

    One eigendecomposition gives every penalty's fit, and its leave-one-out predictions.
    """
    count, own, (_, spectrum, basis, products) = len(problem.train), problem.own, train
    moments = basis.T @ products
    held, y = linear(held, basis, problem.backend), problem.held_targets
    floor = 1e-6 * float(spectrum.max()) if len(spectrum) else 0  # float32's noise lies below it
    shrinkage = (spectrum[:, None] + _PENALTIES.clamp(min=floor)).reciprocal().float()
    leverages = held[:own].square() @ shrinkage + 1 / count

    best = -torch.inf, moments * 0, y * 0
    for shrink, leverage in zip(shrinkage.T, leverages.T, strict=True):
        coefficients, share = shrink[:, None] * moments, leverage[:, None]
        predictions = linear(held, coefficients, problem.backend)
        # Leaving a row out also moves the mean, which says nothing about the features.
        left_out = (predictions[:own] - share * y[:own]) / (1 - share).clamp(min=1e-4)
        predictions[:own] = left_out + y[:own] / max(1, count - 1)
        fit = float((predictions * y).sum() / (predictions.norm() + 1e-4 * y.norm()))
        if fit > best[0]:
            best = fit, coefficients, predictions
    return basis @ best[1], best[2]

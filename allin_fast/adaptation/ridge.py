"""One head: ridge regression on some views, directly or through a Laplacian kernel."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..ops.products import gram, linear

_PENALTIES = torch.logspace(-3, 3, 13, dtype=torch.float64)  # for rows of about unit length
_LANDMARKS = 2048
_BLOCK_ROWS = 8192


class Problem(NamedTuple):
    """Targets are centred, and 0 where unknown. The first `own` held rows are training rows."""

    train: Tensor  # in random order
    targets: Tensor
    held: Tensor
    held_targets: Tensor
    own: int


class Head(NamedTuple):
    """Predicts the targets' deviations from their training mean."""

    weight: Tensor  # [columns or landmarks, outputs]
    bias: Tensor
    landmarks: Tensor  # rows of the joined views, divided by `bandwidth`; none for a linear head
    bandwidth: Tensor

    def __call__(self, views: list[Tensor], rows: Tensor) -> Tensor:
        blocks = (self._features(views, block) for block in rows.split(_BLOCK_ROWS))
        return torch.cat([linear(block, self.weight, "cpu") for block in blocks]) + self.bias

    def _features(self, views: list[Tensor], rows: Tensor) -> Tensor:
        joined = torch.cat([view[rows] for view in views], 1)
        if not len(self.landmarks):
            return joined
        return _distances(joined / self.bandwidth, self.landmarks).neg_().exp_()


def fit_head(views: list[Tensor], is_kernel: bool, problem: Problem) -> tuple[Head, Tensor]:
    """The head, and its predictions for the held rows, each made without that row's label."""
    empty = torch.empty(0)
    head, whitening = Head(empty, empty, empty, torch.tensor(1.0)), None
    if is_kernel:  # Nyström features, which are exact when every training row is a landmark
        rows = problem.train[:_LANDMARKS]
        landmarks = head._features(views, rows)
        bandwidth = (2 * landmarks.var(0, correction=0).sum()).sqrt().clamp(min=1e-3)
        head = head._replace(landmarks=landmarks / bandwidth, bandwidth=bandwidth)
        kernel = head._features(views, rows).double() + 1e-2 * torch.eye(len(rows))
        factor = torch.linalg.cholesky(kernel)
        whitening = torch.linalg.solve_triangular(
            factor.T, torch.eye(len(rows)).double(), upper=True
        )
        whitening = whitening.float()

    def features(rows: Tensor) -> Tensor:
        blocks = (head._features(views, block) for block in rows.split(_BLOCK_ROWS))
        return torch.cat([b if whitening is None else linear(b, whitening, "cpu") for b in blocks])

    train = features(problem.train)
    mean = train.mean(0)
    weight, predictions = _solve(train.sub_(mean), features(problem.held).sub_(mean), problem)
    bias = -mean @ weight
    return head._replace(
        weight=weight if whitening is None else whitening @ weight, bias=bias
    ), predictions


def _distances(a: Tensor, b: Tensor) -> Tensor:
    """With a floor under the root, whose slope would otherwise magnify rounding near zero."""
    squares = linear(a, -2 * b.T, "cpu").add_(a.square().sum(1, keepdim=True))
    return squares.add_(b.square().sum(1)).clamp_(min=0).add_(1e-3).sqrt_()


def _solve(train: Tensor, held: Tensor, problem: Problem) -> tuple[Tensor, Tensor]:
    """Takes the penalty whose held-out predictions correlate best: the stack sets their scale.

    One eigendecomposition gives every penalty's fit, and its leave-one-out predictions.
    """
    count, own = len(train), problem.own
    if count < train.shape[1]:
        wide = train.double()
        spectrum, vectors = torch.linalg.eigh(wide @ wide.T)
        is_kept = spectrum > 1e-8
        spectrum = spectrum[is_kept]
        basis = (wide.T @ vectors[:, is_kept] / spectrum.sqrt()).float()
    else:
        spectrum, basis = torch.linalg.eigh(gram(train, train, 1, "cpu")[0].double())
        spectrum, basis = spectrum.clamp(min=0), basis.float()
    moments = basis.T @ gram(train, problem.targets, 1, "cpu")[0]
    held, y = linear(held, basis, "cpu"), problem.held_targets
    floor = 1e-6 * float(spectrum.max()) if len(spectrum) else 0  # float32's noise lies below it
    shrinkage = (spectrum[:, None] + _PENALTIES.clamp(min=floor)).reciprocal().float()
    leverages = held[:own].square() @ shrinkage + 1 / count

    best = -torch.inf, moments * 0, y * 0
    for shrink, leverage in zip(shrinkage.T, leverages.T, strict=True):
        coefficients, share = shrink[:, None] * moments, leverage[:, None]
        predictions = linear(held, coefficients, "cpu")
        # Leaving a row out also moves the mean, which says nothing about the features.
        left_out = (predictions[:own] - share * y[:own]) / (1 - share).clamp(min=1e-4)
        predictions[:own] = left_out + y[:own] / max(1, count - 1)
        fit = float((predictions * y).sum() / (predictions.norm() + 1e-4 * y.norm()))
        if fit > best[0]:
            best = fit, coefficients, predictions
    return basis @ best[1], best[2]

"""One head: ridge regression on some groups, directly, through their whitened covariance, or
through a Laplacian kernel.

Products over the rows run in float32 on the groups' own device. Only the small system that they
add up to is solved in float64.
"""

from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from allin_kernels.layout import widest_float

from ...core import memmap
from ...core.storage import Tensors
from ...distributed.partition import RowPartition
from ...ops.products import gram, linear

_PENALTIES = torch.logspace(-3, 3, 13, dtype=torch.float64)  # for rows of about unit length
BLOCK_ROWS = 2048  # of a kernel, which then stays in the cache
LEFT_OUT_ROWS = 8192  # at most so many training rows are held, and left out one at a time
_SUMMED_ROWS, _BAND_COLUMNS = 16_384, 256
_LANDMARK_SHARES = {"kernel": 1.0, "coarse": 0.5}
_STEPS = 8  # of an integrated gradient
LEADING, _LEADING_RIDGE = 64, 4.0  # components, and λ as a multiple of the mean eigenvalue


class Problem(NamedTuple):
    """Targets are centred, and 0 where unknown. The first `own` held rows are training rows."""

    train: Tensor  # in random order
    targets: Tensor
    held_targets: Tensor
    own: int
    partition: RowPartition  # the rows that the groups have
    backend: str = "cpu"
    landmarks: int = 512


class Head(NamedTuple):
    """Predicts the targets' deviations from their training mean."""

    weight: Tensor  # [columns or landmarks, outputs]
    bias: Tensor
    landmarks: Tensor  # rows of the joined groups, divided by `bandwidth`; none for a linear head
    bandwidth: Tensor
    basis: Tensor | None = None  # rows are multiplied by it, and brought to length 1

    @staticmethod
    def of_weight(weight: Tensor) -> "Head":
        return Head(weight, weight.new_zeros(weight.shape[1]), weight[:0, 0], weight.new_ones(()))

    def to(self, device: torch.device | str) -> "Head":
        return Head(*(each.to(device) for each in self if each is not None))

    def stored(self) -> Tensors:
        return {name: value for name, value in self._asdict().items() if value is not None}

    def scaled(self, gains: Tensor) -> "Head":
        return self._replace(weight=self.weight * gains, bias=self.bias * gains)

    def __call__(self, groups: list[Tensor], backend: str) -> Tensor:
        return linear(self.features(joined(groups), backend), self.weight, backend) + self.bias

    def slopes(self, groups: list[Tensor], directions: Tensor, backend: str) -> Tensor:
        """The mean gradient of (outputs · directions) from 0 to these groups, side by side."""
        rows, shares = joined(groups), ((torch.arange(_STEPS) + 0.5) / _STEPS).tolist()
        return torch.stack([self._gradient(s * rows, directions, backend) for s in shares]).mean(0)

    def _gradient(self, rows: Tensor, directions: Tensor, backend: str) -> Tensor:
        pulls = directions @ self.weight.T
        if self.basis is not None:
            rows = rows @ self.basis
            lengths = rows.norm(dim=1, keepdim=True) + 1e-2
            # Its length is held fixed, or a row that is scaled as a whole would have no cause.
            return pulls / lengths @ self.basis.T
        if not len(self.landmarks):
            return pulls
        rows = rows / self.bandwidth
        distances = _distances(rows, self.landmarks, backend)
        pulls *= (-distances).exp() / distances
        return (pulls @ self.landmarks - pulls.sum(1, keepdim=True) * rows) / self.bandwidth

    def features(self, rows: Tensor, backend: str) -> Tensor:
        if self.basis is not None:
            rows = linear(rows, self.basis, backend)
            return rows / (rows.norm(dim=1, keepdim=True) + 1e-2)
        if not len(self.landmarks):
            return rows
        return _distances(rows / self.bandwidth, self.landmarks, backend).neg_().exp_()


class _Spectrum(NamedTuple):
    """Of the centred training features X."""

    mean: Tensor
    values: Tensor  # of Xᵀ X
    basis: Tensor
    products: Tensor  # Xᵀ targets


def landmarks_for(level: str, labels: int) -> int:
    """A kernel head costs their square for each label. Graphs come in fewer rows than nodes."""
    return 2048 if level == "graph" else min(1024, max(768, labels // 4))


def joined(groups: list[Tensor]) -> Tensor:
    return groups[0] if len(groups) == 1 else torch.cat(groups, 1)


def fit_head(
    kind: str, names: list[str], groups: Tensors, held: Tensors, problem: Problem
) -> tuple[Head, Tensor]:
    """The head, and its predictions for the `held` rows, each made without that row's label."""
    backend, own, count = problem.backend, problem.own, len(problem.train)
    rows = joined([held[name] for name in names])
    head, whitening = Head.of_weight(rows[:0]), None
    if kind == "covariance":
        head = head._replace(basis=_leading(groups[names[0]], problem))
    if kind in _LANDMARK_SHARES:  # Nyström features: exact when every training row is a landmark
        sample = rows[: min(own, int(_LANDMARK_SHARES[kind] * problem.landmarks))]
        bandwidth = (2 * (sample - sample.mean(0)).square().sum() / len(sample)).sqrt()
        # Among rows that are all alike, a narrower one would leave distances that are rounding.
        bandwidth = bandwidth.maximum(0.03 * sample.norm(dim=1).max()).clamp(min=1e-3)
        head = head._replace(landmarks=sample / bandwidth, bandwidth=bandwidth)
        identity = torch.eye(len(sample), dtype=widest_float(rows.device), device=rows.device)
        factor = torch.linalg.cholesky(head.features(sample, backend) + 1e-2 * identity)
        whitening = torch.linalg.solve_triangular(factor.T, identity, upper=True).float()

    def features(rows: Tensor) -> Tensor:
        if whitening is None:
            return head.features(rows, backend)
        blocks = (head.features(block, backend) for block in rows.split(BLOCK_ROWS))
        return torch.cat([_times_upper(block, whitening, backend) for block in blocks])

    rows, valid = features(rows[:own]), rows[own:]
    near_mean = rows.mean(0)
    if own == count and count < rows.shape[1]:
        spectrum = _of_few_rows(rows - near_mean, near_mean, problem)
    else:  # the held rows are at hand, on every rank
        is_main, targets = problem.partition.ranks.is_main, problem.targets
        places, others = problem.partition.ascending(problem.train[own:])  # the order of a file
        blocks = (
            (features(joined([memmap.taken(groups[name], block) for name in names])), block_targets)
            for block, block_targets in zip(
                others.split(_SUMMED_ROWS), targets[own:][places].split(_SUMMED_ROWS), strict=True
            )
            if len(block)
        )
        first = rows[: own * is_main], targets[: own * is_main]
        spectrum = _of_many_rows(first, blocks, near_mean, problem)
    weights, predictions = _solve(spectrum, rows - spectrum.mean, problem)
    biases = -spectrum.mean @ weights
    weights = weights if whitening is None else linear(whitening, weights, backend)
    every = head._replace(weight=weights, bias=biases)  # has the outputs of all the penalties
    later = (every([block], backend) for block in valid.split(BLOCK_ROWS) if len(block))
    predictions = torch.cat([predictions, *later])
    best = _best_columns(predictions, problem.held_targets)
    head = head._replace(weight=weights[:, best].clone(), bias=biases[best].clone())
    return head, predictions[:, best].clone()


def _times_upper(rows: Tensor, upper: Tensor, backend: str) -> Tensor:
    """rows @ upper, without most of that triangular matrix's zeros."""
    bands = upper.split(_BAND_COLUMNS, 1)
    stops = accumulate(band.shape[1] for band in bands)
    each = zip(bands, stops, strict=True)
    return torch.cat([linear(rows[:, :stop], band[:stop], backend) for band, stop in each], 1)


def _leading(group: Tensor, problem: Problem) -> Tensor:
    """B such that X B is K (K + λ)⁻¹ X in its leading components. K needs no labels, so it comes
    from every row, and tells a head with few labels which directions are not noise."""
    wide = widest_float(group.device)
    squares = sum(gram(b, b, 1, problem.backend)[0].to(wide) for b in memmap.blocks(group))
    values, vectors = torch.linalg.eigh(problem.partition.ranks.sum(torch.as_tensor(squares)))
    gains = values / (values + _LEADING_RIDGE * values.mean() + 1e-12)
    return (vectors * gains)[:, -LEADING:].float()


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


def _distances(a: Tensor, b: Tensor, backend: str) -> Tensor:
    """With a floor under the root, whose slope would otherwise magnify rounding near zero."""
    squares = linear(a, -2 * b.T, backend).add_(a.square().sum(1, keepdim=True))
    return squares.add_(b.square().sum(1)).clamp_(min=0).add_(1e-3).sqrt_()


def _solve(train: _Spectrum, rows: Tensor, problem: Problem) -> tuple[Tensor, Tensor]:
    """The weights, and the leave-one-out predictions for the held training `rows`. Both have
    penalties · outputs columns, since one eigendecomposition serves every penalty."""
    count, (_, spectrum, basis, products) = len(problem.train), train
    rows, y = linear(rows, basis, problem.backend), problem.held_targets[: problem.own, None]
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

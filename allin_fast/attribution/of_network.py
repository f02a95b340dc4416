"""Sensitivities of a model from `train`: gradients, with each sum over the whole graph and each
layer norm's divisor held fixed. What is left is linear between the ReLUs' kinks."""

import copy
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from allin_kernels.dropout import NORM_EPSILON

from ..core.tensors import dense
from ..data.dataset import Dataset
from ..operators.operators import Operators
from ..ops.products import gram, linear
from ..ops.sparse import SparseMatrix
from ..pipeline.hardware import Hardware
from ..training.memory import needs_chunks
from ..training.model import TrainedModel
from ..training.nodes import LABEL_FOLDS
from ..training.predictor import Predictor
from ..training.smoothing import smoothed
from .sensitivity import Sensitivity

_RIDGE = 1e-6  # of the trace, which bounds float32's error in it


class LinearisedNetwork:
    def __init__(self, model: TrainedModel, scaled: Dataset, known: Tensor, y: Tensor) -> None:
        """`y` holds the labels of the `known` rows."""
        if needs_chunks(scaled, model.settings, model.task.width, model.model.smoothing.device):
            model = copy.deepcopy(model).to(Hardware.of("cpu"))  # gradients need the whole graph
        self.model, self.scaled, self.known, self.y = model, scaled, known, y
        with torch.no_grad():
            self.trainer = model.node_trainer(scaled, known, y)
            offsets = torch.tensor(model.offsets or 0.0)
            self.predictions = model.task.predictions(self.trainer.outputs(), offsets)

    def sensitivities(self, rows: Tensor, directions: Tensor) -> Iterator[Sensitivity]:
        # A training node is predicted with its own fold of the labels hidden.
        folds = torch.arange(len(self.known)) % LABEL_FOLDS
        fold_of = torch.full((self.scaled.num_nodes,), -1)
        if self.model.settings.use_labels:
            fold_of[self.known] = folds
        passes: dict[int, _Pass] = {}
        for row, direction in zip(rows, directions, strict=True):
            if (fold := int(fold_of[row])) not in passes:
                trainer, is_shown = self.trainer, folds != fold
                if fold >= 0:
                    with torch.no_grad():
                        shown = self.known[is_shown], self.y[is_shown]
                        trainer = self.model.node_trainer(self.scaled, *shown)
                passes[fold] = _Pass(self.model.model, trainer.operators, trainer.x.shape[1])
            yield passes[fold].sensitivity(int(row), direction)


class _Pass:
    """The first layer's input is the features, any labels, and the structural encoding."""

    def __init__(self, model: Predictor, operators: Operators, columns: int) -> None:
        self.operators, self.columns, encoder = operators, columns, model.encoder
        inputs = encoder.first_input(operators)
        if isinstance(inputs, SparseMatrix):
            rows, shape = inputs.rows, (len(operators.x), len(inputs.columns.offsets) - 1)
            inputs = rows.values.new_zeros(shape)
            inputs[rows.entry_rows(), rows.columns] = rows.values
        widths = [inputs.shape[1] - encoder.walk_length, encoder.walk_length]
        self.x, self.walks = (each.clone().requires_grad_() for each in inputs.split(widths, 1))
        self.edges = inputs.new_ones((), requires_grad=True)  # a gate on the edges' covariances
        self.labels = dense(operators.x)[:, columns:]
        self.solvers = list(self._solvers())

        h = torch.cat([self.x, self.walks], 1)
        for i, mixer in enumerate(encoder.mixers):
            bias, scale, shift = encoder.affine[i].detach()
            weight = mixer.gated_weight() if i else encoder.first_weight(operators)
            y = self._mixed(partial(mixer, weight=weight.detach()), h) + bias
            # Through the norm's divisor, a strong cause would have no gradient.
            variance, mean = torch.var_mean(y, 1, correction=0, keepdim=True)
            y = ((y - mean) * (variance.detach() + NORM_EPSILON).rsqrt() * scale + shift).relu()
            h = y + h if i else y
        outputs = model.on_nodes(h, operators.backend)
        (self.outputs,) = smoothed(outputs, (float(model.smoothing),), operators)

    def sensitivity(self, row: int, direction: Tensor) -> Sensitivity:
        score, leaves = self.outputs[row] @ direction.to(self.x), (self.x, self.walks, self.edges)
        slopes, of_walks, of_edges = torch.autograd.grad(score, leaves, retain_graph=True)
        if (c := self.operators.projection) is not None and c.shape[0] >= c.shape[1]:
            slopes = slopes @ c.to(slopes).T  # the input was X C
        labels = _effect(slopes[:, self.columns :], self.labels)
        structure = _effect(of_walks, self.walks.detach()) + float(of_edges)
        return Sensitivity(slopes[:, : self.columns].cpu(), labels, structure)

    def _mixed(self, mix: Callable[[Tensor, Operators], Tensor], h: Tensor) -> Tensor:
        """Kₚ H W is Π Aᵖ X T, where T sums over the whole graph. It is held fixed, like a weight,
        or a node's own features would be credited to all the nodes that resemble it."""
        operators, hops = self.operators, self.operators.hops + 1
        zeros = [each.new_zeros(len(each), hops) for each in operators.factors]
        local = mix(h, operators.with_factors(zeros))
        with torch.no_grad():
            parts = [
                mix(h, operators.with_factors([_only(hop, hops, operators.factors[0]), *zeros[1:]]))
                - local
                for hop in range(hops)
            ]
            of_edges = mix(h, operators.with_factors([zeros[0], *operators.factors[1:]])) - local
            maps = [solve(part) for solve, part in zip(self.solvers, parts, strict=True)]
        *nearer, total = linear(self.x, torch.cat(maps, 1), operators.backend).chunk(hops, 1)
        for each in reversed(nearer):
            total = each + operators.adjacency_matrix.times(total, operators.backend)
        return local + self.edges * of_edges + sum(parts) + (total - total.detach())

    @torch.no_grad()
    def _solvers(self) -> Iterator[Callable[[Tensor], Tensor]]:
        """For each hop, from Π Aᵖ X T to T, by least squares."""
        r, adjacency, backend = self.x, self.operators.adjacency_matrix, self.operators.backend
        for hop in range(self.operators.hops + 1):
            r = adjacency.times(r, backend) if hop else r
            yield _solver(r - r.mean(0), backend)


def _solver(r: Tensor, backend: str) -> Callable[[Tensor], Tensor]:
    squares = gram(r, r, 1, backend)[0].double()
    squares.diagonal().add_(_RIDGE * squares.trace() + 1e-12)
    factor = torch.linalg.cholesky(squares)
    return lambda y: torch.cholesky_solve((r.T @ y).double(), factor).to(y)


def _only(hop: int, hops: int, factors: Tensor) -> Tensor:
    is_kept = torch.arange(hops, device=factors.device) == hop
    return (factors.unflatten(1, (hops, -1)) * is_kept[:, None]).flatten(1)


def _effect(slopes: Tensor, values: Tensor) -> float:
    return float((slopes * (values - values.mean(0))).sum())

"""Sensitivities of a model from `train`: gradients, with each sum over the whole graph and each
layer norm's divisor held fixed. What is left is linear between the ReLUs' kinks."""

import copy
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from allin_kernels.dropout import NORM_EPSILON

from ..core.tensors import dense
from ..data.graph_data import GraphData
from ..nn.layers import Layer, through
from ..nn.model import AllIn
from ..operators.operators import Operators
from ..ops.products import gram, linear
from ..ops.sparse import SparseMatrix
from ..pipeline.hardware import Hardware
from ..training.memory import needs_chunks
from ..training.model import TrainedModel
from ..training.smoothing import adjacent_in, smoothed
from .sensitivity import Sensitivity

_RIDGE = 1e-6  # of the trace, which bounds float32's error in it


class LinearisedNetwork:
    def __init__(self, model: TrainedModel, scaled: GraphData, known: Tensor, y: Tensor) -> None:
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
        folds = torch.arange(len(self.known)) % self.trainer.folds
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
                passes[fold] = _Pass(self.model, trainer.operators, trainer.x.shape[1])
            yield passes[fold].sensitivity(int(row), direction)


class _Pass:
    """The first layer's input is the features, any labels, and the structure."""

    def __init__(self, trained: TrainedModel, operators: Operators, columns: int) -> None:
        model = trained.model
        self.operators, self.columns, encoder = operators, columns, model.encoder
        inputs = encoder.first_input(operators)
        inputs = inputs.to_dense() if isinstance(inputs, SparseMatrix) else inputs
        if isinstance(encoder, AllIn):  # whose labels are more features
            x, structure = inputs.tensor_split([inputs.shape[1] - encoder.walk_length], 1)
            labels, c = dense(operators.x)[:, columns:], operators.projection
            self.projection = c if c is not None and c.shape[0] >= c.shape[1] else None
            leaves = [x, structure, x[:, :0]]
        else:
            leaves = [inputs, *encoder.context(operators), inputs[:, :0]][:3]
            labels, self.projection = leaves[2], None
        self.leaves, self.labels = [each.clone().requires_grad_() for each in leaves], labels
        self.x = self.leaves[0]
        self.edges = inputs.new_ones((), requires_grad=True)  # a gate on the edges' covariances
        self.solvers = list(self._solvers()) if any(encoder.mixers[-1].widths[2:]) else []

        with torch.no_grad():
            layers = encoder.layers(operators, encoder.dropout_seeds(operators.graph))
        h = through(layers, torch.cat(self.leaves, 1), self._layer)
        outputs = model.on_nodes(h, operators.backend)
        (self.outputs,) = smoothed(outputs, (float(model.smoothing),), adjacent_in(operators))
        if trained.trend is not None:
            self.outputs = self.outputs + trained.trend.at(self.x)

    def _layer(self, layer: Layer, h: Tensor) -> Tensor:
        bias, scale, shift = layer.affine.detach()
        mix = partial(layer.form, weight=layer.weight.detach())
        y = (self._mixed(mix, h) if any(layer.form.widths[2:]) else mix(h, self.operators)) + bias
        # Through the norm's divisor, a strong cause would have no gradient.
        variance, mean = torch.var_mean(y, 1, correction=0, keepdim=True)
        y = ((y - mean) * (variance.detach() + NORM_EPSILON).rsqrt() * scale + shift).relu()
        return y + h if layer.number else y

    def sensitivity(self, row: int, direction: Tensor) -> Sensitivity:
        score, leaves = self.outputs[row] @ direction.to(self.x), (*self.leaves, self.edges)
        slopes, of_structure, of_labels, of_edges = torch.autograd.grad(
            score, leaves, retain_graph=True, materialize_grads=True
        )
        if self.projection is not None:  # the input was X C
            slopes = slopes @ self.projection.to(slopes).T
        labels = _effect(torch.cat([slopes[:, self.columns :], of_labels], 1), self.labels)
        structure = _effect(of_structure, self.leaves[1].detach()) + float(of_edges)
        return Sensitivity(slopes[:, : self.columns].cpu(), labels, structure)

    def _mixed(self, mix: Callable[[Tensor, Operators], Tensor], h: Tensor) -> Tensor:
        """Kₚ H W is Π Aᵖ X T, where T sums over the whole graph. It is held fixed, like a weight,
        or a node's own features would be credited to all the nodes that resemble it."""
        operators, hops = self.operators, self.operators.parts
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
        for _ in range(operators.covariance_hops.start):
            total = operators.adjacency_matrix.times(total, operators.backend)
        return local + self.edges * of_edges + sum(parts) + (total - total.detach())

    @torch.no_grad()
    def _solvers(self) -> Iterator[Callable[[Tensor], Tensor]]:
        """For each hop, from Π Aᵖ X T to T, by least squares."""
        r, adjacency, backend = self.x, self.operators.adjacency_matrix, self.operators.backend
        for hop in range(self.operators.hops + 1):
            r = adjacency.times(r, backend) if hop else r
            if hop in self.operators.covariance_hops:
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

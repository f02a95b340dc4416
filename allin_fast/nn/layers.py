"""The layers of one pass through a model, the loop over them, and how each plan is carried out."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from allin_kernels.layout import Epilogue, Mixing

from ..core import checks
from ..core.tensors import plus
from ..operators.operators import Operators
from ..ops.backends import for_products, is_sound, kernels
from ..ops.epilogue import epilogue
from ..ops.first_layer import CpuFirstLayer, FirstLayer
from ..ops.gated import fused_gated_layer
from ..ops.input_layer import InputLayer
from ..ops.layer import FusedLayers
from ..ops.sparse import SparseMatrix
from .dropout import from_row
from .forms import Concatenated, Form, Shared
from .plan import Path, Plan
from .precomputed import Precomputed


class Layer(NamedTuple):
    """H ← H + dropout(relu(norm(form(H) + bias))). The first layer's input is not added."""

    number: int
    form: Form
    plan: Plan
    weight: Tensor  # as `Form.gated_weight` returns it
    affine: Tensor  # [3, width]: the bias, and the norm's scale and shift
    seed: Tensor
    dropout: float

    def finish(self, y: Tensor, h: Tensor | None, first_row: int = 0) -> Tensor:
        """Applies the epilogue to the form's output y, whose rows start at `first_row`."""
        residual, seed = h if self.number else None, from_row(self.seed, first_row)
        return epilogue(y, self.affine, residual, seed, self.dropout, self.plan.backend)

    def of_inputs(self, lefts: list[Any], weight: Tensor, first_row: int = 0) -> Tensor:
        """A linear first layer on some rows of its constant inputs, side by side."""
        y = kernels(self.plan.backend).empty(lefts[0].shape[0], weight.shape[1], weight)
        unfilled = Epilogue(y, self.affine, from_row(self.seed, first_row))
        return InputLayer.apply(
            lefts, unfilled, self.dropout, self.plan.backend, self.affine, weight
        )


def through(layers: Sequence[Layer], h: Any, apply: Callable[[Layer, Any], Tensor]) -> Tensor:
    """`apply` computes a layer on a whole graph, on a chunk of rows, or for an explanation."""
    for layer in layers:
        h = apply(layer, h)
    return h


def mixed(
    form: Form,
    plan: Plan,
    h: Tensor | SparseMatrix,
    operators: Operators,
    weight: Tensor | None,
    bias: Tensor | None = None,
) -> Tensor:
    """The form's output plus `bias`, with no epilogue. Without a weight, h is H W already."""
    if isinstance(form, Shared) and plan.path is Path.FUSED:
        gates = form.gates_for(operators)
        return fused_gated_layer(h, weight, gates, bias, form.applied(h, operators))
    y = form(h, operators, weight)
    return y if bias is None else plus(y, bias.to(y.dtype))


class OnWholeGraph:
    """Computes the layers of one pass, in their order, for `through`."""

    def __init__(
        self,
        layers: Sequence[Layer],
        operators: Operators,
        working: torch.dtype,
        context: list[Tensor],
        inputs_key: tuple[Any, ...],
    ) -> None:
        """The columns of `context` are appended to the first layer's input. `inputs_key` names that
        input in the operators' cache, which several models may use."""
        self.operators, self.working, self.context = operators, working, context
        self.inputs_key, self.fused, last = inputs_key, None, layers[-1]
        if last.number and isinstance(last.form, Concatenated) and last.plan.path is Path.FUSED:
            self.fused = self._fused(last)

    def __call__(self, layer: Layer, h: Tensor | SparseMatrix) -> Tensor:
        if layer.plan.path is Path.PRECOMPUTED:
            assert isinstance(h, Tensor)
            return self._precomputed(layer, h)
        h = h.to(self.working) if isinstance(h, Tensor) else h
        weight = layer.weight.to(self.working)
        is_fused = layer.plan.path is Path.FUSED and isinstance(layer.form, Concatenated)
        if not layer.number and is_fused:
            return self._input_layer(layer, h, weight)
        if not layer.number:
            if self.context:
                h = torch.cat([h if isinstance(h, Tensor) else h.to_dense(), *self.context], 1)
            return self._first(layer, mixed(layer.form, layer.plan, h, self.operators, weight))
        assert isinstance(h, Tensor)
        if self.fused is not None:
            return self.fused(h, weight, layer.affine, layer.seed)
        return layer.finish(mixed(layer.form, layer.plan, h, self.operators, weight), h)

    def _fused(self, last: Layer) -> FusedLayers:
        operators, (adjacency, transposed) = self.operators, self.operators.adjacency_matrix
        if last.plan.stores_halves:
            factors = operators.halved_factors()
        else:
            factors = operators.factors_in(self.working)[0]
        segments = None if operators.graph.batching is None else operators.graph.batching.segments
        identity, adjacent, *_ = last.form.widths
        mixing = Mixing(adjacency, factors, operators.parts, identity, adjacent, segments)
        backend = for_products(operators.backend)
        return FusedLayers(mixing, transposed, last.dropout, backend, count=last.number)

    def _first(self, layer: Layer, y: Tensor) -> Tensor:
        self._noted(layer, y)
        return layer.finish(y, None)

    def _noted(self, layer: Layer, y: Tensor) -> Epilogue:
        """Tells the fused layers of the first epilogue, so that they can recompute its output."""
        first = Epilogue(y, layer.affine, layer.seed)
        if self.fused is not None:
            self.fused.follow(first)
        return first

    def _unfilled(self, layer: Layer, like: Tensor) -> Epilogue:
        shape = len(self.operators.x), layer.form.columns
        return self._noted(layer, kernels(self.operators.backend).empty(*shape, like))

    def _input_layer(self, layer: Layer, h: Tensor | SparseMatrix, weight: Tensor) -> Tensor:
        lefts = [h, *(each.to(self.working) for each in self.context)]
        given = lefts, self._unfilled(layer, weight), layer.dropout
        return InputLayer.apply(*given, for_products(layer.plan.backend), layer.affine, weight)

    def _precomputed(self, layer: Layer, h: Tensor) -> Tensor:
        (_, form, plan, weight, affine, seed, dropout), operators = layer, self.operators
        precision = self.working, torch.backends.cuda.matmul.fp32_precision, plan.stores_halves
        key = "precomputed", *self.inputs_key, *form.widths, *precision
        if key not in operators.cache:
            with checks.reusable():
                operators.cache[key] = Precomputed.of(
                    form, h, operators, self.working, plan.stores_halves
                )
        kept, weight = operators.cache[key], weight.to(operators.factors[0].dtype)
        if plan.stores_halves:
            operands = *kept.lefts, *kept.blocks(form, weight)[0]
            return FirstLayer.apply(*operands, affine, seed, dropout)
        products = for_products(plan.backend)
        if plan.backend == "cpu" and self.fused is not None and is_sound(products, "first_layer"):
            blocks, widths = kept.blocks(form, weight)
            given = kept.lefts, widths, self._unfilled(layer, weight), dropout
            return CpuFirstLayer.apply(*given, products, affine, *blocks)
        return self._first(layer, kept.mixed(form, weight, plan.backend))

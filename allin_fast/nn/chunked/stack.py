"""Runs a `LayerStack` by blocks of rows, on a whole graph or on a rank's shard of one.

Only one matrix is as wide as the model. It holds H on the way forward and its gradient on the way
back. Each layer keeps its narrow A H W_A and its small sums, from which a block is recomputed.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from allin_kernels.layout import widest_float

from ...core import memmap
from ...graph.pruning import with_only_rows
from ...operators.operators import Operators
from ...ops import backends
from ...ops.products import gram, linear
from ...ops.sparse import SparseMatrix, rows_of
from ..dropout import dropped, from_row
from ..layers import Layer, through
from ..plan import Path
from ..stack import LayerStack
from .split_layer import SplitLayer, leaf

CHUNK_FLOATS = {"cpu": 2**20, "cuda": 2**26}  # within a CPU's cache; enough to fill a GPU


def row_spans(count: int, width: int, device: torch.device) -> Iterator[slice]:
    return memmap.spans(count, width, CHUNK_FLOATS.get(device.type, CHUNK_FLOATS["cuda"]))


class ChunkedStack:
    """Large matrices stay on the operators' device, perhaps the host. Blocks go to the model's."""

    def __init__(self, encoder: LayerStack, operators: Operators) -> None:
        self.encoder, self.operators, self.ranks = encoder, operators, operators.graph.ranks
        self.device = encoder.affine.device
        self.backend = backends.choose(encoder.backend, self.device, torch.float32)[0]
        inputs, self.context = encoder.first_input(operators), encoder.context(operators)
        is_usable = isinstance(inputs, Tensor) or encoder.mixers[0].is_linear
        self.inputs: Any = inputs if is_usable else inputs.to_dense()  # sparse for a linear layer
        self._pruned: tuple[Tensor, SparseMatrix] | None = None

    def states(self) -> Iterator[Tensor]:
        """The encoder's output, block after block. For use without gradients."""
        work = _Pass(self)
        return (work.output(rows, work.last, work.input(work.last, rows)) for rows in self.spans())

    def backpropagate(
        self, loss_of: Callable[[Tensor, slice], Tensor], scored: Tensor | None = None
    ) -> Tensor:
        """Adds this rank's part of the gradients to `.grad`, and returns its part of the loss.

        `loss_of(h, rows)` gives one block's part of the loss. If it reads only the sorted local
        rows `scored`, the last layer skips the others. All ranks must give `scored`, or none.
        """
        return _Pass(self, scored).backpropagate(loss_of)

    def spans(self) -> Iterator[slice]:
        return row_spans(self.inputs.shape[0], self.encoder.out_channels, self.device)

    def empty(self, width: int) -> Tensor:
        like = self.operators.factors[0]
        return backends.kernels(self.operators.backend).empty(len(like), width, like)

    def adjacency_into(self, scored: Tensor) -> SparseMatrix:
        """A with only the rows `scored`. It is cached by `is`, so all ranks rebuild it at once."""
        if self._pruned is None or self._pruned[0] is not scored:
            self._pruned = scored, with_only_rows(self.operators.adjacency_matrix, scored)
        return self._pruned[1]

    @cached_property
    def precomputed(self) -> tuple[Tensor, list[Tensor]]:
        """A H and Hᵀ F of the first layer, which do not change between steps."""
        operators = self.operators
        factors = self.encoder.mixers[0].used_factors(operators.factors, operators.parts)
        sums = [gram(self.inputs, f, 1, operators.backend)[0].to(self.device) for f in factors]
        propagated = operators.adjacency_matrix.times(self.inputs, operators.backend)
        return propagated, [self.ranks.sum(each) for each in sums]


class _Pass:
    """One pass. The constructor runs all the exchanges, after which each block is independent."""

    def __init__(self, whole: ChunkedStack, scored: Tensor | None = None) -> None:
        self.whole, encoder, operators = whole, whole.encoder, whole.operators
        self.device, self.backend, self.ranks = whole.device, whole.backend, whole.ranks
        self.seeds, self.scored = encoder.dropout_seeds(operators.graph), scored
        self.input_dropout = encoder.input_dropout * encoder.training
        planned = encoder.layers(operators, self.seeds, chunks_on=self.backend)
        self.splits = [SplitLayer(layer, operators.parts) for layer in planned]
        self.layers = [split.layer for split in self.splits]
        self.last, self.is_precomputed = self.layers[-1], planned[0].plan.path is Path.PRECOMPUTED
        self.adjacencies = [operators.adjacency_matrix] * len(self.layers)
        if scored is not None:
            self.adjacencies[-1] = whole.adjacency_into(scored)
        self.state = whole.empty(encoder.out_channels * (len(self.layers) > 1))
        self.propagated: dict[int, Tensor] = {}  # each layer's A H W_A, and later its gradient
        self.is_linear = planned[0].form.is_linear
        if self.is_precomputed or self.is_linear:
            self.splits[0].settle(whole.precomputed[1] if self.is_precomputed else [])
        for layer in self.layers[self.is_precomputed or self.is_linear :]:
            self._exchange(layer)

    def _exchange(self, layer: Layer) -> None:
        """Computes the layer's input, and then A H W_A and the sums, which need all the rows."""
        i, operators, totals = layer.number, self.whole.operators, None
        split, before = self.splits[i], self.layers[max(0, i - 1)]
        narrow = self.whole.empty(split.adjacent.shape[1])
        with torch.no_grad():
            for rows in self.whole.spans():
                h = self.input(before, rows)
                if i:
                    self.state[rows] = h = self.output(rows, before, h)
                narrow[rows], sums = split.send(h, self.factors(layer, rows))
                sums = [each.to(widest_float(self.device)) for each in sums]
                totals = sums if totals is None else list(map(torch.add, totals, sums))
        if not torch.is_grad_enabled():
            self.propagated.clear()
        self.propagated[i] = self.adjacencies[i].times(narrow, operators.backend)
        split.settle([self.ranks.sum(each.float()) for each in totals or ()])

    def input(self, layer: Layer, rows: slice) -> Any:
        """A block of the layer's input. For a later layer, `state` must hold that input now.

        A linear first layer gets a list of matrices, which it never joins.
        """
        if layer.number:
            return self.state[rows].to(self.device)
        h, context = self.whole.inputs, [m[rows].to(self.device) for m in self.whole.context]
        if isinstance(h, Tensor):
            h = h[rows].to(self.device)
        else:
            numbers = torch.arange(rows.start, rows.stop, device=h.rows.values.device)
            h = rows_of(h, numbers).to(self.device)
        h = dropped(h, from_row(self.seeds[-1], rows.start), self.input_dropout, self.backend)
        if self.is_linear:
            return [h, *context]
        return torch.cat([h, *context], 1) if context else h

    def output(self, rows: slice, layer: Layer, h: Any, propagated: Tensor | None = None) -> Tensor:
        i, split = layer.number, self.splits[layer.number]
        if self.is_linear and not i:
            return layer.of_inputs(h, split.identity, rows.start)
        if self.is_precomputed and not i:
            near = self.whole.precomputed[0][rows].to(self.device)
            propagated = linear(near, split.adjacent, self.backend)
        elif propagated is None:
            propagated = self.propagated[i][rows].to(self.device) if split.propagates else h[:, :0]
        factors = self.factors(layer, rows)
        if self.scored is None or layer is not self.last:
            y = split.receive(h, propagated, factors)
        else:  # compute only the scored rows, and put them back, as dropout depends on position
            wanted = self.scored[memmap.within(self.scored, rows)] - rows.start
            picked, propagated, *factors = (
                m.index_select(0, wanted) for m in (h, propagated, *factors)
            )
            y = split.receive(picked, propagated, factors)
            y = y.new_zeros(len(h), y.shape[1]).index_copy_(0, wanted, y)
        return layer.finish(y, h, rows.start)

    def factors(self, layer: Layer, rows: slice) -> list[Tensor]:
        blocks = [f[rows] for f in self.whole.operators.factors]
        used = layer.form.used_factors(blocks, self.whole.operators.parts)
        return [f.to(self.device) for f in used]

    def backpropagate(self, loss_of: Callable[[Tensor, slice], Tensor]) -> Tensor:
        losses = []
        for rows in self.whole.spans():
            h, finish = self._differentiable(self.last, self.input(self.last, rows), rows)
            (loss := loss_of(h, rows)).backward()
            losses.append(loss.detach())
            finish()
        for layer in reversed(self.layers):
            self._send_backward(layer)
            self.splits[layer.number].finish()
        return torch.stack(losses).sum()

    def _differentiable(
        self, layer: Layer, h: Tensor, rows: slice
    ) -> tuple[Tensor, Callable[[], None]]:
        """Returns the output, and a function that overwrites the inputs with their gradients."""
        i = layer.number
        h = leaf(h) if i else h
        propagated = (
            leaf(self.propagated[i][rows].to(self.device)) if i in self.propagated else None
        )

        def finish() -> None:
            if i and h.grad is not None:
                self.state[rows] = h.grad
            if propagated is not None and propagated.grad is not None:
                self.propagated[i][rows] = propagated.grad

        return self.output(rows, layer, h, propagated), finish

    def _send_backward(self, layer: Layer) -> None:
        """Completes the gradient of the layer's input, and takes it through the layer before."""
        i, operators, split = layer.number, self.whole.operators, self.splits[layer.number]
        sum_grads = split.sum_gradients()
        if i not in self.propagated:  # a first layer that exchanged nothing
            return
        sum_grads = [self.ranks.sum(each) for each in sum_grads]
        narrow_grad = self.adjacencies[i].T.times(self.propagated.pop(i), operators.backend)
        for rows in self.whole.spans():
            sent = self.factors(layer, rows), narrow_grad[rows].to(self.device), sum_grads
            with torch.no_grad():
                h = self.input(self.layers[0], rows)
                h = through(self.layers[: max(0, i - 1)], h, partial(self.output, rows))
            if not i:
                split.send_backward(h, *sent, None)
                continue
            h, finish = self._differentiable(self.layers[i - 1], h, rows)
            grad = self.input(layer, rows)
            split.send_backward(h, *sent, grad)
            h.backward(grad)
            finish()

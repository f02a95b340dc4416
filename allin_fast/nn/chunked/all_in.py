"""`AllIn` on one graph, a block of rows at a time and perhaps across ranks, with the same result.

Only one matrix is as wide as the model. It holds H on the way forward and its gradient on the way
back. Each layer keeps its narrow A H W_A and its small sums, from which a block is recomputed.
"""

from collections.abc import Callable, Iterator
from functools import cached_property

import torch
from torch import Tensor

from allin_kernels.layout import widest_float

from ...core import memmap
from ...graph.pruning import with_only_rows
from ...operators.operators import Operators
from ...ops import backends
from ...ops.epilogue import epilogue
from ...ops.products import gram, linear
from ...ops.sparse import SparseMatrix
from ..dropout import dropped, from_row
from ..model import AllIn
from ..schedule import Schedule, choose_schedule
from .split_layer import SplitLayer, leaf

CHUNK_FLOATS = {"cpu": 2**20, "cuda": 2**26}  # within a CPU's cache; enough to fill a GPU


def row_spans(count: int, width: int, device: torch.device) -> Iterator[slice]:
    return memmap.spans(count, width, CHUNK_FLOATS.get(device.type, CHUNK_FLOATS["cuda"]))


class ChunkedAllIn:
    """Large matrices stay with the operators, which may be on the host. Blocks go to the model."""

    def __init__(self, encoder: AllIn, operators: Operators) -> None:
        self.encoder, self.operators, self.ranks = encoder, operators, operators.graph.ranks
        self.device = encoder.affine.device
        self.backend = backends.choose(encoder.backend, self.device, torch.float32)[0]
        self.factors = encoder.mixers[0].used_factors(operators.factors, operators.hops + 1)
        inputs = encoder.first_input(operators)
        if not isinstance(inputs, Tensor):
            entries = inputs.rows.entry_rows(), inputs.rows.columns
            shape = len(operators.x), len(inputs.columns.offsets) - 1
            inputs = inputs.rows.values.new_zeros(shape).index_put_(entries, inputs.rows.values)
        self.inputs: Tensor = inputs
        self._pruned: tuple[Tensor, SparseMatrix] | None = None

    def states(self) -> Iterator[Tensor]:
        """The encoder's output, block after block. For use without gradients."""
        work, last = _Pass(self), self.encoder.num_layers - 1
        return (work.output(last, work.input(last, rows), rows) for rows in self.spans())

    def backpropagate(
        self, loss_of: Callable[[Tensor, slice], Tensor], scored: Tensor | None = None
    ) -> Tensor:
        """Adds this rank's share of the gradients to `.grad`, and returns its share of the loss.

        `loss_of` gives the share of a block of the output. If it reads only the ascending rows
        `scored`, the last layer skips the others. All ranks give them, or none does.
        """
        return _Pass(self, scored).backpropagate(loss_of)

    def spans(self) -> Iterator[slice]:
        return row_spans(len(self.inputs), self.encoder.out_channels, self.device)

    def empty(self, width: int) -> Tensor:
        return backends.kernels(self.operators.backend).empty(len(self.inputs), width, self.inputs)

    def adjacency_into(self, scored: Tensor) -> SparseMatrix:
        """Kept while the same tensor is given, which every rank finds alike."""
        if self._pruned is None or self._pruned[0] is not scored:
            self._pruned = scored, with_only_rows(self.operators.adjacency_matrix, scored)
        return self._pruned[1]

    @cached_property
    def precomputed(self) -> tuple[Tensor, list[Tensor]]:
        """A H and Hᵀ F of the first layer, which do not change between steps."""
        operators = self.operators
        sums = [gram(self.inputs, f, 1, operators.backend)[0].to(self.device) for f in self.factors]
        propagated = operators.adjacency_matrix.times(self.inputs, operators.backend)
        return propagated, [self.ranks.sum(each) for each in sums]


class _Pass:
    """Building it runs the model up to where the last layer's rows no longer need each other."""

    def __init__(self, whole: ChunkedAllIn, scored: Tensor | None = None) -> None:
        self.whole, encoder, operators = whole, whole.encoder, whole.operators
        self.device, self.backend, self.ranks = whole.device, whole.backend, whole.ranks
        self.seeds, self.scored = encoder.dropout_seeds(operators.graph), scored
        self.dropout = encoder.dropout * encoder.training
        self.input_dropout = encoder.input_dropout * encoder.training
        self.layers = [self._layer(i) for i in range(encoder.num_layers)]
        self.is_precomputed = self.layers[0].schedule is Schedule.PRECOMPUTED
        self.adjacencies = [operators.adjacency_matrix] * len(self.layers)
        if scored is not None:
            self.adjacencies[-1] = whole.adjacency_into(scored)
        self.state = whole.empty(encoder.out_channels * (len(self.layers) > 1))
        self.propagated: dict[int, Tensor] = {}  # each layer's A H W_A, and later its gradient
        if self.is_precomputed:
            self.layers[0].settle(whole.precomputed[1])
        for i in range(self.is_precomputed, len(self.layers)):
            self._exchange(i)

    def _layer(self, i: int) -> SplitLayer:
        encoder, operators = self.whole.encoder, self.whole.operators
        mixer = encoder.mixers[i]
        weight = mixer.unshared(mixer.gated_weight() if i else encoder.first_weight(operators))
        is_repeated = not i and encoder.training and not self.input_dropout
        like_h = weight.new_empty(0, len(weight))
        schedule = choose_schedule(
            mixer, operators, like_h, is_repeated=is_repeated, is_chunked=True
        )
        return SplitLayer(mixer, weight, operators.hops + 1, schedule, self.backend)

    def _exchange(self, i: int) -> None:
        """Computes layer i's input, and all that its rows need of each other."""
        layer, operators, totals = self.layers[i], self.whole.operators, None
        narrow = self.whole.empty(layer.local.shape[1])
        with torch.no_grad():
            for rows in self.whole.spans():
                h = self.input(max(0, i - 1), rows)
                if i:
                    self.state[rows] = h = self.output(i - 1, h, rows)
                narrow[rows], sums = layer.send(h, self.factors(rows))
                sums = [each.to(widest_float(self.device)) for each in sums]
                totals = sums if totals is None else list(map(torch.add, totals, sums))
        if not torch.is_grad_enabled():
            self.propagated.clear()
        self.propagated[i] = self.adjacencies[i].times(narrow, operators.backend)
        layer.settle([self.ranks.sum(each.float()) for each in totals or ()])

    def input(self, i: int, rows: slice) -> Tensor:
        """Of the first layer, or of the one whose input `state` now holds."""
        if i:
            return self.state[rows].to(self.device)
        h = self.whole.inputs[rows].to(self.device)
        if not self.input_dropout:
            return h
        return dropped(h, from_row(self.seeds[-1], rows.start), self.input_dropout, self.backend)

    def output(self, i: int, h: Tensor, rows: slice, propagated: Tensor | None = None) -> Tensor:
        layer, seed = self.layers[i], from_row(self.seeds[i], rows.start)
        if self.is_precomputed and not i:
            near = self.whole.precomputed[0][rows].to(self.device)
            propagated = linear(near, layer.local, self.backend)
        elif propagated is None:
            propagated = self.propagated[i][rows].to(self.device)
        factors, affine = self.factors(rows), self.whole.encoder.affine[i]
        if self.scored is None or layer is not self.layers[-1]:
            y = layer.receive(h, propagated, factors)
        else:  # the rows go back to their places, on which their dropout depends
            own = self.scored[memmap.within(self.scored, rows)] - rows.start
            h_own, propagated, *factors = (
                m.index_select(0, own) for m in (h, propagated, *factors)
            )
            y = layer.receive(h_own, propagated, factors)
            y = y.new_zeros(len(h), y.shape[1]).index_copy_(0, own, y)
        return epilogue(y, affine, h if i else None, seed, self.dropout, self.backend)

    def factors(self, rows: slice) -> list[Tensor]:
        return [f[rows].to(self.device) for f in self.whole.factors]

    def backpropagate(self, loss_of: Callable[[Tensor, slice], Tensor]) -> Tensor:
        last, losses = len(self.layers) - 1, []
        for rows in self.whole.spans():
            h, finish = self._differentiable(last, self.input(last, rows), rows)
            (loss := loss_of(h, rows)).backward()
            losses.append(loss.detach())
            finish()
        for i in range(last, -1, -1):
            self._send_backward(i)
            self.layers[i].finish()
        return torch.stack(losses).sum()

    def _differentiable(self, i: int, h: Tensor, rows: slice) -> tuple[Tensor, Callable[[], None]]:
        """Layer i's output, and what stores its inputs' gradients over the inputs themselves."""
        h = leaf(h) if i else h
        propagated = (
            leaf(self.propagated[i][rows].to(self.device)) if i in self.propagated else None
        )

        def finish() -> None:
            if h.grad is not None:
                self.state[rows] = h.grad
            if propagated is not None and propagated.grad is not None:
                self.propagated[i][rows] = propagated.grad

        return self.output(i, h, rows, propagated), finish

    def _send_backward(self, i: int) -> None:
        """Completes the gradient of layer i's input, and takes it through the layer before."""
        layer, operators = self.layers[i], self.whole.operators
        sum_grads = layer.sum_gradients()
        if self.is_precomputed and not i:
            return
        sum_grads = [self.ranks.sum(each) for each in sum_grads]
        narrow_grad = self.adjacencies[i].T.times(self.propagated.pop(i), operators.backend)
        for rows in self.whole.spans():
            sent = self.factors(rows), narrow_grad[rows].to(self.device), sum_grads
            with torch.no_grad():
                h = self.input(0, rows)
                for earlier in range(i - 1):
                    h = self.output(earlier, h, rows)
            if not i:
                layer.send_backward(h, *sent, None)
                continue
            (h, finish), grad = self._differentiable(i - 1, h, rows), self.input(i, rows)
            layer.send_backward(h, *sent, grad)
            h.backward(grad)
            finish()

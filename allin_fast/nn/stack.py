"""Layers on prepared operators: the base class of the paper's model and the default network."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..core import checks
from ..graph.base import GraphLike
from ..operators.operators import Operators
from ..ops.sparse import SparseMatrix
from .dropout import dropped, from_row
from .encoder import Encoder
from .forms import Form
from .layers import Layer, OnWholeGraph, through
from .plan import Plan, plan_layer


class LayerStack(Encoder):
    """A subclass gives the forms, and says what the first layer takes."""

    walk_length: int

    def _stack(self, forms: list[Form], dropout: float, input_dropout: float) -> None:
        self.dropout = checks.probability("dropout", dropout)
        self.input_dropout = checks.probability("input_dropout", input_dropout)
        self.mixers: Any = nn.ModuleList(forms)
        # For each layer: its bias, and the norm's scale and shift.
        self.affine = nn.Parameter(torch.empty(len(forms), 3, self.out_channels))
        self._reset_affine()

    def _reset_affine(self) -> None:
        with torch.no_grad():
            self.affine.zero_()[:, 1] = 1

    def forward(
        self,
        x: Tensor,
        edge_index: Any,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        ptr: Tensor | None = None,
        edge_attr: Tensor | None = None,
    ) -> Tensor:
        """Encode the nodes.

        Args:
            x: Features, [num_nodes, d]. With `Operators`, the very tensor that was prepared.
            edge_index: [2, num_edges], a sparse matrix, a `Graph` or `Operators`. The last two
                already hold the next three arguments, and `Operators` hold `edge_attr` too.
            edge_weight: [num_edges].
            batch: [num_nodes], each node's graph. Without it or `ptr`, the edges tell the graphs.
            ptr: [num_graphs + 1], where each graph's nodes start and stop.
            edge_attr: Edge features, [num_edges, e].

        Returns:
            Node states, [num_nodes, hidden_channels].

        Raises:
            ValueError: As for `prepare`.

        Examples:
            >>> AllIn(hidden_channels=20)(x, graph).shape
            torch.Size([30, 20])
        """
        operators = self.prepare(
            x, edge_index, edge_weight=edge_weight, batch=batch, ptr=ptr, edge_attr=edge_attr
        )
        working, result = operators.dtypes(x)
        seeds = self.dropout_seeds(operators.graph)
        layers = self.layers(operators, seeds, is_reused=operators is edge_index)
        inputs = self.first_input(operators)
        inputs = dropped(inputs, seeds[-1], self.input_dropout * self.training, operators.backend)
        constants = self.context(operators), (self.walk_length, self.seed)
        h = through(layers, inputs, OnWholeGraph(layers, operators, working, *constants))
        return operators.graph.unsort_rows(h).to(result)

    def plans(
        self, operators: Operators, is_reused: bool = True, chunks_on: str | None = None
    ) -> list[Plan]:
        """How each layer is computed. `is_reused` says that later steps bring these operators."""
        is_repeated = self.training and is_reused and not self.input_dropout
        inputs, plan = self.first_input(operators), partial(plan_layer, chunks_on=chunks_on)
        first = plan(self.mixers[0], operators, inputs, is_repeated=is_repeated)
        return [first, *[plan(self.mixers[-1], operators)] * (len(self.mixers) - 1)]

    def layers(
        self,
        operators: Operators,
        seeds: list[Tensor],
        is_reused: bool = True,
        chunks_on: str | None = None,
    ) -> list[Layer]:
        """The layers of one pass. `seeds` come from `dropout_seeds`."""
        wide = torch.promote_types(operators.factors[0].dtype, torch.float32)
        affines, dropout = self.affine.to(wide).unbind(), self.dropout * self.training
        weights = [self.first_weights(operators, affines[0])]
        weights += [(self.mixers[i].gated_weight(), affines[i]) for i in range(1, len(affines))]
        planned = zip(self.mixers, self.plans(operators, is_reused, chunks_on), strict=True)
        return [Layer(i, *each, *weights[i], seeds[i], dropout) for i, each in enumerate(planned)]

    def dropout_seeds(self, graph: GraphLike) -> list[Tensor]:
        """One seed for each layer's dropout, and then one for the input's, if it has any."""
        device, drops = self.affine.device, self.training and self.dropout
        draw = partial(torch.randint, 2**31) if drops else torch.zeros
        seeds = [draw([len(self.mixers)], dtype=torch.int64, device=device)]
        if self.training and self.input_dropout:
            seeds.append(torch.randint(2**31, [1], device=device))
        return [seed for each in seeds for seed in from_row(each, graph.row_offset).unbind()]

    def _warm(self, operators: Operators) -> None:
        self.first_input(operators)

    def first_input(self, operators: Operators) -> Tensor | SparseMatrix:
        """The first layer's input before dropout. It is cached with the operators."""
        key = "inputs", self.walk_length, self.seed
        if key not in operators.cache:
            # Later calls reuse it, so its gradient mode follows the factors', and not the caller's.
            with (
                checks.reusable(),
                torch.set_grad_enabled(operators.factors[0].requires_grad),
                torch.autocast(operators.x.device.type, enabled=False),
            ):
                x = self._build_inputs(operators)
                operators.cache[key] = SparseMatrix.from_tensor(x) if x.is_sparse else x
        return operators.cache[key]

    def _build_inputs(self, operators: Operators) -> Tensor:
        raise NotImplementedError

    def context(self, operators: Operators) -> list[Tensor]:
        """The first layer's further columns, which are dense and are never dropped."""
        return []

    def first_weights(self, operators: Operators, affine: Tensor) -> tuple[Tensor, Tensor]:
        """The first layer's weight and affine, as they apply to `first_input` and `context`."""
        raise NotImplementedError

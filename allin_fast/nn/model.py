"""The ALL-IN encoder: node states of one width from features of any width."""

from functools import partial
from os import PathLike
from typing import Any

import torch
from torch import Tensor, nn

from allin_kernels.layout import Epilogue, Mixing

from ..core import checks
from ..graph.base import GraphLike
from ..operators.factors import projected
from ..operators.operators import Operators
from ..ops.backends import for_products, kernels
from ..ops.epilogue import epilogue
from ..ops.first_layer import CpuFirstLayer, FirstLayer
from ..ops.join import join
from ..ops.layer import Stack, residual_layers
from ..ops.sparse import SparseMatrix
from .dropout import dropped, from_row
from .encoder import Encoder
from .mixer import Mixer
from .schedule import Schedule, choose_schedule, stores_halves
from .walks import return_probabilities


class AllIn(Encoder):
    """Layers over {I, A, K₀ … Kₖ} on H₀ = [X C, random-walk encoding].

    Each layer ends in bias, layer norm, ReLU and dropout, with a residual from the second on.

    Args:
        hidden_channels: The width of every layer, and of the output.
        num_layers: The number of layers.
        hops: Covariances are built for A⁰ … A^hops.
        projection_dim: The width of C. None gives the expected operator and takes X itself as
            input, which ties the model to the first features that it is given.
        combine: "concat" of one slice for each operator; "sum" with learned gates; or "shared",
            a gated sum in which A and the covariances share one weight.
        scale: "frobenius" gives each graph's Kₚ unit norm; "none" leaves it; "whitened" evens out
            its leading components.
        dropout: The probability of dropping a hidden value in training.
        walk_length: The width of the structural encoding; 0 for none.
        edge_operators: Add hops + 1 operators built from `edge_attr`.
        seed: Determines C for features of every width. None takes one from torch's generator.
        backend: "auto", "triton", "cpu" or "torch".
        operators: The operators to use, some of the letters "IAK".
        input_dropout: The probability of dropping an input feature in training.

    Raises:
        ValueError: A setting is out of range.

    Example:
        >>> model = AllIn(hidden_channels=20)
        >>> model(x, edge_index).shape == model(x[:, :3], edge_index).shape
        True
    """

    def __init__(
        self,
        *,
        hidden_channels: int = 320,
        num_layers: int = 3,
        hops: int = 2,
        projection_dim: int | None = 512,
        combine: str = "concat",
        scale: str = "frobenius",
        dropout: float = 0.5,
        walk_length: int = 16,
        edge_operators: bool = False,
        seed: int | None = None,
        backend: str = "auto",
        operators: str = "IAK",
        input_dropout: float = 0.0,
    ) -> None:
        super().__init__(hops, projection_dim, scale, backend, operators, edge_operators)
        self.out_channels = width = checks.whole_number("hidden_channels", hidden_channels, 1)
        self.num_layers = checks.whole_number("num_layers", num_layers, 1)
        self.walk_length = checks.whole_number("walk_length", walk_length, 0)
        self.dropout = checks.probability("dropout", dropout)
        self.input_dropout = checks.probability("input_dropout", input_dropout)

        first = -1 if projection_dim is None else projection_dim + walk_length
        self.mixers: Any = nn.ModuleList(
            Mixer(width if i else first, width, hops, combine, operators, edge_operators)
            for i in range(num_layers)
        )
        # For each layer: its bias, and the norm's scale and shift.
        self.affine = nn.Parameter(torch.empty(num_layers, 3, width))
        self._reset_affine()
        self.redraw(seed)

    def _reset_affine(self) -> None:
        with torch.no_grad():
            self.affine.zero_()[:, 1] = 1

    def reset_parameters(self) -> None:
        """Draw new weights, and keep the same C."""
        for mixer in self.mixers:
            mixer.reset_parameters()
        self._reset_affine()
        self.projection_seed.fill_(self.seed)  # `to_empty` leaves it unset

    @staticmethod
    def from_pretrained(name: str | PathLike[str] = "v1") -> Encoder:
        """Load a pre-trained encoder.

        Args:
            name: A shipped encoder, whose weights never change, or a folder from `pretrain`.

        Returns:
            A module in eval mode, with `prepare`, `forward` and `out_channels`. It first brings
            each graph's features to a common scale.

        Raises:
            ValueError: There is no such encoder, or its file is damaged.

        Example:
            >>> AllIn.from_pretrained()(x, edge_index).shape
            torch.Size([30, 256])
        """
        from .pretrained import load

        return load(name)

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
            batch: [num_nodes], each node's graph. Without it or `ptr`, all nodes are one graph.
            ptr: [num_graphs + 1], where each graph's nodes start and stop.
            edge_attr: Edge features, [num_edges, e].

        Returns:
            Node states, [num_nodes, hidden_channels].

        Raises:
            ValueError: As for `prepare`.

        Example:
            >>> AllIn(hidden_channels=20)(x, graph).shape
            torch.Size([30, 20])
        """
        operators = self.prepare(
            x, edge_index, edge_weight=edge_weight, batch=batch, ptr=ptr, edge_attr=edge_attr
        )
        working, result = operators.dtypes(x)
        dropout = self.dropout if self.training else 0.0
        seeds = self.dropout_seeds(operators.graph)
        affine = self.affine.to(torch.promote_types(working, torch.float32)).unbind()
        rest, is_reused = list(self.mixers)[1:], operators is edge_index
        h, first = self._first_layer(operators, working, affine[0], seeds, dropout, is_reused)
        if self._is_fused(operators, h):
            adjacency, transposed = operators.adjacency_matrix
            is_halved = stores_halves(rest[0], operators, working)
            factors = operators.halved_factors() if is_halved else operators.factors_in(working)[0]
            mixing = Mixing(adjacency, factors, self.hops + 1, *rest[0].widths[:2])
            layers = [(m.weight.to(working), affine[i], seeds[i]) for i, m in enumerate(rest, 1)]
            stack = Stack(mixing, transposed, dropout, for_products(operators.backend))
            h = residual_layers(h, first, layers, stack)
        else:
            del first
            for i, mixer in enumerate(rest, 1):
                h = epilogue(
                    mixer(h, operators), affine[i], h, seeds[i], dropout, operators.backend
                )
        return operators.graph.unsort_rows(h).to(result)

    def dropout_seeds(self, graph: GraphLike) -> list[Tensor]:
        """For the dropout after each layer, and then for that on the input, if there is any."""
        device, drops = self.affine.device, self.training and self.dropout
        draw = partial(torch.randint, 2**31) if drops else torch.zeros
        seeds = [draw([self.num_layers], dtype=torch.int64, device=device)]
        if self.training and self.input_dropout:
            seeds.append(torch.randint(2**31, [1], device=device))
        return [seed for each in seeds for seed in from_row(each, graph.row_offset).unbind()]

    def _is_fused(self, operators: Operators, h: Tensor) -> bool:
        """Whether there are later layers, and each is one op."""
        schedule = choose_schedule(self.mixers[-1], operators, h, is_residual=True)
        return self.num_layers > 1 and schedule is Schedule.FUSED

    def _first_layer(
        self,
        operators: Operators,
        working: torch.dtype,
        affine: Tensor,
        seeds: list[Tensor],
        dropout: float,
        is_reused: bool,
    ) -> tuple[Tensor, Epilogue | None]:
        """Its output, and what would give that again, if y was formed."""
        mixer, weight, backend = self.mixers[0], self.first_weight(operators), operators.backend
        inputs = self.first_input(operators)
        if self.training and self.input_dropout:
            inputs = dropped(inputs, seeds[-1], self.input_dropout, backend)
        is_repeated = self.training and is_reused and not self.input_dropout
        schedule = choose_schedule(mixer, operators, inputs, is_repeated=is_repeated)
        if schedule is Schedule.PRECOMPUTED:
            is_halved = stores_halves(mixer, operators, working)
            precision = working, torch.backends.cuda.matmul.fp32_precision, is_halved
            key = "precomputed", self.walk_length, self.seed, *mixer.widths, *precision
            if key not in operators.cache:
                with checks.reusable():
                    operators.cache[key] = mixer.precompute(inputs, operators, working, is_halved)
            kept, weight = operators.cache[key], weight.to(operators.factors[0].dtype)
            if is_halved:
                products = *kept.lefts, *mixer.blocks_for(kept, weight)[0]
                return FirstLayer.apply(*products, affine, seeds[0], dropout), None
            if backend == "cpu" and self._is_fused(operators, weight):
                blocks, widths = mixer.blocks_for(kept, weight)
                y = kernels(backend).empty(len(operators.x), mixer.columns, weight)
                first = Epilogue(y, affine, seeds[0])
                given = kept.lefts, widths, first, dropout, for_products(backend)
                return CpuFirstLayer.apply(*given, affine, *blocks), first
            y = mixer.on_precomputed(kept, weight, backend)
        else:
            inputs = inputs.to(working) if isinstance(inputs, Tensor) else inputs
            y = mixer(inputs, operators, weight.to(working))
        return epilogue(y, affine, None, seeds[0], dropout, backend), Epilogue(y, affine, seeds[0])

    def _check(self, x: Tensor, operators: Operators) -> None:
        super()._check(x, operators)
        if self.projection_dim is None:
            self.mixers[0].materialize(x.shape[1] + self.walk_length)
            known = self.mixers[0].weight.shape[0] - self.walk_length
            if x.shape[1] != known:
                raise ValueError(
                    f"x has {x.shape[1]} columns, but with projection_dim=None this model is tied "
                    f"to the {known} that it first saw"
                )

    def _warm(self, operators: Operators) -> None:
        self.first_input(operators)

    def first_input(self, operators: Operators) -> Tensor | SparseMatrix:
        """H₀, except that X stands for X C where it is narrower. Kept with the operators."""
        key = "inputs", self.walk_length, self.seed
        if key not in operators.cache:
            # It outlives this call, so it is built as the factors were, whatever the mode is now.
            with (
                checks.reusable(),
                torch.set_grad_enabled(operators.factors[0].requires_grad),
                torch.autocast(operators.x.device.type, enabled=False),
            ):
                operators.cache[key] = self._build_inputs(operators)
        return operators.cache[key]

    def _build_inputs(self, operators: Operators) -> Tensor | SparseMatrix:
        dtype, c, backend = operators.factors[0].dtype, operators.projection, operators.backend
        x = operators.sorted_x().to(dtype, copy=operators.x.is_inference())
        if c is not None and c.shape[0] >= c.shape[1]:
            x = projected(x, c.to(dtype), backend)[0]
        if self.walk_length:
            walks = return_probabilities(
                operators.graph, self.walk_length, self.seed, dtype, backend
            )
            x = torch.cat([x, walks.to_sparse()], 1) if x.is_sparse else join([x, walks], backend)
        return SparseMatrix.from_tensor(x) if x.is_sparse else x

    def first_weight(self, operators: Operators) -> Tensor:
        """(X C) W = X (C W)"""
        weight, c = self.mixers[0].gated_weight(), operators.projection
        if c is None or c.shape[0] >= c.shape[1]:
            return weight
        with torch.autocast(weight.device.type, enabled=False):
            if not self.walk_length:
                return (weight.T @ c.to(weight).T).T  # column-major, as a GPU's kernels read it
            for_features, for_walks = weight.split([c.shape[1], self.walk_length])
            return torch.cat([c.to(weight) @ for_features, for_walks])

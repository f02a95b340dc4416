"""What encoders share: a seed for C, and preparing and checking their operators."""

from typing import Any

import torch
from torch import Tensor, nn

from ..core import checks
from ..graph.base import GraphLike
from ..graph.graph import Graph
from ..migrations.pickles import upgraded
from ..operators.operators import Operators, check_settings
from ..operators.projection import resolve_seed
from .config import EncoderConfig
from .rescaling import RescaledOperators
from .tracing import refuse_onnx


class Encoder(nn.Module):
    projection_seed: Tensor
    out_channels: int
    config: EncoderConfig  # of one that was built for pre-training
    rescales = False  # whether `prepare` first brings each graph's features to a common scale
    takes_edges = False  # whether it uses `edge_attr` even without `edge_operators`

    def __init__(
        self,
        hops: int,
        projection_dim: int | None,
        scale: str,
        backend: str,
        operators: str,
        edge_operators: bool,
    ) -> None:
        super().__init__()
        check_settings(hops, projection_dim, scale, backend)
        if not operators or not set(operators) <= set("IAK"):
            raise ValueError(f"operators must be some of the letters I, A and K, not {operators!r}")
        self.hops, self.projection_dim, self.scale = hops, projection_dim, scale
        self.edge_operators, self.backend = edge_operators, backend
        self.register_buffer("projection_seed", torch.tensor(0))

    def redraw(self, seed: int | None) -> None:
        """Use another C from now on.

        Args:
            seed: Determines C. None takes one from torch. Operators that were prepared earlier
                need `redraw` with that seed.

        Examples:
            >>> model = AllIn(hidden_channels=20)
            >>> operators = model.prepare(x, graph)
            >>> model.redraw(7)
            >>> model(x, operators.redraw(7)).shape
            torch.Size([30, 20])
        """
        self.seed = resolve_seed(seed)
        self.projection_seed.fill_(self.seed)

    def prepare(
        self,
        x: Tensor,
        edge_index: Any,
        *,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        ptr: Tensor | None = None,
        edge_attr: Tensor | None = None,
        projection: Tensor | None = None,
    ) -> Operators:
        """Compute, once, all that depends only on the graph and its features.

        Args:
            x: Features, [num_nodes, d].
            edge_index: [2, num_edges], a sparse matrix, a `Graph` or `Operators`. The last two
                already hold the next three arguments, and `Operators` hold `edge_attr` too.
            edge_weight: [num_edges].
            batch: [num_nodes], each node's graph. Without it or `ptr`, the edges tell the graphs.
            ptr: [num_graphs + 1], where each graph's nodes start and stop.
            edge_attr: Edge features, [num_edges, e].
            projection: Your own C, [d, projection_dim].

        Returns:
            The `Operators` for `model(x, operators)`.

        Raises:
            ValueError: A shape or an id is wrong, or `x` has NaN; or the given `Operators` are of
                other features or settings.

        Examples:
            >>> model = AllIn(hidden_channels=20)
            >>> model(x, model.prepare(x, edge_index)).shape
            torch.Size([30, 20])
        """
        refuse_onnx()
        if isinstance(edge_index, Operators):
            checks.not_given(
                "Operators",
                edge_weight=edge_weight,
                batch=batch,
                ptr=ptr,
                edge_attr=edge_attr,
                projection=projection,
            )
            operators = edge_index
        else:
            checks.float_matrix("x", x, None, None)
            if isinstance(graph := edge_index, GraphLike):
                checks.not_given("Graph", edge_weight=edge_weight, batch=batch, ptr=ptr)
            else:
                graphs: Any = "auto" if batch is None else batch
                graph = Graph(edge_index, len(x), edge_weight=edge_weight, batch=graphs, ptr=ptr)
            self.seed = int(self.projection_seed)  # DDP may have replaced it with rank 0's
            operators = self._kind_of_operators()(
                x,
                graph,
                hops=self.hops,
                projection_dim=self.projection_dim,
                scale=self.scale,
                seed=self.seed,
                projection=projection,
                edge_attr=edge_attr,
                backend=self.backend,
            )
        self._check(x, operators)
        self._warm(operators)
        return operators

    def _kind_of_operators(self) -> type[Operators]:
        return RescaledOperators if self.rescales else Operators

    def _warm(self, operators: Operators) -> None:
        """Computes what this encoder keeps with its operators."""

    def _check(self, x: Tensor, operators: Operators) -> None:
        if x is not operators.x:
            raise ValueError(
                "x is not the tensor that was prepared: pass operators.x, or prepare x"
            )
        operators.require_unmodified()
        settings = {name: getattr(self, name) for name in ("hops", "projection_dim", "scale")}
        operators.require_settings(self.backend, **settings)
        checks.fits_weights(x, self.projection_seed)
        if operators.seed is not None and self.projection_dim is not None:
            checks.same_setting("seed", self.seed, operators.seed, "Operators")
        if operators.edge_attr is not None and not self.edge_operators:
            raise ValueError("edge_attr needs a model built with edge_operators=True")
        if self.rescales and not isinstance(operators, RescaledOperators):
            raise ValueError("a pre-trained encoder scales its features, so use its own prepare()")

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgraded("Encoder", state))

    def _load_from_state_dict(self, *arguments: Any) -> None:
        super()._load_from_state_dict(*arguments)
        self.seed = int(self.projection_seed)

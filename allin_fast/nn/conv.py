"""The covariance layer for PyTorch Geometric models."""

from typing import Any, Literal, NoReturn, Self

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch_geometric.nn import GCNConv, MessagePassing

from ..core import checks
from ..graph.graph import Graph
from ..operators.operators import Operators, check_settings, checked_features
from ..operators.projection import EDGE_STREAM, NODE_STREAM, draw, resolve_seed
from ..ops.sparse import SparseMatrix
from .forms import SHARED_HOPS, SHARED_SCALE, counts_of, form_named, shared_rank
from .layers import mixed
from .plan import plan_layer
from .tracing import as_one_op, is_recorded

Auto = Literal["auto"]


class FusedCovarianceConv(MessagePassing):
    """A replacement for `GCNConv`, over the node itself, A and the covariances K₀ … Kₖ.

    Given edges or a `Graph`, the layer builds the covariances from its own input. Given
    `Operators`, it uses theirs. K sums over all the nodes of a graph, so on a batch it must be
    told `batch`, directly or inside a `Graph`.

    Args:
        in_channels: The width of the input, or -1 to take it from the first one.
        out_channels: The width of the output.
        hops: Covariances are built for A⁰ … A^hops. "auto" is 4 for "shared", and otherwise 2.
        projection_dim: The width of the random projection C. None gives the mean over C. "auto" is
            512, except that "shared" takes 8 for 17 to 128 input channels, and otherwise 16.
        combine: "shared" is b + g X W₀ + Σₒ gₒ O X W with learned gates, the one to try first.
            "sum" has a weight for each operator, and "concat" a slice of the output for each.
        scale: "frobenius" gives each graph's Kₚ unit norm, and "none" leaves it as it is.
            "whitened" evens out its leading components, and stops gradients from flowing through
            K. "auto" is "whitened" for "shared", and otherwise "frobenius".
        edge_dim: The width of `edge_attr`, which gives hops + 1 more operators.
        bias: Add a learned bias.
        seed: Determines C. None takes one from torch's generator.
        backend: "auto", "triton", "cpu" or "torch".
        improved, add_self_loops, normalize, flow: As in `GCNConv`.
        cached: Accepted, and caches nothing. Hold a `Graph` instead.

    Raises:
        ValueError: A setting is out of range.
        TypeError: `in_channels` is a pair, as for bipartite edges.

    Examples:
        >>> FusedCovarianceConv(8, 16, combine="shared")(x, edge_index).shape
        torch.Size([30, 16])
    """

    projection: Tensor | None
    edge_projection: Tensor | None
    projection_seed: Tensor
    _rank_follows_width = False
    _undrawn: int | None = None  # the seed, while the layer is on the meta device

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        hops: int | Auto = "auto",
        projection_dim: int | Auto | None = "auto",
        combine: str = "sum",
        scale: str = "auto",
        edge_dim: int | None = None,
        bias: bool = True,
        seed: int | None = None,
        backend: str = "auto",
        improved: bool = False,
        cached: bool = False,
        add_self_loops: bool | None = None,
        normalize: bool = True,
        flow: str = "source_to_target",
        aggr: str = "add",
    ) -> None:
        super().__init__(aggr=checks.one_of("aggr", aggr, ("add", "sum")), flow=flow)
        is_shared = combine == "shared"
        self._rank_follows_width = is_shared and projection_dim == "auto"
        hops = (SHARED_HOPS if is_shared else 2) if hops == "auto" else hops
        projection_dim = 512 if projection_dim == "auto" else projection_dim
        scale = (SHARED_SCALE if is_shared else "frobenius") if scale == "auto" else scale
        check_settings(hops, projection_dim, scale, backend)
        if isinstance(in_channels, tuple):
            raise TypeError("a covariance needs one set of nodes; for bipartite edges use SAGEConv")
        if in_channels != -1:
            checks.whole_number("in_channels", in_channels, 1)
        if self._rank_follows_width:
            projection_dim = shared_rank(in_channels)
        if edge_dim is not None:
            checks.whole_number("edge_dim", edge_dim, 1)
        self.in_channels = in_channels
        self.out_channels = checks.whole_number("out_channels", out_channels, 1)
        self.hops, self.projection_dim, self.combine = hops, projection_dim, combine
        self.scale, self.edge_dim, self.backend = scale, edge_dim, backend
        self.improved, self.cached, self.normalize = improved, cached, normalize
        self.add_self_loops = normalize if add_self_loops is None else add_self_loops

        counts = counts_of("IAK", hops + 1, edge_dim is not None)
        self.mixer = form_named(combine)(in_channels, out_channels, counts)
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None
        self.register_buffer("projection_seed", torch.tensor(0))
        self.register_buffer("projection", None)
        self.register_buffer("edge_projection", None)
        self.redraw(seed)

    @classmethod
    def from_gcn(cls, conv: GCNConv, **settings: Any) -> Self:
        """Take over a trained `GCNConv`, as a layer with combine="shared".

        Args:
            conv: It is left as it is.
            **settings: Arguments that `GCNConv` lacks, such as `hops` or `seed`.

        Returns:
            A layer that gives the output of `conv` until it is trained further.

        Raises:
            TypeError: `conv` is no `GCNConv`.
            ValueError: It has no weights yet, or does not sum its messages.

        Examples:
            >>> from torch_geometric.nn import GCNConv
            >>> gcn = GCNConv(8, 16)
            >>> conv = FusedCovarianceConv.from_gcn(gcn)
            >>> torch.allclose(conv(x, edge_index), gcn(x, edge_index), atol=1e-5)
            True
        """
        if not isinstance(conv, GCNConv):
            raise TypeError(f"from_gcn takes a GCNConv, not {type(conv).__name__}")
        if is_lazy(weight := conv.lin.weight):
            raise ValueError("this GCNConv has no weights yet: call it once first")
        names = "improved", "cached", "add_self_loops", "normalize", "flow", "aggr"
        kept = {name: getattr(conv, name) for name in names}
        kept["bias"] = conv.bias is not None
        layer = cls(weight.shape[1], len(weight), combine="shared", **kept, **settings).to(weight)
        with torch.no_grad():
            layer.mixer.weight.zero_()[:, len(weight) :] = weight.T
            layer.mixer.gates[1:].zero_()[0] = 1
            if conv.bias is not None:
                layer.bias.copy_(conv.bias)
        return layer.train(conv.training)

    def reset_parameters(self) -> None:
        """Draw new weights, and keep the same C."""
        super().reset_parameters()
        self.mixer.reset_parameters()
        if self.bias is not None:
            nn.init.zeros_(self.bias)
        if self._undrawn is not None:
            self.redraw(self._undrawn)

    def redraw(self, seed: int | None) -> None:
        """Draw another C. Nothing else changes it.

        Args:
            seed: Determines C, [in_channels, projection_dim]. None takes one from torch.

        Examples:
            >>> conv = FusedCovarianceConv(8, 16)
            >>> conv.redraw(7)
            >>> torch.equal(conv.projection, Operators(x, graph, seed=7).projection)
            True
        """
        seed, weight = resolve_seed(seed), self.mixer.weight
        self.projection_seed.fill_(seed)
        self._undrawn = seed if self.projection_seed.is_meta else None
        if self.projection_dim is None:
            return
        with checks.reusable():
            c = draw(seed, NODE_STREAM, max(0, self.in_channels), self.projection_dim)
            self.projection = c.to(weight.device, weight.dtype)
            if self.edge_dim is not None:
                c = draw(seed, EDGE_STREAM, self.edge_dim, self.projection_dim)
                self.edge_projection = c.to(weight.device, weight.dtype)

    def forward(
        self,
        x: Tensor,
        edge_index: Any,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        ptr: Tensor | None = None,
        edge_attr: Tensor | None = None,
    ) -> Tensor:
        """Apply the layer.

        Args:
            x: [num_nodes, in_channels], or [B, num_nodes, in_channels] for B signals on one graph.
            edge_index: [2, num_edges], a sparse matrix, a `Graph` or `Operators`. The last two
                already hold the next three arguments, and `Operators` hold `edge_attr` too.
            edge_weight: [num_edges].
            batch: [num_nodes], each node's graph. Without it or `ptr`, all nodes are one graph.
            ptr: [num_graphs + 1], where each graph's nodes start and stop.
            edge_attr: Edge features, [num_edges, edge_dim].

        Returns:
            Shaped like `x`, with `out_channels` columns.

        Raises:
            ValueError: A shape or an id is wrong, or an argument conflicts with a prepared object.
            TypeError: `x` is not floating point, or `batch` was passed as `edge_weight`.

        Examples:
            >>> FusedCovarianceConv(8, 16)(torch.stack([x, -x]), graph).shape
            torch.Size([2, 30, 16])
        """
        if is_recorded() and isinstance(edge_index, Tensor):
            inputs = {"x": x, "edge_index": edge_index, "edge_weight": edge_weight}
            return self._recorded(inputs | {"batch": batch, "ptr": ptr, "edge_attr": edge_attr})
        if isinstance(x, Tensor) and x.dim() == 3:
            rest = edge_index, edge_weight, batch, ptr, edge_attr
            return torch.stack([self.forward(signal, *rest) for signal in x])
        checks.float_matrix("x", x, None, None)
        if edge_attr is not None and self.edge_dim is None:
            raise ValueError("edge_attr needs a layer built with edge_dim")
        if self.in_channels == -1:
            self._materialize(x.shape[1])
        checks.fits_weights(x, self.mixer.weight)
        if x.shape[1] != self.in_channels:
            raise ValueError(f"x has {x.shape[1]} columns, but in_channels={self.in_channels}")

        operators = self._operators(x, edge_index, edge_weight, batch, ptr, edge_attr)

        def layer(h: Tensor) -> Tensor:
            form, sparse = self.mixer, operators.sparse_x
            given = sparse if sparse is not None and form.weight.dtype == h.dtype else h
            plan = plan_layer(form, operators, given)
            return mixed(form, plan, given, operators, form.gated_weight(), self.bias)

        return operators.apply(x, layer)

    def _recorded(self, inputs: dict[str, Tensor | None]) -> Tensor:
        if self.in_channels == -1:
            raise ValueError("this layer has no weights yet: call it once before tracing it")
        names = "in_channels", "out_channels", "hops", "projection_dim", "combine", "scale"
        settings = {name: getattr(self, name) for name in (*names, "edge_dim", "backend")}
        settings |= self._graph_settings()
        return _as_one_op(self, settings | {"bias": self.bias is not None, "seed": 0}, inputs)

    def __prepare_scriptable__(self) -> NoReturn:
        raise NotImplementedError(
            "torch.jit.script cannot compile FusedCovarianceConv: use torch.export.export, "
            "torch.jit.trace or torch.compile"
        )

    def _graph_settings(self) -> dict[str, Any]:
        names = "add_self_loops", "normalize", "improved", "flow"
        return {name: getattr(self, name) for name in names}

    def _operators(
        self,
        x: Tensor,
        edges: Any,
        edge_weight: Tensor | None,
        batch: Tensor | None,
        ptr: Tensor | None,
        edge_attr: Tensor | None,
    ) -> Operators:
        settings = self._graph_settings()
        is_prepared = isinstance(edges, Graph | Operators)
        if is_prepared:
            checks.not_given("prepared graph", edge_weight=edge_weight, batch=batch, ptr=ptr)
            graph = edges if isinstance(edges, Graph) else edges.graph
            assert isinstance(graph, Graph)
            for name, value in settings.items():
                checks.same_setting(name, value, getattr(graph, name), "Graph")
        else:
            graph = Graph(edges, len(x), edge_weight=edge_weight, batch=batch, ptr=ptr, **settings)

        if isinstance(edges, Operators):
            checks.not_given("Operators", edge_attr=edge_attr)
            edges.require_settings(self.hops, self.projection_dim, self.scale, self.backend)
            self._check_edge_width(edges.edge_attr)
            if self.explain:
                raise ValueError("Operators are fixed, so they cannot be explained: pass the edges")
            return edges

        if self.explain:
            # The mask must reach the covariances too, so it scales A itself.
            ones = x.new_ones(graph.num_edges, 1)
            graph = graph.masked(self.explain_message(ones, graph.num_nodes)[:, 0])
        edge_attr = checked_features(x, edge_attr, graph, check_values=False)
        is_whole = graph.batching is None and self.backend in ("auto", "cpu")
        sparse_x = SparseMatrix.if_sparse(x) if is_whole else None
        # On a prepared graph nothing waits for the GPU, and NaN passes through as in GCNConv.
        if not is_prepared:
            checks.finite("x", x if sparse_x is None else sparse_x.rows.values)
            if edge_attr is not None:
                checks.finite("edge_attr", edge_attr)
        self._check_edge_width(edge_attr)
        return Operators.from_projections(
            x,
            graph,
            (self.projection, self.edge_projection),
            edge_attr=edge_attr,
            hops=self.hops,
            scale=self.scale,
            backend=self.backend,
            sparse_x=sparse_x,
        )

    def _check_edge_width(self, edge_attr: Tensor | None) -> None:
        if edge_attr is not None and edge_attr.shape[1] != self.edge_dim:
            width = edge_attr.shape[1]
            raise ValueError(f"edge_attr has {width} columns, but edge_dim={self.edge_dim}")

    def _materialize(self, in_channels: int) -> None:
        self.in_channels = checks.whole_number("the width of x", in_channels, 1)
        if self._rank_follows_width:
            self.projection_dim = shared_rank(in_channels)
        self.mixer.materialize(in_channels)
        self.redraw(int(self.projection_seed) if self._undrawn is None else self._undrawn)

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:
        stored = state.get(prefix + "mixer.weight")
        if self.in_channels == -1 and stored is not None and not is_lazy(stored):
            self._materialize(stored.shape[0])
        super()._load_from_state_dict(state, prefix, *rest)
        if prefix + "projection_seed" in state:
            self._undrawn = None


_as_one_op = as_one_op("conv", FusedCovarianceConv)

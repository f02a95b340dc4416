"""The covariance layer for PyTorch Geometric models."""

from typing import Any, Literal, NoReturn, Self

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch_geometric.nn import GCNConv, MessagePassing

from ..core import checks
from ..graph.graph import Graph
from ..migrations.pickles import upgraded_layer
from ..operators.operators import Operators, check_settings
from ..operators.projection import EDGE_STREAM, NODE_STREAM, draw, resolve_seed
from ..operators.summary import Summary
from .conv_call import on_edges, on_graph, on_operators, on_pair
from .forms import SHARED_HOPS, SHARED_SCALE, counts_of, form_named, shared_rank
from .tracing import as_one_op, is_recorded, refuse_onnx

Auto = Literal["auto"]
Pair = tuple[Tensor, Tensor]  # for the sources and the targets


class FusedCovarianceConv(MessagePassing):
    """A replacement for `GCNConv`: Y = b + g X W₀ + g A X W + Σₚ gₚ Kₚ X W, with learned gates g.

    Given edges or a `Graph`, the layer builds the covariances K₀ … Kₖ from its own input, for each
    graph of a batch. Given `Operators`, it uses theirs.

    Args:
        in_channels: The width of the input, or -1 to take it from the first one. For two sets of
            nodes it may be a pair, with the widths of the sources and of the targets.
        out_channels: The width of the output.
        hops: Covariances are built for A⁰ … A^hops. "auto" is 4 for "shared" and otherwise 2, but
            1 with `track_running_stats`.
        projection_dim: The width of the random projection C. None gives the mean over C. "auto" is
            512, except that "shared" takes 8 for 17 to 128 input channels, and otherwise 16.
        combine: "shared" is the equation above. "sum" has a weight for each operator, and "concat"
            a slice of the output for each.
        scale: "frobenius" gives each graph's Kₚ unit norm, and "none" leaves it as it is.
            "whitened" evens out its leading components, and stops gradients from flowing through
            K. "auto" is "whitened" for "shared", and otherwise "frobenius".
        edge_dim: The width of `edge_attr`, which gives hops + 1 more operators.
        track_running_stats: As in `BatchNorm`, keep a summary of K in training and use it in eval
            mode, where a node's output then depends only on its neighbourhood. It is for training
            on sampled parts of one graph.
        bias: Add a learned bias.
        seed: Determines C. None takes one from torch's generator.
        backend: "auto", "triton", "cpu" or "torch".
        improved, add_self_loops, normalize, flow: As in `GCNConv`.
        cached: Accepted, and caches nothing. Hold a `Graph` instead.

    Raises:
        ValueError: A setting is out of range.

    Examples:
        >>> FusedCovarianceConv(8, 16)(x, edge_index).shape
        torch.Size([30, 16])
    """

    projection: Tensor | None
    edge_projection: Tensor | None
    projection_seed: Tensor
    pair_channels: Tensor | None  # `in_channels` if it is a pair, for a lazy layer to load
    summaries: nn.ModuleList  # with track_running_stats: of the nodes' K, and of the edges' K
    _rank_follows_width = False
    _undrawn: int | None = None  # the seed, while the layer is on the meta device

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        *,
        hops: int | Auto = "auto",
        projection_dim: int | Auto | None = "auto",
        combine: str = "shared",
        scale: str = "auto",
        edge_dim: int | None = None,
        track_running_stats: bool = False,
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
        given = {"hops": hops, "projection_dim": projection_dim, "scale": scale}
        self._automatic = tuple(name for name in given if is_shared and given[name] == "auto")
        if hops == "auto":  # a sampler gives each layer one hop, as GCNConv takes
            hops = 1 if track_running_stats else SHARED_HOPS if is_shared else 2
        projection_dim = 512 if projection_dim == "auto" else projection_dim
        scale = (SHARED_SCALE if is_shared else "frobenius") if scale == "auto" else scale
        check_settings(hops, projection_dim, scale, backend)
        if track_running_stats and scale == "none":
            raise ValueError(
                "track_running_stats cannot estimate K at scale='none', where it grows with n"
            )
        widths = _both(in_channels)
        if len(widths) != 2:
            raise ValueError(f"in_channels must be one width or two, not {in_channels!r}")
        for width in set(widths) - {-1}:
            checks.whole_number("in_channels", width, 1)
        if self._rank_follows_width:
            projection_dim = shared_rank(widths[0])
        if edge_dim is not None:
            checks.whole_number("edge_dim", edge_dim, 1)
        self.in_channels = widths[0] if widths[0] == widths[1] else widths
        self.out_channels = checks.whole_number("out_channels", out_channels, 1)
        self.hops, self.projection_dim, self.combine = hops, projection_dim, combine
        self.scale, self.edge_dim, self.backend = scale, edge_dim, backend
        self.improved, self.cached, self.normalize = improved, cached, normalize
        # This stays None by default, as PyG refuses a layer that has True between two node types.
        self.add_self_loops, self.track_running_stats = add_self_loops, track_running_stats

        counts = counts_of("IAK", hops + 1, edge_dim is not None)
        rows = -1 if -1 in widths else max(widths)  # the narrower set uses only the first rows
        self.mixer = form_named(combine)(rows, out_channels, counts)
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None
        self.register_buffer("projection_seed", torch.tensor(0))
        self.register_buffer("projection", None)
        self.register_buffer("edge_projection", None)
        self.register_buffer("pair_channels", None)
        self.redraw(seed)

    @classmethod
    def from_gcn(cls, conv: GCNConv, **settings: Any) -> Self:
        """Take over a trained `GCNConv`.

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
        """Draw new weights and forget any running summary, but keep the same C."""
        super().reset_parameters()
        self.mixer.reset_parameters()
        if self.bias is not None:
            nn.init.zeros_(self.bias)
        if self._undrawn is not None:
            self.redraw(self._undrawn)
        self._forget()

    def _forget(self) -> None:
        if self.track_running_stats:
            source, weight = _both(self.in_channels)[0], self.mixer.weight
            features = [] if is_lazy(weight) else filter(None, (source, self.edge_dim))
            about = source, self.hops, self.projection_dim, self.scale
            with checks.reusable():
                found = nn.ModuleList(Summary(each, *about) for each in features)
                self.summaries = found.to(weight.device, weight.dtype)

    def redraw(self, seed: int | None) -> None:
        """Draw another C, and forget any running summary. Nothing else changes C.

        Args:
            seed: Determines C, [in_channels, projection_dim]. None takes one from torch.

        Examples:
            >>> conv = FusedCovarianceConv(8, 16)
            >>> conv.redraw(7)
            >>> torch.equal(conv.projection, FusedCovarianceConv(8, 4, seed=7).projection)
            True
        """
        seed, weight = resolve_seed(seed), self.mixer.weight
        self.projection_seed.fill_(seed)
        self._undrawn = seed if self.projection_seed.is_meta else None
        widths = source, target = _both(self.in_channels)
        with checks.reusable():
            if source != target and -1 not in widths:
                self.pair_channels = torch.tensor(widths, device=weight.device)
            if self.projection_dim is not None:
                c = draw(seed, NODE_STREAM, max(0, source), self.projection_dim)
                self.projection = c.to(weight.device, weight.dtype)
            if self.projection_dim is not None and self.edge_dim is not None:
                c = draw(seed, EDGE_STREAM, self.edge_dim, self.projection_dim)
                self.edge_projection = c.to(weight.device, weight.dtype)
        self._forget()

    def forward(
        self,
        x: Tensor | Pair,
        edge_index: Any,
        edge_weight: Tensor | None = None,
        batch: Tensor | Pair | None = None,
        ptr: Tensor | Pair | None = None,
        edge_attr: Tensor | None = None,
    ) -> Tensor:
        """Apply the layer.

        Args:
            x: [num_nodes, in_channels], or [B, num_nodes, in_channels] for B signals on one graph.
                For edges between two sets of nodes, it is a pair: the sources' and the targets'.
            edge_index: [2, num_edges], a sparse matrix, a `Graph` or `Operators`. The last two
                already hold the next three arguments, and `Operators` hold `edge_attr` too.
            edge_weight: [num_edges].
            batch: [num_nodes], each node's graph. Without it or `ptr`, each run of rows that no
                edge leaves is a graph, as in PyG's batches. Of a pair, the targets' is used.
            ptr: [num_graphs + 1], where each graph's nodes start and stop.
            edge_attr: Edge features, [num_edges, edge_dim].

        Returns:
            Shaped like `x`, or like the targets' part of it, with `out_channels` columns.

        Raises:
            ValueError: A shape or an id is wrong, or an argument conflicts with a prepared object.
            TypeError: `x` is not floating point, or `batch` was passed as `edge_weight`.

        Examples:
            >>> FusedCovarianceConv(8, 16)(torch.stack([x, -x]), graph).shape
            torch.Size([2, 30, 16])
        """
        # PyG's heterogeneous models give a pair for every argument that is about nodes.
        batch, ptr = (each[1] if isinstance(each, tuple) else each for each in (batch, ptr))
        of_graph: dict[str, Any] = {"edge_weight": edge_weight, "batch": batch, "ptr": ptr}
        if is_recorded():
            refuse_onnx()
            if isinstance(edge_index, Tensor):
                edges = {"edge_index": edge_index, "edge_attr": edge_attr}
                return self._recorded(x, edges | of_graph)
        if isinstance(x, Tensor) and x.dim() == 3:
            rest = edge_index, edge_weight, batch, ptr, edge_attr
            return torch.stack([self.forward(signal, *rest) for signal in x])
        if edge_attr is not None and self.edge_dim is None:
            raise ValueError("edge_attr needs a layer built with edge_dim")
        self._check_widths(x)

        if isinstance(x, Tensor) and isinstance(edge_index, Graph | Operators):
            checks.not_given("prepared graph", **of_graph)
            graph = edge_index if isinstance(edge_index, Graph) else edge_index.graph
            for name, value in self.graph_settings.items():
                checks.same_setting(name, value, getattr(graph, name), "Graph")
            if isinstance(edge_index, Graph):
                return on_graph(self, x, edge_index, edge_attr, checks_values=False)
            checks.not_given("Operators", edge_attr=edge_attr)
            self._check_operators(edge_index)
            return on_operators(self, x, edge_index)
        if batch is None and not self.track_running_stats:
            of_graph["batch"] = "auto"
        if isinstance(x, Tensor):
            return on_edges(self, x, edge_index, edge_attr, **of_graph)
        return on_pair(self, x, edge_index, edge_attr, **of_graph)

    def _recorded(self, x: Tensor | Pair, inputs: dict[str, Tensor | None]) -> Tensor:
        if is_lazy(self.mixer.weight):
            raise ValueError("this layer has no weights yet: call it once before tracing it")
        if self.track_running_stats and self.training:
            raise ValueError("a trace cannot update the running summary: call eval() first")
        names = "in_channels", "out_channels", "hops", "projection_dim", "combine", "scale"
        more = "edge_dim", "backend", "track_running_stats"
        settings = {name: getattr(self, name) for name in (*names, *more)}
        settings |= self.graph_settings | {"bias": self.bias is not None, "seed": 0}
        nodes = {"x": x} if isinstance(x, Tensor) else {"x": x[1], "source": x[0]}
        return _as_one_op(self, settings, nodes | inputs)

    def __prepare_scriptable__(self) -> NoReturn:
        raise NotImplementedError(
            "torch.jit.script cannot compile FusedCovarianceConv: use torch.export.export, "
            "torch.jit.trace or torch.compile"
        )

    @property
    def graph_settings(self) -> dict[str, Any]:
        """The arguments of a `Graph` that suits this layer."""
        loops = self.normalize if self.add_self_loops is None else self.add_self_loops
        settings = {"normalize": self.normalize, "improved": self.improved, "flow": self.flow}
        return settings | {"add_self_loops": loops}

    def _check_operators(self, operators: Operators) -> None:
        """They overrule the settings that were left to "auto", as far as there are gates."""
        if self.explain:
            raise ValueError("Operators are fixed, so they cannot be explained: pass the edges")
        if self.track_running_stats:
            raise ValueError(
                "Operators are of a whole graph, so track_running_stats needs the edges"
            )
        names = [n for n in ("hops", "projection_dim", "scale") if n not in self._automatic]
        names += ["hops"] * (operators.hops > self.hops)
        operators.require_settings(self.backend, **{name: getattr(self, name) for name in names})
        self.check_edge_width(operators.edge_attr)

    def check_edge_width(self, edge_attr: Tensor | None) -> None:
        if edge_attr is not None and edge_attr.shape[1] != self.edge_dim:
            width = edge_attr.shape[1]
            raise ValueError(f"edge_attr has {width} columns, but edge_dim={self.edge_dim}")

    def _check_widths(self, x: Tensor | Pair) -> None:
        is_pair = isinstance(x, tuple) and len(x) == 2
        matrices: Any = x if is_pair else [x]
        for i, each in enumerate(matrices):
            checks.float_matrix(f"x[{i}]" if is_pair else "x", each, None, None)
            checks.fits_weights(each, self.mixer.weight)
        widths = _both(x.shape[1] if isinstance(x, Tensor) else (x[0].shape[1], x[1].shape[1]))
        if widths == (own := _both(self.in_channels)):
            return
        if any(wanted not in (-1, found) for wanted, found in zip(own, widths, strict=True)):
            found = widths if is_pair else widths[0]
            raise ValueError(f"x has {found} columns, but in_channels={self.in_channels}")
        self._materialize(*widths)

    def _materialize(self, source: int, target: int) -> None:
        checks.whole_number("the width of x", min(source, target), 1)
        self.in_channels = source if source == target else (source, target)
        if self._rank_follows_width:
            self.projection_dim = shared_rank(source)
        self.mixer.materialize(max(source, target))
        self.redraw(int(self.projection_seed) if self._undrawn is None else self._undrawn)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgraded_layer(state))

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:
        stored, gates = state.get(prefix + "mixer.weight"), state.get(prefix + "mixer.gates")
        if stored is not None and not is_lazy(stored):
            is_summed = gates is not None and stored.shape[1] == len(gates) * self.out_channels
            if is_summed and self.combine == "shared" and len(gates) > 2:
                raise RuntimeError(
                    f"{prefix}mixer.weight is of a summed layer, and this one is shared. To load "
                    'it, build the layer with combine="sum".'
                )
            if is_lazy(self.mixer.weight):
                widths = state.get(prefix + "pair_channels")
                self._materialize(*_both(len(stored) if widths is None else widths.tolist()))
        super()._load_from_state_dict(state, prefix, *rest)
        if prefix + "projection_seed" in state:
            self._undrawn = None


def _both(channels: Any) -> tuple[int, int]:
    """The widths of the sources and of the targets."""
    return tuple(channels) if isinstance(channels, tuple | list) else (channels, channels)


_as_one_op = as_one_op("conv", FusedCovarianceConv)

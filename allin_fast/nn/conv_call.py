"""One call of `FusedCovarianceConv`, from its checked arguments to its output."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..core import checks
from ..core.tensors import dense
from ..graph.bipartite import Bipartite
from ..graph.edges import incoming_mean
from ..graph.graph import Graph
from ..operators.operators import Operators, checked_features
from ..ops import backends
from ..ops.dispatch import is_plain_eager
from ..ops.sparse import SparseMatrix, product
from ..ops.whiten import fits_cache
from .layers import mixed
from .plan import plan_layer
from .running import on_summaries, track

if TYPE_CHECKING:
    from .conv import FusedCovarianceConv as Conv


def on_edges(
    conv: "Conv", x: Tensor, edges: Any, edge_attr: Tensor | None, **of_graph: Any
) -> Tensor:
    """`of_graph` holds the `edge_weight`, `batch` and `ptr` of a `Graph`."""
    graph = Graph(edges, len(x), **of_graph, **conv.graph_settings)
    is_alone = _dominant(graph, x, conv.mixer.columns)
    if is_alone is None or edge_attr is not None or conv.explain:
        return on_graph(conv, x, graph, edge_attr, checks_values=True)
    parts = (is_alone, ~is_alone)
    alone, others = (on_graph(conv, x[rows], graph.subgraph(rows), None, True) for rows in parts)
    before = int(is_alone.byte().argmax())
    return torch.cat([others[:before], alone, others[before:]])


def _dominant(graph: Graph, x: Tensor, columns: int) -> Tensor | None:
    """The nodes of a large graph among crumbs, which would lose its fused kernels in a batch."""
    batching, width = graph.batching, max(x.shape[1], columns)
    if batching is None or batching.order is not None or fits_cache(len(x) * width):
        return None
    if x.layout != torch.strided or not is_plain_eager(x):
        return None
    size, largest = batching.sizes.max(0)
    is_dominant = 2 * int(size) > len(x) and not fits_cache(int(size) * width)
    return batching.graph_of == largest if is_dominant else None


def on_graph(
    conv: "Conv", x: Tensor, graph: Graph, edge_attr: Tensor | None, checks_values: bool
) -> Tensor:
    """Without `checks_values` nothing waits for a GPU, and NaN passes through as in GCNConv."""
    if (mask := _mask(conv, x, graph.num_edges, graph.num_nodes)) is not None:
        graph = graph.masked(mask)  # so that it reaches the covariances too
    edge_attr = checked_features(x, edge_attr, graph, check_values=False)
    sparse_x = _if_sparse(conv, x, graph)
    if checks_values:
        checks.finite("x", x if sparse_x is None else sparse_x.rows.values)
        if edge_attr is not None:
            checks.finite("edge_attr", edge_attr)
    return _layer(conv, x, None, graph, edge_attr, sparse_x)


def on_pair(
    conv: "Conv", x: tuple[Tensor, Tensor], edges: Any, edge_attr: Tensor | None, **of_graph: Any
) -> Tensor:
    """The usual layer on the targets, with A X_source as their features. I takes their own."""
    if isinstance(edges, Graph | Operators):
        raise TypeError("a prepared graph has one set of nodes, so with a pair x pass the edges")
    if conv.flow != "source_to_target":
        raise ValueError(
            f"a pair x is (sources, targets), so flip the edges in place of {conv.flow=}"
        )
    (source, target), dtype = x, torch.promote_types(x[0].dtype, torch.float32)
    if source.dtype != target.dtype and torch.float64 in (source.dtype, target.dtype):
        raise TypeError(f"x[0] is {source.dtype}, but x[1] is {target.dtype}")
    between = Bipartite(edges, (len(source), len(target)), **of_graph)
    device, count = between.edges.device, between.edges.shape[1]
    given: list[tuple[str, Tensor, int | None]] = [("x[0]", source, None), ("x[1]", target, None)]
    if edge_attr is not None:
        edge_attr = edge_attr[:, None] if edge_attr.dim() == 1 else edge_attr
        given.append(("edge_attr", edge_attr, count))
    for name, matrix, rows in given:
        checks.float_matrix(name, matrix, rows, device)
        checks.finite(name, matrix)

    backend = backends.choose(conv.backend, device, dtype)[0]
    mask = _mask(conv, source, count, None)
    gathering = between.gathering(conv.normalize, mask, dtype)
    gathered = gathering.times(dense(source).to(dtype), backend)
    if edge_attr is not None:  # each target's mean, on its loop
        means = incoming_mean(between.edges[1], len(target), mask, dtype)
        edge_attr = means.times(edge_attr.to(dtype), backend)
    sparse_x = _if_sparse(conv, gathered, between.targets)
    out = _layer(conv, gathered, target, between.targets, edge_attr, sparse_x)
    return out.to(backends.dtypes(backend, target)[1])


def on_operators(
    conv: "Conv", x: Tensor, operators: Operators, x_target: Tensor | None = None
) -> Tensor:
    def layer(h: Tensor) -> Tensor:
        form, sparse, weight = conv.mixer, operators.sparse_x, conv.mixer.gated_weight()
        given = sparse if sparse is not None and weight.dtype == h.dtype else h
        plan = plan_layer(form, operators, given)
        if x_target is None:
            return mixed(form, plan, given, operators, weight, conv.bias)
        inputs = operators.graph.sort_rows(dense(x_target)).to(h.dtype), given
        pairs = zip(inputs, weight.tensor_split(form.widths[:1], 1), strict=True)
        backend = backends.for_products(operators.backend)
        z = torch.cat([product(each, w[: each.shape[1]], backend) for each, w in pairs], 1)
        return mixed(form, plan, z, operators, None, conv.bias)

    return operators.apply(x, layer)


def _if_sparse(conv: "Conv", x: Tensor, graph: Graph) -> SparseMatrix | None:
    is_whole = graph.batching is None and conv.backend in ("auto", "cpu")
    return SparseMatrix.if_sparse(x) if is_whole else None


def _mask(conv: "Conv", x: Tensor, edges: int, nodes: int | None) -> Tensor | None:
    """What one of PyG's explainers has set for each edge."""
    return conv.explain_message(x.new_ones(edges, 1), nodes)[:, 0] if conv.explain else None


def _layer(
    conv: "Conv",
    x: Tensor,
    x_target: Tensor | None,
    graph: Graph,
    edge_attr: Tensor | None,
    sparse_x: SparseMatrix | None,
) -> Tensor:
    conv.check_edge_width(edge_attr)
    if conv.track_running_stats:
        if not conv.training:
            return on_summaries(conv, x, x_target, graph, edge_attr)
        track(conv, x, graph, edge_attr)
    operators = Operators.from_projections(
        x,
        graph,
        (conv.projection, conv.edge_projection),
        edge_attr=edge_attr,
        hops=conv.hops,
        scale=conv.scale,
        backend=conv.backend,
        sparse_x=sparse_x,
    )
    return on_operators(conv, x, operators, x_target)

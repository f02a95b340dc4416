"""With `track_running_stats`, a layer updates its summaries in training and uses them in eval."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..core.tensors import dense, plus
from ..graph.graph import Graph
from ..ops import backends
from ..ops.products import linear

if TYPE_CHECKING:
    from .conv import FusedCovarianceConv as Conv


@torch.no_grad()
def track(conv: "Conv", x: Tensor, graph: Graph, edge_attr: Tensor | None) -> None:
    if graph.batching is not None:
        raise ValueError(
            "track_running_stats=True takes every batch as a part of one graph, so it cannot "
            "train with a batch vector. Leave out one of the two."
        )
    backend = backends.choose(conv.backend, x.device, x.dtype)[0]
    with torch.autocast(x.device.type, enabled=False):
        h = _widened(x, graph)
        for summary, features, c in _summarised(conv, h, graph, edge_attr, backend):
            summary.update(features, h, c, graph, backend)


def on_summaries(
    conv: "Conv", x: Tensor, x_target: Tensor | None, graph: Graph, edge_attr: Tensor | None
) -> Tensor:
    backend = backends.choose(conv.backend, x.device, x.dtype)[0]
    form, parts, result = conv.mixer, conv.hops + 1, backends.dtypes(backend, x)[1]
    with torch.autocast(x.device.type, enabled=False):
        h = own = _widened(x, graph)
        weight, adjacency = form.gated_weight().to(h.dtype), graph.adjacency(h.dtype)
        if x_target is not None:  # the narrower set of a pair counts as padded with zeros
            own = pad(_widened(x_target, graph), (0, len(weight) - x_target.shape[1]))
        factors, sums = [], []
        for summary, features, c in _summarised(conv, h, graph, edge_attr, backend):
            factors.append(summary.factors(features, c, adjacency, backend))
            sums.append(pad(summary.sums.to(h.dtype), (0, 0, 0, len(weight) - h.shape[1])))

        def propagated(w: Tensor) -> Tensor:
            return adjacency.times(linear(h, w[: h.shape[1]], backend), backend)

        factors, sums = form.used_factors(factors, parts), form.used_factors(sums, parts)
        out = form.from_sums(own, propagated, factors, sums, weight, parts, backend)
    return graph.unsort_rows(out if conv.bias is None else plus(out, conv.bias)).to(result)


def _widened(x: Tensor, graph: Graph) -> Tensor:
    return graph.sort_rows(dense(x)).to(torch.promote_types(x.dtype, torch.float32))


def _summarised(
    conv: "Conv", h: Tensor, graph: Graph, edge_attr: Tensor | None, backend: str
) -> list[tuple[Any, Tensor, Tensor | None]]:
    """The summary, the features and the C of the nodes, and of the edges if they have any."""
    found = [(conv.summaries[0], h, conv.projection)]
    if edge_attr is not None:
        means = graph.edge_mean(h.dtype).times(edge_attr.to(h.dtype), backend)
        found.append((conv.summaries[1], means, conv.edge_projection))
    return found

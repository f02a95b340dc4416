"""Every form in which PyG users pass edges, as one checked list."""

from typing import Any

import torch
from torch import Tensor

from ..core import checks
from ..core.memmap import spans
from ..core.tensors import is_transformed, sum_by
from ..ops.sparse import SparseMatrix


def edge_list(
    edge_index: Any, num_nodes: int, edge_weight: Tensor | None, flow: str
) -> tuple[Tensor, Tensor | None]:
    """Returns edges [2, E] with sources in row 0, perhaps not a copy, and any weights [E]."""
    checks.one_of("flow", flow, ("source_to_target", "target_to_source"))
    if _is_matrix(edge_index):
        if edge_weight is not None:
            raise ValueError("a sparse matrix holds its own weights, so edge_weight must be None")
        edge_index, edge_weight = matrix_entries(edge_index, num_nodes)
    edges = _checked_ids(edge_index, num_nodes)
    if edge_weight is not None:
        edge_weight = _checked_weights(edge_weight, edges, num_nodes)
    return edges if flow == "source_to_target" else edges.flip(0), edge_weight


def edges_between(
    edge_index: Any, sizes: tuple[int, int], edge_weight: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """As `edge_list`, from one set of nodes to another. `sizes` counts the sources and targets."""
    if _is_matrix(edge_index) and edge_weight is None:
        if (shape := [edge_index.size(0), edge_index.size(1)]) != [sizes[1], sizes[0]]:
            raise ValueError(
                f"the adjacency has shape {shape}, but there are {sizes[1]} targets and "
                f"{sizes[0]} sources"
            )
        edge_index, edge_weight = matrix_entries(edge_index)
    edges, weights = edge_list(edge_index, max(sizes), edge_weight, "source_to_target")
    for name, ids, count in zip(("source", "target"), edges, sizes, strict=True):
        if len(ids) and (highest := int(ids.max())) >= count:
            raise ValueError(
                f"edge_index has the {name} {highest}, which is out of range for {count} {name}s"
            )
    return edges.long(), weights


def is_learnable(source: Any) -> bool:
    """Whether an `edge_weight` or a sparse matrix requires a gradient."""
    return source.requires_grad if isinstance(source, Tensor) else source.requires_grad()


def present_weights(source: Any) -> Tensor:
    """The current weights [E] of an `edge_weight` or a sparse matrix that `edge_list` accepted."""
    weights = matrix_entries(source, source.size(0))[1] if _is_matrix(source) else source
    assert weights is not None
    return weights.flatten()


def undirected(
    edges: Tensor, num_nodes: int, weights: Tensor | None = None, features: Tensor | None = None
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Drops the loops, and gives each connected pair one edge in each direction.

    Weights add within a direction, and the larger direction wins. Features are averaged.
    """
    is_kept = edges[0] != edges[1]
    source, target = edges[:, is_kept].long()
    keys = source.minimum(target) * num_nodes + source.maximum(target)
    pairs, pair = keys.unique(return_inverse=True)
    upper = torch.stack([pairs // num_nodes, pairs % num_nodes])
    weights, features = (None if each is None else each[is_kept] for each in (weights, features))
    values = merged(pair, source < target, len(pairs), weights, features)
    weights, features = (None if each is None else torch.cat([each, each]) for each in values)
    return torch.cat([upper, upper.flip(0)], 1), weights, features


def merged(
    pair: Tensor, way: Tensor, pairs: int, weights: Tensor | None, features: Tensor | None
) -> tuple[Tensor | None, Tensor | None]:
    """Each pair's weight and features, from its edges in both directions."""
    if weights is not None:
        direction = 2 * pair + way
        totals = sum_by(direction, weights, 2 * pairs)
        totals = totals.masked_fill(direction.bincount(minlength=len(totals)) == 0, -torch.inf)
        weights = totals.view(-1, 2).amax(1)
    if features is not None:
        features = sum_by(pair, features, pairs) / pair.bincount()[:, None]
    return weights, features


def incoming_mean(
    target: Tensor, num_nodes: int, mask: Tensor | None, dtype: torch.dtype
) -> SparseMatrix:
    """[nodes, edges]: averages over each node's incoming edges, which `mask` then scales."""
    shares = target.bincount()[target].to(dtype).reciprocal()
    shares = shares if mask is None else shares * mask
    edge = torch.arange(len(target), device=target.device)
    return SparseMatrix.from_entries(target, edge, shares, (num_nodes, len(target)))


def degree_factors(degree: Tensor) -> Tensor:
    """D^-½, and 0 for a degree of 0."""
    if not (torch.compiler.is_compiling() or is_transformed()) and (degree < 0).any():
        raise ValueError(
            "a node has a negative degree (the sum of its incoming edge weights), which cannot be "
            "normalised. Use normalize=False, or pass signed values as edge_attr."
        )
    return degree.where(degree > 0, 1).rsqrt() * (degree > 0)


def _is_matrix(edges: Any) -> bool:
    if isinstance(edges, Tensor):
        return edges.layout != torch.strided
    return type(edges).__name__ == "SparseTensor"  # torch-sparse is optional


def matrix_entries(matrix: Any, num_nodes: int | None = None) -> tuple[Tensor, Tensor | None]:
    """As in PyG, a matrix's rows are the targets."""
    if isinstance(matrix, Tensor):
        coalesced = matrix.to_sparse_coo().coalesce()
        shape, (target, source), values = matrix.shape, coalesced.indices(), coalesced.values()
    else:
        shape, (target, source, values) = matrix.sizes(), matrix.coo()
    if num_nodes is not None and list(shape) != [num_nodes, num_nodes]:
        raise ValueError(f"the adjacency has shape {list(shape)}, but there are {num_nodes} nodes")
    if values is not None and not values.is_floating_point():
        values = values.float()
    return torch.stack([source, target]), values


def _checked_ids(edge_index: Any, num_nodes: int) -> Tensor:
    if not isinstance(edge_index, Tensor):
        raise TypeError(f"edge_index must be a tensor, not {type(edge_index).__name__}")
    if edge_index.dim() != 2 or edge_index.shape[0] != 2:
        is_transposed = edge_index.dim() == 2 and edge_index.shape[1] == 2
        raise ValueError(
            f"edge_index must have shape [2, edges], not {list(edge_index.shape)}"
            + ("; transpose it" if is_transposed else "")
        )
    if not checks.is_integer(edge_index):
        raise TypeError(f"edge_index must hold integers, not {edge_index.dtype}")
    plain = edge_index.as_tensor() if hasattr(edge_index, "as_tensor") else edge_index  # EdgeIndex
    edges = plain if plain.dtype == torch.int32 else plain.long()
    for span in spans(edges.shape[1], 2) if edges.numel() else ():
        lowest, highest = torch.stack(edges[:, span].aminmax()).tolist()
        if lowest < 0 or highest >= num_nodes:
            raise ValueError(
                f"edge_index has the node id {lowest if lowest < 0 else highest}, which is out of "
                f"range for {num_nodes} nodes numbered from 0"
            )
    return edges


def _checked_weights(edge_weight: Tensor, edges: Tensor, num_nodes: int) -> Tensor:
    if not isinstance(edge_weight, Tensor):
        raise TypeError(f"edge_weight must be a tensor, not {type(edge_weight).__name__}")
    count = edges.shape[1]
    if checks.is_integer(edge_weight) and edge_weight.shape == (num_nodes,):
        raise TypeError(
            "edge_weight holds one integer for each node. If it is the batch vector, pass it as "
            "batch=; if these are weights, call .float()."
        )
    if edge_weight.shape not in ((count,), (count, 1)):
        raise ValueError(
            f"edge_weight must have shape [{count}], not {list(edge_weight.shape)}. "
            "Pass edge features as edge_attr=."
        )
    if edge_weight.device != edges.device:
        raise ValueError(f"edge_weight is on {edge_weight.device}, the edges on {edges.device}")
    dtype = torch.promote_types(edge_weight.dtype, torch.float32)
    weights = edge_weight.reshape(count).to(dtype, copy=True)
    checks.finite("edge_weight", weights)
    return weights

"""Checks a caller's edges and batch, and returns int32 edges with the nodes sorted by graph."""

from typing import Any, Literal, TypeGuard

import numpy as np
import torch
from torch import Tensor

from allin_kernels.layout import Csr, Segments

from ..core import checks
from ..ops.backends import is_sound
from ..ops.dispatch import is_plain_eager
from ..ops.sparse import SparseMatrix
from .batching import Batching, closed_runs, read_batch
from .csr_builder import is_large
from .edges import edge_list


def read_graph(
    edge_index: Any,
    num_nodes: int,
    edge_weight: Tensor | None,
    batch: Tensor | Literal["auto"] | None,
    ptr: Tensor | None,
    flow: str,
) -> tuple[Tensor, Tensor | None, Batching | None]:
    """Returns a copy of the edges [2, E], their weights, and the batch if it has several graphs."""
    finds_graphs = False
    if isinstance(batch, str):
        checks.one_of("batch", batch, ["auto"])
        finds_graphs, batch = ptr is None, None
    is_usual = edge_weight is None and ptr is None and flow == "source_to_target"
    if is_usual and (found := _in_one_pass(edge_index, num_nodes, batch, finds_graphs)):
        return found[0], None, found[1]
    edges, weights = edge_list(edge_index, num_nodes, edge_weight, flow)
    ptr = closed_runs(edges, num_nodes) if finds_graphs else ptr
    if (batching := read_batch(batch, ptr, num_nodes, edges.device)) is not None:
        edges = edges if batching.position is None else batching.position[edges]
        if not torch.equal(*(batching.graph_of.index_select(0, end) for end in edges)):
            raise ValueError("an edge joins two different graphs of the batch")
    return edges.to(torch.int32, copy=True), weights, batching


def _in_one_pass(
    edges: Any, num_nodes: int, batch: Tensor | None, finds_graphs: bool
) -> tuple[Tensor, Batching | None] | None:
    """Reads a PyG loader's batch in one kernel. Thirty small ops would take a tenth of a layer's
    time.

    Returns None for any other input, or a faulty one, which the general path then reads or rejects.
    """
    if not (_are_ids(edges) and edges.shape[:-1] == (2,)) or is_large(edges.shape[1]):
        return None
    if batch is not None and not (_are_ids(batch) and batch.shape == (num_nodes,)):
        return None
    if not is_sound("cpu", "if_regular"):
        return None
    from allin_kernels.cpu.compress import if_regular

    if (found := if_regular(edges, num_nodes, batch, finds_graphs)) is None:
        return None
    if len(found[1]) <= 2:
        return torch.from_numpy(found[0]), None
    members = (
        np.arange(num_nodes + 1),
        np.arange(num_nodes, dtype=np.int32),
        np.ones(num_nodes, np.float32),
    )
    narrow, ptr, graph_of, offsets, nodes, ones = map(torch.from_numpy, (*found, *members))
    matrix = SparseMatrix(Csr(ptr, nodes, ones), Csr(offsets, graph_of, ones))
    return narrow, Batching(Segments(ptr), matrix, None, None)


def _are_ids(ids: Any) -> TypeGuard[Tensor]:
    is_plain = type(ids) is Tensor and is_plain_eager(ids)
    return is_plain and ids.is_cpu and ids.dtype == torch.int64 and ids.layout == torch.strided

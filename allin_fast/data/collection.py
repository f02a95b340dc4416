"""Taking batches from many graphs."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from ..core.tensors import offsets_of
from .graph_data import GraphData, Nodes

_CHUNK_NODES = 16_384


class GraphCollection:
    def __init__(self, whole: GraphData) -> None:
        assert whole.ptr is not None
        self.whole, self.ptr = whole, whole.ptr
        graph_of_edge = torch.repeat_interleave(self.ptr.diff())[whole.edges.index[0]]
        self.edge_order = graph_of_edge.argsort(stable=True)
        self.edge_ptr = offsets_of(graph_of_edge, whole.rows)

    def take(self, graphs: Tensor) -> GraphData:
        rows, ptr = _ranges(self.ptr, graphs)
        places, edge_ptr = _ranges(self.edge_ptr, graphs)
        x, edges = self.whole.nodes.x, self.whole.edges.at(self.edge_order[places])
        shift = (ptr[:-1] - self.ptr[graphs]).repeat_interleave(edge_ptr.diff())
        nodes = Nodes(len(rows), None if x is None else x.index_select(0, rows))
        return GraphData(self.whole.name, nodes, replace(edges, index=edges.index + shift), ptr)

    def chunks(self) -> Iterator[GraphData]:
        """All the graphs in order, some thousands of nodes at a time."""
        counts = (self.ptr[:-1] // _CHUNK_NODES).unique_consecutive(return_counts=True)[1]
        return map(self.take, torch.arange(self.whole.rows).split(counts.tolist()))


def _ranges(ptr: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
    """The rows of the chosen ranges, end to end, and their new ptr."""
    sizes = ptr[chosen + 1] - ptr[chosen]
    packed = torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])
    shift = (ptr[chosen] - packed[:-1]).repeat_interleave(sizes)
    return torch.arange(len(shift)) + shift, packed

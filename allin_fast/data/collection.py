"""Taking batches from a dataset of many graphs."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from ..core.tensors import offsets_of
from .dataset import Dataset

_CHUNK_NODES = 16_384


class GraphCollection:
    def __init__(self, dataset: Dataset) -> None:
        assert dataset.ptr is not None
        self.dataset, self.ptr = dataset, dataset.ptr
        graph_of_edge = torch.repeat_interleave(self.ptr.diff())[dataset.edge_index[0]]
        self.edge_order = graph_of_edge.argsort(stable=True)
        self.edge_ptr = offsets_of(graph_of_edge, dataset.rows)

    def take(self, graphs: Tensor) -> Dataset:
        dataset = self.dataset
        nodes, ptr = _ranges(self.ptr, graphs)
        edges, edge_ptr = _ranges(self.edge_ptr, graphs)
        edges = self.edge_order[edges]
        shift = (ptr[:-1] - self.ptr[graphs]).repeat_interleave(edge_ptr.diff())
        return replace(
            dataset,
            num_nodes=len(nodes),
            edge_index=dataset.edge_index[:, edges] + shift,
            y=dataset.y[graphs],
            x=None if dataset.x is None else dataset.x.index_select(0, nodes),
            edge_attr=None if dataset.edge_attr is None else dataset.edge_attr[edges],
            edge_weight=None if dataset.edge_weight is None else dataset.edge_weight[edges],
            ptr=ptr,
            splits=[],
            kinds=None,
        )

    def chunks(self) -> Iterator[Dataset]:
        """All the graphs in order, some thousands of nodes at a time."""
        counts = (self.ptr[:-1] // _CHUNK_NODES).unique_consecutive(return_counts=True)[1]
        return map(self.take, torch.arange(self.dataset.rows).split(counts.tolist()))


def _ranges(ptr: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
    """The rows of the chosen ranges, end to end, and their new ptr."""
    sizes = ptr[chosen + 1] - ptr[chosen]
    packed = torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])
    shift = (ptr[chosen] - packed[:-1]).repeat_interleave(sizes)
    return torch.arange(len(shift)) + shift, packed

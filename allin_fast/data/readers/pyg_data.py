"""PyG's `Data` objects, and collections of them, as a `Dataset`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from torch_geometric.data import Batch, Data, HeteroData

from ..dataset import Dataset
from .arrays import as_array, from_arrays
from .hetero import from_hetero
from .pyg_stores import arrays_of


def from_pyg(data: Any, task: str | None, least: int = 0) -> Dataset:
    """Several graphs have a label each; a collection of one graph has labels on its nodes.

    One graph without features has at `least` so many nodes.
    """
    if isinstance(data, HeteroData):
        return from_hetero(data, task)
    graphs = (
        data.to_data_list()
        if isinstance(data, Batch)
        else [data]
        if isinstance(data, Data)
        else list(data)
        if isinstance(data, Iterable) or hasattr(data, "__getitem__")
        else []
    )
    if not graphs or not all(isinstance(graph, Data) for graph in graphs):
        raise TypeError(
            "data must be (nodes, edges) as frames or arrays, Tables, a networkx graph, a square "
            f"matrix, or PyG's Data or a list of them, not {type(data).__name__}"
        )
    if is_one := len(graphs) == 1:
        arrays = arrays_of(graphs[0])
        if task in ("link", "none", "given"):
            arrays["y"] = np.zeros(max(least, graphs[0].num_nodes or 0))  # counts the nodes
    else:
        joined = Batch.from_data_list(graphs)
        arrays = arrays_of(joined) | {"ptr": as_array(joined.ptr)}
    if not is_one and task is None and "y" in arrays:
        task = task_of_graphs(arrays["y"])
    dataset = from_arrays("data", arrays, True, task)
    graph, codes = dataset.graph, [n for n, v in arrays.items() if v.dtype.kind in "iu"]
    if not is_one and graph.nodes.x is not None and "x" in codes:  # category codes
        graph = graph.with_nodes(x=graph.nodes.x.long())
    if not is_one and graph.edges.attr is not None and "edge_attr" in codes:
        graph = graph.with_edges(attr=graph.edges.attr.long())
    return replace(dataset, graph=graph)


def task_of_graphs(y: np.ndarray) -> str | None:
    """OGB's molecules have floats of 0 and 1, with NaN for unknown."""
    is_flag = y.dtype.kind == "f" and (np.isin(y, (0, 1)) | np.isnan(y)).all()
    return "multilabel" if is_flag else None

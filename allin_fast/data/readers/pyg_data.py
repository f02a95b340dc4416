"""PyG's `Data` objects, and collections of them, as a `Dataset`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from torch_geometric.data import Batch, Data, HeteroData

from ..dataset import Dataset
from .arrays import KNOWN, as_array, from_arrays
from .hetero import from_hetero


def from_pyg(data: Any, y: Any, task: str | None) -> Dataset:
    """Several graphs have a label each; a collection of one graph has labels on its nodes."""
    if isinstance(data, HeteroData):
        return from_hetero(data, y, task)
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
    first = graphs[0]
    is_one = len(graphs) == 1
    joined = first if is_one else Batch.from_data_list(graphs)
    stored = {
        name: joined[name] for name in KNOWN if name in joined and name not in ("batch", "ptr")
    }
    stored |= ({} if is_one else {"ptr": joined.ptr}) | ({} if y is None else {"y": y})
    arrays = {name: as_array(values) for name, values in stored.items()}
    if is_one and task in ("link", "none"):
        arrays["y"] = np.zeros(first.num_nodes or 0)  # counts the nodes
    if not is_one and task is None and "y" in arrays and arrays["y"].dtype.kind == "f":
        is_flag = np.isin(arrays["y"], (0, 1)) | np.isnan(arrays["y"])  # as OGB's molecules have
        task = "multilabel" if is_flag.all() else None
    dataset = from_arrays("data", arrays, True, task)
    graph, codes = dataset.graph, [n for n, v in arrays.items() if v.dtype.kind in "iu"]
    if not is_one and graph.nodes.x is not None and "x" in codes:  # category codes
        graph = graph.with_nodes(x=graph.nodes.x.long())
    if not is_one and graph.edges.attr is not None and "edge_attr" in codes:
        graph = graph.with_edges(attr=graph.edges.attr.long())
    return replace(dataset, graph=graph)

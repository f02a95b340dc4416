"""networkx graphs, and Matrix Market, GraphML, GML and GEXF files, as nodes and edges."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from ...errors import InputError
from .files import open_table
from .table import Table, as_text

_MOST_ISOLATED = 10**7  # a matrix's header may claim any number of nodes


def read_graph_file(path: Path) -> tuple[Table, Table]:
    """Ids and classes are text, as those of any text file are."""
    try:
        frames = _read_matrix(path) if path.suffix.lower() == ".mtx" else _read_networkx(path)
    except Exception as error:  # each parser fails in its own way
        raise InputError(f"{path} cannot be read: {error}") from error
    nodes, edges = (
        replace(open_table(frame, role, set(), []), typed={})
        for frame, role in zip(frames, ("nodes", "edges"), strict=True)
    )
    return nodes, edges


def _read_matrix(path: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Nodes count from 0, as the rows of the matrix in SciPy do."""
    from scipy.io import mminfo, mmread
    from scipy.sparse import coo_array

    rows, columns, entries, _, field, _ = mminfo(path)
    if rows != columns or rows > _MOST_ISOLATED + 2 * entries or field == "complex":
        raise ValueError(f"a {field} matrix of {rows} by {columns} is not an adjacency")
    matrix = coo_array(mmread(path))
    edges = pd.DataFrame({"source": matrix.row, "target": matrix.col, "weight": matrix.data})
    return pd.DataFrame({"id": range(rows)}), edges


def _read_networkx(path: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    import networkx as nx

    if (suffix := path.suffix.lower()) == ".gml":
        graph = nx.read_gml(path, label=None)
        labels = nx.get_node_attributes(graph, "label")
        if len(set(labels.values())) == len(graph):  # networkx keeps its ids there
            graph = nx.read_gml(path)
    else:
        graph = nx.read_graphml(path) if suffix == ".graphml" else nx.read_gexf(path)
    nodes, edges = networkx_frames(graph)
    if "label" in nodes and nodes["label"].astype(str).equals(nodes["id"]):
        del nodes["label"]
    return nodes, edges


def networkx_frames(graph: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
    """With the nodes in order, and ids as text. The edges of an undirected graph come both ways."""
    names = dict(zip(graph, as_text(list(graph)).tolist(), strict=True))

    def simple(attributes: dict[str, object]) -> dict[str, object]:
        return {name: value for name, value in attributes.items() if not isinstance(value, dict)}

    rows = [simple(data) | {"id": names[node]} for node, data in graph.nodes.items()]
    nodes = pd.DataFrame(rows, dtype=object)  # or a gap would turn integers into floats
    whole = [name for name in nodes if pd.api.types.infer_dtype(nodes[name]) == "integer"]
    nodes = nodes.astype(dict.fromkeys(whole, "Int64")).infer_objects()
    rows = [
        simple(d) | {"source": names[u], "target": names[v]}
        for u, v, d in graph.to_directed(as_view=True).edges(data=True)
    ]
    edges = pd.DataFrame(rows, columns=None if rows else ["source", "target"])
    return nodes, edges.drop(columns="id", errors="ignore")

"""Matrix Market, GraphML, GML and GEXF files, as frames of nodes and of edges."""

from pathlib import Path

import pandas as pd

from ...errors import InputError

_MOST_ISOLATED = 10**7  # a matrix's header may claim any number of nodes


def read_graph_file(path: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The edges of an undirected graph come both ways."""
    try:
        return _read_matrix(path) if path.suffix.lower() == ".mtx" else _read_networkx(path)
    except Exception as error:  # each parser fails in its own way
        raise InputError(f"{path} cannot be read: {error}") from error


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

    def simple(attributes: dict[str, object]) -> dict[str, object]:
        return {name: value for name, value in attributes.items() if not isinstance(value, dict)}

    nodes = pd.DataFrame([simple(data) | {"id": str(node)} for node, data in graph.nodes.items()])
    if "label" in nodes and nodes["label"].astype(str).equals(nodes["id"]):
        del nodes["label"]
    rows = [
        simple(d) | {"source": str(u), "target": str(v)}
        for u, v, d in graph.to_directed().edges(data=True)
    ]
    edges = pd.DataFrame(rows, columns=None if rows else ["source", "target"])
    return nodes, edges.drop(columns="id", errors="ignore")

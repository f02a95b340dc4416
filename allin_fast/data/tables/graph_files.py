"""networkx graphs, and Matrix Market, GraphML, GML and GEXF files, as nodes and edges."""

import re
from dataclasses import replace
from io import BytesIO
from os import PathLike
from pathlib import Path, PurePath
from typing import Any
from xml.etree.ElementTree import iterparse

import pandas as pd

from ...core.limits import MOST_ISOLATED_NODES
from ...errors import InputError
from .files import open_table
from .options import GRAPH_FILES
from .packing import format_of, read_unpacked
from .table import Table, as_text, key

_MATRIX_COST, _NETWORKX_COST = 4, 25  # bytes of memory for each of the file's
_GML_START = re.compile(r'"[^"]*"|#.*|(\bgraph\s*\[)')  # which passes over strings and comments


def is_graph_file(source: Any) -> bool:
    """Whether it is the path of one, compressed or not."""
    return isinstance(source, str | PathLike) and format_of(PurePath(source)) in GRAPH_FILES


def read_graph_file(path: Path, both_ways: bool = True) -> tuple[Table, Table]:
    """Ids and classes are text, as those of any text file are."""
    try:
        frames = (_read_matrix if format_of(path) == ".mtx" else _read_networkx)(path, both_ways)
    except InputError:
        raise
    except Exception as error:  # each parser fails in its own way
        raise InputError(f"{path} cannot be read: {str(error)[:300] or repr(error)}") from error
    nodes, edges = (
        replace(open_table(frame, role, set(), []), typed={})
        for frame, role in zip(frames, ("nodes", "edges"), strict=True)
    )
    return nodes, edges


def networkx_frames(graph: Any, both_ways: bool = True) -> tuple[pd.DataFrame, pd.DataFrame]:
    """With the nodes in order, and ids as text.

    The edges of an undirected graph come both ways, or else once each.
    """
    names = dict(zip(graph, as_text(list(graph)).tolist(), strict=True))
    of_nodes, of_edges = (graph.graph.get(f"{each}_default", {}) for each in ("node", "edge"))
    nodes = _frame([of_nodes | data | {"id": names[node]} for node, data in graph.nodes.items()])
    pairs = (graph.to_directed(as_view=True) if both_ways else graph).edges(data=True)
    rows = [of_edges | data | {"source": names[u], "target": names[v]} for u, v, data in pairs]
    edges = _frame(rows) if rows else pd.DataFrame(columns=["source", "target"])
    return nodes, edges.drop(columns="id", errors="ignore")


def _frame(rows: list[dict[Any, object]]) -> pd.DataFrame:
    simple = [{name: v for name, v in row.items() if not isinstance(v, dict)} for row in rows]
    frame = pd.DataFrame(simple, dtype=object)  # or a gap would turn integers into floats
    return pd.DataFrame({name: _typed(cells) for name, cells in frame.items()})


def _typed(cells: pd.Series) -> pd.Series:
    if pd.api.types.infer_dtype(cells) != "integer":
        return cells.infer_objects()
    known = cells.dropna()
    if known.min() >= -(2**63) and known.max() < 2**63:
        return cells.astype("Int64")
    return cells.astype("UInt64" if known.min() >= 0 and known.max() < 2**64 else "str")


def _read_matrix(path: Path, both_ways: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Nodes count from 0, as the rows of the matrix in SciPy do."""
    from scipy.io import mminfo, mmread
    from scipy.sparse import coo_array

    content = read_unpacked(path, _MATRIX_COST)
    rows, columns, entries, _, field, symmetry = mminfo(BytesIO(content))
    if rows != columns or field == "complex":
        raise ValueError(f"a {field} matrix of {rows} by {columns} is not an adjacency")
    if entries > 2 * len(content):  # SciPy would set aside room for them all
        raise ValueError(f"it claims {entries:,} entries, but has only {len(content):,} bytes")
    if rows > MOST_ISOLATED_NODES + 2 * entries:
        raise ValueError(
            f"it claims {rows:,} nodes for {entries:,} entries, but the limit is "
            f"{MOST_ISOLATED_NODES:,} nodes without an edge. Correct its line of sizes, or give "
            "the nodes and edges as tables."
        )
    matrix = coo_array(mmread(BytesIO(content)))
    edges = pd.DataFrame({"source": matrix.row, "target": matrix.col, "weight": matrix.data})
    if symmetry == "symmetric" and not both_ways:
        edges = edges[matrix.row >= matrix.col]  # the triangle that the format stores
    return pd.DataFrame({"id": range(rows)}), edges


def _read_networkx(path: Path, both_ways: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    read = {".gml": _read_gml, ".graphml": _read_graphml, ".gexf": _read_gexf}[format_of(path)]
    nodes, edges = networkx_frames(read(read_unpacked(path, _NETWORKX_COST)), both_ways)
    if "label" in nodes and nodes["label"].astype(str).equals(nodes["id"]):
        del nodes["label"]
    return nodes, edges


def _read_gml(content: bytes) -> Any:
    import networkx as nx

    text = content.decode("utf-8-sig")
    try:
        graph = nx.parse_gml(text, label=None)
    except nx.NetworkXError as error:
        if not re.match(r"edge #.* is duplicated", str(error)):
            raise
        # GML allows parallel edges, but networkx only after a line of its own. It cannot always be
        # added, as an attribute called "key" is then lost.
        at = next(match.end() for match in _GML_START.finditer(text) if match[1])
        graph = nx.parse_gml(f"{text[:at]} multigraph 1 {text[at:]}", label=None)
    if len(set(nx.get_node_attributes(graph, "label").values())) != len(graph):
        return graph
    # networkx keeps its ids in the labels.
    return nx.relabel_nodes(graph, {node: data.pop("label") for node, data in graph.nodes.items()})


def _read_graphml(content: bytes) -> Any:
    """networkx overlooks the default of a key that is for all, and reads an empty one as "None"."""
    import networkx as nx

    graph, starts = nx.read_graphml(BytesIO(content)), iterparse(BytesIO(content), ["start"])
    _, root = next(starts)
    next(each for _, each in starts if each.tag.rpartition("}")[2] == "graph")  # after the keys
    keys, defaults = nx.GraphMLReader().find_graphml_keys(root)
    for element in root.iterfind("{*}key"):
        if (name := element.get("id")) in defaults:
            value = defaults[name] if element.findtext("{*}default") else ""
            for scope in "node", "edge":
                if element.get("for", "all") in (scope, "all"):
                    graph.graph[f"{scope}_default"][keys[name]["name"]] = value
    return graph


def _read_gexf(content: bytes) -> Any:
    """An edge that states no weight has 1."""
    import networkx as nx

    graph = nx.read_gexf(BytesIO(content))
    names = {name for *_, data in graph.edges(data=True) for name in data}
    names |= set(defaults := graph.graph["edge_default"])
    defaults.setdefault(min((n for n in names if key(n) == "weight"), default="weight"), 1.0)
    return graph

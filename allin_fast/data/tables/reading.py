"""From the tables of nodes and edges to a `Dataset`, and the schema that a model keeps."""

import logging
from dataclasses import asdict, fields, replace
from os import PathLike
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd

from ...errors import InputError
from ..dataset import Dataset, Feature
from ..readers.arrays import from_arrays
from . import labels, values
from .columns import Column, choose_columns, encode
from .files import open_table
from .graph_files import read_graph_file
from .node_ids import Network, end_columns, filled_text, graph_of_key, rows_of
from .node_tables import KIND, by_place, joined, lacks_header
from .options import GRAPH_FILES, TableOptions, Tables
from .table import Table, key

Schema = dict[str, Any]  # options, the columns, their texts' tensors, weight_unit, classes, …
_REMEMBERED: tuple[str, ...] = (
    "id",
    "source",
    "target",
    "weight",
    "graph_id",
    "missing",
    "unknown_ids",
    "decimal",
)
_REMEMBERED += "encoding", "type", "edge_type"
_TEXT_WIDTHS = {"node_columns": 256, "edge_columns": 16}
_MOST_RELATIONS = 16
log = logging.getLogger(__name__)


def tables_of(options: TableOptions, **files: Any) -> Tables:
    return Tables(**files, **{each.name: getattr(options, each.name) for each in fields(options)})


def read_tables(
    tables: Tables, with_features: bool, task: str | None, saved: Schema | None = None
) -> Dataset:
    """`task` is as for `from_arrays`. With a model's `saved` schema, nothing is decided anew."""
    encodings = [tables.encoding]
    if saved is not None:
        unset = {name: v for name, v in saved["options"].items() if not getattr(tables, name)}
        tables = replace(tables, **unset)
        if tables.encoding == TableOptions.encoding:  # a later file may be in either
            encodings.append(saved["options"].get("encoding", tables.encoding))
    nodes, edges, ends, tables, layout = _open(tables, encodings, saved)
    network = Network.of(nodes, edges, ends, tables)
    count, is_known = len(network.ids), (network.edges >= 0).all(0)
    is_kept = slice(None) if is_known.all() else is_known
    schema = dict(saved or _schema(nodes, edges, ends, tables, with_features) | layout)

    arrays: dict[str, Any] = {"edge_index": network.edges[:, is_kept], "y": np.zeros(count)}
    node_columns, edge_columns = (
        [Column(**each) for each in schema[name]] for name in ("node_columns", "edge_columns")
    )
    texts = schema.get("text", {})
    if node_columns:
        if nodes is None:
            raise InputError("the model needs the features in --nodes")
        arrays["x"] = encode(nodes, node_columns, tables, texts, count)
    if len(edges) and edge_columns:
        arrays["edge_attr"] = encode(edges, edge_columns, tables, texts, len(edges))[is_kept]  # type: ignore[index]
    if tables.weight is not None and (len(edges) or saved is None):
        weights = _weights(edges, tables)[is_kept]
        unit = float(np.median(weights[weights > 0])) if weights.any() else 1.0
        arrays["edge_weight"] = weights / schema.setdefault("weight_unit", unit)
    if tables.pairs is not None:
        pairs, sides = _open_edges(tables.pairs, "pairs", nodes, tables, encodings)
        arrays["edge_label_index"] = np.stack([_known(pairs, c, network) for c in sides])

    owner, ids, graph = edges if nodes is None else nodes, network.ids, None
    if tables.graph_id is not None:
        names = filled_text(owner, owner.find(tables.graph_id, "--graph-id"))
        graph, ids = pd.factorize(names)
        if nodes is not None and count > len(nodes):
            raise InputError("with --graph-id, every node needs a row: use --unknown-ids drop")
        of_nodes = rows_of(graph_of_key(network.keys), pd.Series(ids)) if nodes is None else graph
        arrays["batch"] = of_nodes
    if task not in ("link", "none"):
        if not tables.label or (nodes is None and graph is None):
            raise InputError("pass --label, a column of --nodes; or use `transfer --task link`")
        y, task, schema["classes"] = labels.read_labels(owner, tables, task)
        columns = [
            _by_row(owner, n, c, graph, count) for n, c in zip(tables.label, y.T, strict=True)
        ]
        arrays["y"] = np.stack(columns, 1)
        if (header := tables.split_column) is not None:
            parts = _by_row(owner, header, labels.read_parts(owner, header), graph, count)
            arrays |= {
                f"{part}_mask": parts == i for i, part in enumerate(("train", "val", "test"))
            }
    dataset = from_arrays(PurePath(owner.name).name, arrays, True, task)
    features = {
        name: [Feature(c.name, c.state is not None) for c in columns for _ in range(c.width)]
        for name, columns in (("x", node_columns), ("edge_attr", edge_columns))
    }
    about = {
        "features": features,
        "kinds": _kinds(nodes, tables, count),
        "relations": _relations(edge_columns, tables),
    }
    return replace(dataset, ids=np.asarray(ids, object), schema=schema, **about)  # type: ignore[arg-type]


def _open(
    tables: Tables, encodings: list[str], saved: Schema | None
) -> tuple[Table | None, Table, list[str], Tables, Schema]:
    """Nodes, edges, the edges' ends, options with places resolved, and how the nodes were given."""
    given, edges = tables.nodes, tables.edges
    sources = list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
    if isinstance(edges, str | PathLike) and PurePath(edges).suffix.lower() in GRAPH_FILES:
        own, edges = read_graph_file(Path(edges).expanduser())
        sources = sources or [own]
    if edges is None and not sources:
        raise InputError("Tables needs nodes, edges or both")
    if edges is None:
        if saved is None or saved.get("has_edges", True):
            log.warning("There are no edges, so only the nodes' own features are used.")
        edges = pd.DataFrame(columns=[tables.source or "source", tables.target or "target"])
    layout: Schema = {"has_edges": tables.edges is not None}
    if saved is None:
        layout["has_header"] = len(sources) != 1 or not lacks_header(sources[0], tables, encodings)
    has_header = (saved or layout).get("has_header", True)
    parts = [
        open_table(each, "nodes", {key(tables.id or "id")}, encodings, has_header)
        for each in sources
    ]
    nodes = parts[0] if parts else None
    if nodes is not None and not has_header:
        tables = by_place(nodes, tables)
    if (known := (saved or {}).get("node_tables")) or len(parts) > 1:
        nodes, layout["node_tables"] = joined(parts, tables, known)
    return nodes, *_open_edges(edges, "edges", nodes, tables, encodings), tables, layout


def _open_edges(
    source: Any, role: str, nodes: Table | None, tables: Tables, encodings: list[str]
) -> tuple[Table, list[str]]:
    expected = {key(tables.source or "source"), key(tables.target or "target")}
    return end_columns(open_table(source, role, expected, encodings), nodes, tables)


def _schema(
    nodes: Table | None, edges: Table, ends: list[str], tables: Tables, with_features: bool
) -> Schema:
    for flag in "features", "ignore", "categorical", "text":
        for header in getattr(tables, flag):
            holder = edges if nodes is None or key(header) in edges.columns else nodes
            holder.find(header, f"--{flag}")
    if nodes is not None:  # before a mistyped label can be complained about as a feature
        for header in tables.label:
            nodes.find(header, "--label")
    answers = {key(name) for name in (*tables.label, tables.split_column, tables.graph_id) if name}
    used = (*tables.features, *tables.text, tables.type, tables.edge_type)
    if both := answers & {key(name) for name in used if name}:
        raise InputError(f"{both.pop()!r} is the label, split or graph id, so it is no feature")
    if both := set(map(key, tables.text)) & set(map(key, tables.ignore + tables.categorical)):
        raise InputError(f"{both.pop()!r} cannot be --text, and --ignore or --categorical too")
    if not with_features and (tables.text or tables.text_model or tables.edge_type):
        raise InputError("--no-features excludes --text, --text-model and --edge-type")
    if tables.edge_type is not None:
        kinds = edges.codes(edges.find(tables.edge_type, "--edge-type")).nunique()
        if kinds > _MOST_RELATIONS:
            raise InputError(f"--edge-type allows {_MOST_RELATIONS} kinds, and there are {kinds}")
    roles = {
        "node_columns": (nodes, {key(tables.id or "id")}),
        "edge_columns": (edges, {*ends, key(tables.weight or "")}),
    }
    schema: Schema = {"options": {name: getattr(tables, name) for name in _REMEMBERED}, "text": {}}
    for name, (table, taken) in roles.items():
        schema[name] = []
        if table is not None and with_features:
            found = choose_columns(
                table, taken | answers, tables, schema["text"], _TEXT_WIDTHS[name]
            )
            schema[name] = list(map(asdict, found))
    if tables.text_model and not any(c["kind"] == "text" for name in roles for c in schema[name]):
        raise InputError("--text-model found no column of text. Name one with --text.")
    return schema | {"classes": []}


def _kinds(nodes: Table | None, tables: Tables, count: int) -> np.ndarray | None:
    """Nodes that only the edges name are of no kind."""
    if tables.type is None and (nodes is None or KIND not in nodes.columns):
        return None
    if nodes is None:
        raise InputError("--type names a column of --nodes")
    kinds = nodes.codes(KIND if tables.type is None else nodes.find(tables.type, "--type"))
    return np.pad(kinds.to_numpy(object), (0, count - len(kinds)), constant_values="")


def _relations(columns: list[Column], tables: Tables) -> dict[str, int]:
    start = 0
    for column in columns:
        if tables.edge_type is not None and column.name == key(tables.edge_type):
            return {name: start + i for i, name in enumerate(column.categories)}
        start += column.width
    return {}


def _weights(edges: Table, tables: Tables) -> np.ndarray:
    column = edges.find(str(tables.weight), "--weight")
    weights = values.numbers(edges, column, tables)[0]
    problem = "is no weight of 0 or more. Without --weight, the column is a feature."
    edges.refuse(column, ~(weights >= 0), problem)
    return weights


def _known(pairs: Table, column: str, network: Network) -> np.ndarray:
    rows = network.rows_of(pairs, column)
    pairs.refuse(column, rows < 0, "is not the id of a node")
    return rows


def _by_row(
    table: Table, header: str, cells: np.ndarray, graph: np.ndarray | None, count: int
) -> np.ndarray:
    """For each graph, or for each node, added ones included."""
    if graph is not None:
        return labels.of_graphs(table, header, cells, graph)
    return np.pad(cells, (0, count - len(cells)), constant_values=np.nan)

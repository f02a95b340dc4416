"""From the tables of nodes and edges to a `Dataset`, and the schema that a model keeps."""

from dataclasses import asdict, fields, replace
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from ...errors import InputError
from ..dataset import Dataset
from ..readers.arrays import from_arrays
from . import labels, values
from .columns import Column, choose_columns, encode
from .files import open_table
from .node_ids import Network, end_columns, filled_text, graph_of_key, rows_of
from .options import TableOptions, Tables
from .table import Table, key

Schema = dict[str, Any]  # options, node_columns, edge_columns, weight_unit and classes
_REMEMBERED = (
    "id",
    "source",
    "target",
    "weight",
    "graph_id",
    "missing",
    "unknown_ids",
    "decimal",
    "encoding",
)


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
    nodes = None
    if tables.nodes is not None:
        nodes = open_table(tables.nodes, "nodes", {key(tables.id or "id")}, encodings)
    edges, ends = _open_edges(tables.edges, "edges", nodes, tables, encodings)
    network = Network.of(nodes, edges, ends, tables)
    count, is_known = len(network.ids), (network.edges >= 0).all(0)
    is_kept = slice(None) if is_known.all() else is_known
    schema = dict(saved or _schema(nodes, edges, ends, tables, with_features))

    arrays: dict[str, Any] = {"edge_index": network.edges[:, is_kept], "y": np.zeros(count)}
    node_columns, edge_columns = (
        [Column(**each) for each in schema[name]] for name in ("node_columns", "edge_columns")
    )
    if node_columns:
        if nodes is None:
            raise InputError("the model needs the features in --nodes")
        arrays["x"] = encode(nodes, node_columns, tables, count)
    if (edge_attr := encode(edges, edge_columns, tables, len(edges))) is not None:
        arrays["edge_attr"] = edge_attr[is_kept]
    if tables.weight is not None:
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
    return replace(dataset, ids=np.asarray(ids, object), schema=schema)


def _open_edges(
    source: Any, role: str, nodes: Table | None, tables: Tables, encodings: list[str]
) -> tuple[Table, list[str]]:
    expected = {key(tables.source or "source"), key(tables.target or "target")}
    return end_columns(open_table(source, role, expected, encodings), nodes, tables)


def _schema(
    nodes: Table | None, edges: Table, ends: list[str], tables: Tables, with_features: bool
) -> Schema:
    for flag in "features", "ignore", "categorical":
        for header in getattr(tables, flag):
            (edges if nodes is None or key(header) in edges.columns else nodes).find(
                header, f"--{flag}"
            )
    if nodes is not None:  # before a mistyped label can be complained about as a feature
        for header in tables.label:
            nodes.find(header, "--label")
    answers = {key(name) for name in (*tables.label, tables.split_column, tables.graph_id) if name}
    if both := answers & set(map(key, tables.features)):
        raise InputError(f"{both.pop()!r} is the label, split or graph id, so it is no feature")
    roles = {
        "node_columns": (nodes, {key(tables.id or "id")}),
        "edge_columns": (edges, {*ends, key(tables.weight or "")}),
    }
    schema: Schema = {"options": {name: getattr(tables, name) for name in _REMEMBERED}}
    for name, (table, taken) in roles.items():
        schema[name] = []
        if table is not None and with_features:
            schema[name] = list(map(asdict, choose_columns(table, taken | answers, tables)))
    return schema | {"classes": []}


def _weights(edges: Table, tables: Tables) -> np.ndarray:
    column = edges.find(str(tables.weight), "--weight")
    weights = values.numbers(edges, column, tables)[0]
    problem = "is no weight of 0 or more. Without --weight, the column is a feature."
    edges.refuse(column, ~(weights >= 0), problem)
    return weights


def _known(pairs: Table, column: str, network: Network) -> np.ndarray:
    rows = rows_of(pairs.text(column), network.keys)
    pairs.refuse(column, rows < 0, "is not the id of a node")
    return rows


def _by_row(
    table: Table, header: str, cells: np.ndarray, graph: np.ndarray | None, count: int
) -> np.ndarray:
    """For each graph, or for each node, added ones included."""
    if graph is not None:
        return labels.of_graphs(table, header, cells, graph)
    return np.pad(cells, (0, count - len(cells)), constant_values=np.nan)

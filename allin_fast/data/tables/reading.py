"""From the tables of nodes and edges to a `Dataset`, and the schema that a model keeps."""

import logging
from collections.abc import Callable
from dataclasses import fields, replace
from os import PathLike
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd

from ...errors import InputError
from ..dataset import Dataset
from ..graph_data import Feature
from ..readers.arrays import from_arrays
from . import values
from .columns.category import Category
from .columns.column import Column
from .columns.kinds import choose_columns, encode
from .columns.text import Text
from .conflicts import check_flags
from .edge_rows import EdgeRows, numbered, with_new_ends
from .files import open_table
from .graph_files import read_graph_file
from .node_ids import Network, end_columns, ids_as_given
from .node_rows import Graphs, read_node_labels
from .node_tables import KIND, by_place, joined, lacks_header
from .options import GRAPH_FILES, TableOptions, Tables
from .schema import REMEMBERED, Schema
from .table import Table, key

# Rare terms lie in a text's trailing components. Only a table of few rows has the room for them.
_NODE_TEXT_WIDTH, _WIDE_TEXT_WIDTH, _FEW_ROWS, _EDGE_TEXT_WIDTH = 256, 500, 30_000, 16
_MOST_RELATIONS = 16
log = logging.getLogger(__name__)


def tables_of(options: TableOptions, **files: Any) -> Tables:
    return Tables(**files, **{each.name: getattr(options, each.name) for each in fields(options)})


def read_tables(
    tables: Tables, with_features: bool, task: str | None, saved: Schema | None = None
) -> Dataset:
    """`task` is as for `from_arrays`. With a model's `saved` schema, nothing is decided anew."""
    check_flags(tables, with_features, task, None if saved is None else saved.options)
    encodings = [tables.encoding]
    if saved is not None:
        tables = replace(tables, edge_label=None, time=None, bipartite=False)  # it has its own
        unset = {n: getattr(saved.options, n) for n in REMEMBERED if not getattr(tables, n)}
        tables = replace(tables, **unset)
        if tables.encoding == TableOptions.encoding:  # a later file may be in either
            encodings.append(saved.options.encoding)
    nodes, edges, ends, tables, schema = _open(tables, encodings, saved)
    network, rows = Network.of(nodes, edges, ends, tables), EdgeRows.of(edges, tables, task, saved)
    if saved is None:
        schema = _with_columns(schema, nodes, edges, ends, tables, with_features, rows)
    is_known = (network.edges >= 0).all(axis=0)
    named = [] if nodes is None else [(nodes, key(tables.id or "id"))]  # the columns of ids
    named += [(edges, end) for end in ends]

    pairs, asked = None, np.zeros((2, 0), np.int64)
    if tables.pairs is not None:
        pairs, sides = _open_edges(tables.pairs, "pairs", nodes, tables, encodings)
        if tables.edge_label is None:
            rows.refuse_earlier(pairs, tables)
        else:
            network = with_new_ends(network, pairs, sides)
        asked = np.stack([_known(pairs, column, network) for column in sides])
        named += [(pairs, side) for side in sides]
    ids, edge_index = network.ids, network.edges[:, is_known]
    if nodes is None and (tables.bipartite or rows.times is not None):
        ids, edge_index, asked = numbered(ids, edge_index, asked, rows.times, tables.bipartite)

    count, holders = len(ids), [(edges, is_known)]
    arrays: dict[str, Any] = {"edge_index": edge_index, "y": np.zeros(count)}
    if pairs is not None and tables.edge_label is None:
        arrays["edge_label_index"] = asked
    elif pairs is not None:  # new edges, which go after the others
        arrays["edge_index"] = np.concatenate([edge_index, asked], 1)
        holders.append((pairs, np.ones(len(pairs), bool)))
    holders = [each for each in holders if len(each[0]) or saved is None]
    arrays |= _features(nodes, count, holders, tables, schema)

    if "edge_weight" in arrays:
        weights = arrays["edge_weight"]
        if saved is None and weights.any() and rows.clock is None:  # in time, it would look ahead
            schema = replace(schema, weight_unit=float(np.median(weights[weights > 0])))
        arrays["edge_weight"] = weights / schema.weight_unit

    owner, graphs, names = edges if nodes is None else nodes, None, list[Any]()
    if tables.graph_id is not None:
        graphs = Graphs.of(nodes, edges, network, tables.graph_id)
        arrays["batch"], ids, named = graphs.of_nodes, graphs.ids, [(owner, key(tables.graph_id))]
    if tables.edge_label is not None:
        task = "none"  # its nodes have no labels
    elif task not in ("link", "none"):
        found, task, names = read_node_labels(nodes, edges, network, graphs, tables, task)
        arrays |= found
    dataset, ids = (
        from_arrays(PurePath(owner.name).name, arrays, True, task),
        ids_as_given(ids, named),
    )
    texts = [each.name for each in schema.node_columns if isinstance(each, Text)]
    graph = replace(
        dataset.graph,
        nodes=replace(
            dataset.graph.nodes,
            ids=ids if graphs is None else None,
            kinds=_kinds(nodes, tables, count),
            features=_named(schema.node_columns),
            texts={name: values.present(owner, name, tables) for name in texts},
        ),
        edges=replace(
            dataset.graph.edges,
            features=_named(schema.edge_columns),
            relations=_relations(schema.edge_columns, tables),
        ),
        graph_ids=None if graphs is None else ids,
        schema=schema,
    )
    dataset = Dataset(graph, replace(dataset.labels, names=names))
    return rows.added_to(dataset, edges, np.asarray(is_known), pairs, tables)


def _named(columns: list[Column]) -> list[Feature]:
    return [Feature(each.name, each.is_scaled) for each in columns for _ in range(each.width)]


def _features(
    nodes: Table | None, count: int, edges: list[tuple[Table, Any]], tables: Tables, schema: Schema
) -> dict[str, np.ndarray]:
    """x, edge_attr and edge_weight. Each table of `edges` comes with a mask of the rows to keep."""
    node_columns, edge_columns, arrays = schema.node_columns, schema.edge_columns, {}

    def of_edges(read: Callable[[Table], np.ndarray]) -> np.ndarray:
        blocks = [read(table)[slice(None) if mask.all() else mask] for table, mask in edges]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)

    if node_columns:
        if nodes is None:
            raise InputError("the model needs the features in --nodes")
        arrays["x"] = encode(nodes, node_columns, tables, count)
    if any(len(table) for table, _ in edges) and edge_columns:
        arrays["edge_attr"] = of_edges(lambda t: encode(t, edge_columns, tables, len(t)))
    if edges and tables.weight is not None:
        arrays["edge_weight"] = of_edges(lambda table: _weights(table, tables))
    return arrays


def _open(
    tables: Tables, encodings: list[str], saved: Schema | None
) -> tuple[Table | None, Table, list[str], Tables, Schema]:
    """Nodes, edges, the edges' ends, options with places resolved, and a schema with no columns."""
    given, edges = tables.nodes, tables.edges
    sources = list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
    if isinstance(edges, str | PathLike) and PurePath(edges).suffix.lower() in GRAPH_FILES:
        own, edges = read_graph_file(Path(edges).expanduser())
        sources = sources or [own]
    if edges is None and not sources:
        raise InputError("Tables needs nodes, edges or both")
    if edges is None:
        if saved is None or saved.has_edges:
            log.warning("There are no edges, so only the nodes' own features are used.")
        edges = pd.DataFrame(columns=[tables.source or "source", tables.target or "target"])
    if saved is None:
        has_header = len(sources) != 1 or not lacks_header(sources[0], tables, encodings)
    else:
        has_header = saved.has_header
    parts = [
        open_table(each, "nodes", {key(tables.id or "id")}, encodings, has_header)
        for each in sources
    ]
    nodes = parts[0] if parts else None
    if nodes is not None and not has_header:
        tables = by_place(nodes, tables)
    kinds = [] if saved is None else saved.node_tables
    if kinds or len(parts) > 1:
        nodes, kinds = joined(parts, tables, kinds or None)
    options = TableOptions(**{name: getattr(tables, name) for name in REMEMBERED})
    schema = saved or Schema(options, tables.edges is not None, has_header, kinds)
    return nodes, *_open_edges(edges, "edges", nodes, tables, encodings), tables, schema


def _open_edges(
    source: Any, role: str, nodes: Table | None, tables: Tables, encodings: list[str]
) -> tuple[Table, list[str]]:
    expected = {key(tables.source or "source"), key(tables.target or "target")}
    return end_columns(open_table(source, role, expected, encodings), nodes, tables)


def _with_columns(
    schema: Schema,
    nodes: Table | None,
    edges: Table,
    ends: list[str],
    tables: Tables,
    with_features: bool,
    rows: EdgeRows,
) -> Schema:
    for flag in "features", "ignore", "categorical", "text":
        for header in getattr(tables, flag):
            holder = edges if nodes is None or key(header) in edges.columns else nodes
            holder.find(header, f"--{flag}")
    if nodes is not None:  # before a mistyped label can be complained about as a feature
        for header in tables.label:
            nodes.find(header, "--label")
    kept_back = {key(name) for name in (tables.edge_label, *tables.history) if name}
    others = tables.split_column, tables.graph_id, tables.time
    answers = {key(name) for name in (*tables.label, *others) if name} | kept_back
    used = (*tables.features, *tables.text, tables.type, tables.edge_type)
    if both := answers & {key(name) for name in used if name}:
        raise InputError(
            f"{both.pop()!r} is the label, history, time, split or graph id, so it is no feature"
        )
    if both := set(map(key, tables.text)) & set(map(key, tables.ignore + tables.categorical)):
        raise InputError(f"{both.pop()!r} cannot be --text, and --ignore or --categorical too")
    if not with_features and (tables.text or tables.text_model or tables.edge_type):
        raise InputError("--no-features excludes --text, --text-model and --edge-type")
    if tables.edge_type is not None:
        kinds = edges.codes(edges.find(tables.edge_type, "--edge-type")).nunique()
        if kinds > _MOST_RELATIONS:
            raise InputError(f"--edge-type allows {_MOST_RELATIONS} kinds, and there are {kinds}")
    if both := kept_back & {*ends, key(tables.time or "")}:
        raise InputError(f"{both.pop()!r} is an end or the time, so not --edge-label or --history")
    text_width = _WIDE_TEXT_WIDTH if nodes is None or len(nodes) <= _FEW_ROWS else _NODE_TEXT_WIDTH
    node_columns, edge_columns = [], []
    if with_features and nodes is not None:
        node_columns = choose_columns(nodes, answers | {key(tables.id or "id")}, tables, text_width)
    if with_features:
        taken = answers | {*ends, key(tables.weight or "")}
        edge_columns = choose_columns(edges, taken, tables, _EDGE_TEXT_WIDTH, rows.is_early)
    if tables.text_model and not any(each.kind == "text" for each in node_columns + edge_columns):
        raise InputError("--text-model found no column of text. Name one with --text.")
    return replace(
        schema,
        headers={} if nodes is None else nodes.headers,
        node_columns=node_columns,
        edge_columns=edge_columns,
        history_columns=rows.history_columns(edges, tables, _EDGE_TEXT_WIDTH),
        clock=rows.clock,
        edge_classes=list(rows.classes),
    )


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
        if isinstance(column, Category) and column.name == key(tables.edge_type or ""):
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

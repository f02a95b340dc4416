"""From the tables of nodes and edges to a `Dataset`, and the schema that a model keeps."""

from dataclasses import fields, replace
from pathlib import PurePath
from typing import Any

import numpy as np
import torch

from ...errors import InputError
from ..dataset import Dataset
from ..graph_data import Feature, GraphData
from ..readers.arrays import from_arrays
from . import values
from .choosing import Labelled, check_columns, with_columns
from .columns.category import Category
from .columns.column import Column
from .columns.kinds import encode, wide_codes
from .columns.text import Text
from .conflicts import check_flags
from .edge_rows import EdgeRows, numbered, with_new_ends
from .ends import are_two_sets, name_two_sets
from .given import GivenLabels
from .node_ids import Network, ids_as_given
from .node_rows import Graphs, read_node_labels
from .node_tables import KIND
from .opening import open_edges, open_tables
from .options import TableOptions, Tables
from .schema import REMEMBERED, Schema
from .table import Table, key

Holders = list[tuple[Table, np.ndarray]]  # tables of edges, each with a mask of the rows to keep


def tables_of(options: TableOptions, **files: Any) -> Tables:
    return Tables(**files, **{each.name: getattr(options, each.name) for each in fields(options)})


def read_tables(
    tables: Tables,
    with_features: bool,
    task: str | None,
    saved: Schema | None = None,
    given: GivenLabels | None = None,
) -> Dataset:
    """`task` is as for `from_arrays`. With a model's `saved` schema, nothing is decided anew.

    Labels that are `given` take the place of those in the tables.
    """
    check_flags(tables, with_features, task, None if saved is None else saved.options)
    encodings = [tables.encoding]
    if saved is not None:
        tables = replace(tables, edge_label=None, time=None, bipartite=None)  # it has its own
        unset = {n: getattr(saved.options, n) for n in REMEMBERED if not getattr(tables, n)}
        tables = replace(tables, **unset)
        if tables.encoding == TableOptions.encoding:  # a later file may be in either
            encodings.append(saved.options.encoding)
    nodes, edges, ends, tables, schema = open_tables(tables, encodings, saved)
    network, rows = Network.of(nodes, edges, ends, tables), EdgeRows.of(edges, tables, task, saved)
    has_node_labels = tables.edge_label is None and task not in ("link", "none")
    if saved is None:
        check_columns(nodes, edges, ends, tables, with_features)
        bipartite = _is_bipartite(nodes, edges, ends, network, tables, has_node_labels)
        tables = replace(tables, bipartite=bipartite)
        options = replace(schema.options, bipartite=bipartite)
        headers = {} if nodes is None else nodes.headers
        schema = replace(schema, options=options, headers=headers, clock=rows.clock)
    named = [] if nodes is None else [(nodes, key(tables.id or "id"))]  # the columns of ids
    named += [(edges, end) for end in ends]
    is_known = np.asarray((network.edges >= 0).all(axis=0))
    holders, pairs, asked = [(edges, is_known)], None, np.zeros((2, 0), np.int64)
    if tables.pairs is not None:
        pairs, sides = open_edges(tables.pairs, "pairs", nodes, tables, encodings)
        if tables.edge_label is None:
            rows.refuse_earlier(pairs, tables)
        else:  # new edges, which go after the others
            network = with_new_ends(network, pairs, sides)
            holders.append((pairs, np.ones(len(pairs), bool)))
        asked = np.stack([_known(pairs, column, network) for column in sides])
        named += [(pairs, side) for side in sides]
    written, edge_index = network.ids, network.edges[:, is_known]
    if nodes is None and (tables.bipartite or rows.times is not None):
        apart = bool(tables.bipartite)
        written, edge_index, asked = numbered(written, edge_index, asked, rows.times, apart)
    arrays: dict[str, Any] = {"edge_index": edge_index, "y": np.zeros(count := len(written))}
    if len(holders) > 1:
        arrays["edge_index"] = np.concatenate([edge_index, asked], 1)
    elif pairs is not None:
        arrays["edge_label_index"] = asked

    owner, graphs, labelled = edges if nodes is None else nodes, None, None
    if tables.graph_id is not None:
        graphs = Graphs.of(nodes, edges, network, tables.graph_id)
        arrays["batch"] = graphs.of_nodes
        written = graphs.ids
        named = [(owner, key(tables.graph_id))]
    ids = ids_as_given(written, named)
    if has_node_labels:
        labels = read_node_labels(nodes, edges, network, graphs, ids, tables, task, given)
        of_nodes = arrays.get("batch", np.arange(count))
        labelled = Labelled(labels, of_nodes, np.where(is_known, of_nodes[network.edges], -1))
    if saved is None:
        schema = replace(schema, edge_classes=list(rows.classes))
        if with_features:
            schema = with_columns(schema, nodes, edges, ends, tables, rows, labelled)
    holders = [each for each in holders if len(each[0]) or saved is None]
    arrays |= _features(nodes, count, holders, tables, schema)
    if (weights := arrays.get("edge_weight")) is not None:
        if saved is None and weights.any() and rows.clock is None:  # in time, it would look ahead
            schema = replace(schema, weight_unit=float(np.median(weights[weights > 0])))
        arrays["edge_weight"] = weights / schema.weight_unit

    bare = from_arrays(
        PurePath(owner.name).name, arrays, True, "link" if task == "link" else "none"
    )
    graph = _described(replace(bare.graph, schema=schema), nodes, holders, tables, ids, graphs)
    dataset = Dataset(graph, bare.labels if labelled is None else labelled.labels)
    return rows.added_to(dataset, edges, is_known, pairs, tables)


def _is_bipartite(
    nodes: Table | None,
    edges: Table,
    ends: list[str],
    network: Network,
    tables: Tables,
    has_node_labels: bool,
) -> bool:
    if tables.bipartite is not None or tables.graph_id is not None:
        return bool(tables.bipartite)
    headers = [edges.headers.get(end, end) for end in ends]
    if nodes is None and not has_node_labels:
        return are_two_sets(edges.name, headers, network.keys, network.edges)
    if name_two_sets(headers) and len(both := np.intersect1d(*network.edges)) and both[-1] >= 0:
        raise InputError(
            f"{edges.name}: {headers} seem to name two sets of nodes, but the id "
            f"{network.ids[both[-1]]!r} is in both. Give each set ids of its own, or pass "
            "--no-bipartite if they are one set."
        )
    return False


def _features(
    nodes: Table | None, count: int, edges: Holders, tables: Tables, schema: Schema
) -> dict[str, Any]:
    """x, edge_attr and edge_weight."""
    arrays: dict[str, Any] = {}
    if schema.node_columns:
        if nodes is None:
            raise InputError("the model needs the features in --nodes")
        arrays["x"] = torch.from_numpy(encode(nodes, schema.node_columns, tables, count))
    if any(len(table) for table, _ in edges) and (columns := schema.edge_columns):
        arrays["edge_attr"] = _kept([encode(t, columns, tables, len(t)) for t, _ in edges], edges)
    if edges and tables.weight is not None:
        arrays["edge_weight"] = _kept([_weights(table, tables) for table, _ in edges], edges)
    return arrays


def _kept(blocks: list[np.ndarray], edges: Holders) -> np.ndarray:
    each = zip(blocks, edges, strict=True)
    blocks = [block if mask.all() else block[mask] for block, (_, mask) in each]
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


def _described(
    graph: GraphData,
    nodes: Table | None,
    edges: Holders,
    tables: Tables,
    ids: np.ndarray,
    graphs: Graphs | None,
) -> GraphData:
    """With what the tables tell beyond their matrices."""
    schema = graph.schema
    assert schema is not None
    about: dict[str, Any] = {"features": _named(schema.node_columns)}
    about |= {"ids": None if graphs else ids, "kinds": _kinds(nodes, tables, graph.num_nodes)}
    if nodes is not None:
        texts = [each for each in schema.node_columns if isinstance(each, Text)]
        about["texts"] = {c.name: c.terms(values.present(nodes, c.name, tables)) for c in texts}
        if (codes := wide_codes(nodes, schema.node_columns, graph.num_nodes)) and graphs:
            codes = codes._replace(values=codes.values[graphs.of_nodes.argsort(kind="stable")])
        about["codes"] = codes
    of_edges: dict[str, Any] = {"features": _named(schema.edge_columns)}
    of_edges["relations"] = _relations(schema.edge_columns, tables)
    if found := [each for t, _ in edges if (each := wide_codes(t, schema.edge_columns, len(t)))]:
        kept = _kept([each.values.numpy() for each in found], edges)
        of_edges["codes"] = found[0]._replace(values=torch.from_numpy(kept))
    return replace(
        graph,
        nodes=replace(graph.nodes, **about),
        edges=replace(graph.edges, **of_edges),
        graph_ids=ids if graphs else None,
    )


def _named(columns: list[Column]) -> list[Feature]:
    return [Feature(each.name, each.is_scaled) for each in columns for _ in range(each.width)]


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

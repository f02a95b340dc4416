"""From the tables of nodes and edges to a `Dataset`, and the schema that a model keeps."""

from dataclasses import fields, replace
from pathlib import PurePath
from typing import Any

import numpy as np
import torch

from ...errors import InputError
from ..dataset import Dataset
from ..graph_data import GraphData
from ..labels import Split
from ..readers.arrays import from_arrays
from . import values
from .choosing import Early, Labelled, check_columns, with_columns
from .columns.category import Category
from .columns.column import Column
from .columns.kinds import encode, features_of, wide_codes
from .columns.text import Text
from .conflicts import check_flags
from .edge_rows import EdgeRows, numbered, with_new_ends
from .ends import are_two_sets, name_two_sets
from .given import GivenLabels
from .node_ids import Network, ids_as_given
from .node_rows import Graphs, later_labels, read_node_labels
from .node_tables import KIND
from .node_times import NodeTimes
from .opening import open_edges, open_tables
from .options import TableOptions, Tables
from .schema import REMEMBERED, Schema
from .table import Table, key
from .timeline import periods_of

Holders = list[tuple[Table, np.ndarray]]  # tables of edges, each with a mask of the rows to keep
_MOST_SHOWN = 4_000_000  # cells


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
    if saved is not None and type(saved) is not Schema:
        raise InputError("the model was fitted on a database, so pass --database and --questions")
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
        schema = replace(schema, options=options, headers=headers, clock=rows.clock, **rows.timing)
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
    times, early = None, None
    if has_node_labels:
        labels = read_node_labels(nodes, edges, network, graphs, ids, tables, task, given)
        of_nodes = arrays.get("batch", np.arange(count))
        labelled = Labelled(labels, of_nodes, np.where(is_known, of_nodes[network.edges], -1))
    if saved is None and labelled is not None and tables.time is not None:
        times = NodeTimes.read(nodes, edges, network, tables, schema)
        labelled, early, schema = _split_by_time(times, labelled, network, graphs, ids, tables)
    elif saved is not None and saved.is_as_of:
        times = NodeTimes.read(nodes, edges, network, tables, saved)
    elif (is_early := rows.is_early) is not None:
        early = Early(np.isin(np.arange(count), edge_index[:, is_early[is_known]]), is_early)
    if saved is None:
        schema = replace(schema, edge_classes=list(rows.classes))
        if labelled is not None:
            about: dict[str, Any] = {"task": labels.task, "node_classes": labels.names}
            about["label"] = [key(each) for each in tables.label if not (given and given.is_closed)]
            schema = replace(schema, split_column=tables.split_column, **about)
        if with_features:
            schema = with_columns(schema, nodes, edges, ends, tables, rows, labelled, early)
    holders = [each for each in holders if len(each[0]) or saved is None]
    arrays |= _features(nodes, count, holders, tables, schema)
    if (weights := arrays.get("edge_weight")) is not None:
        if saved is None and weights.any() and early is None:  # in time, it would look ahead
            schema = replace(schema, weight_unit=float(np.median(weights[weights > 0])))
        arrays["edge_weight"] = weights / schema.weight_unit

    bare = from_arrays(
        PurePath(owner.name).name, arrays, True, "link" if task == "link" else "none"
    )
    graph = _described(replace(bare.graph, schema=schema), nodes, holders, tables, ids, graphs)
    dataset = Dataset(graph, bare.labels if labelled is None else labelled.labels)
    dataset = rows.added_to(dataset, edges, is_known, pairs, tables)
    graph = dataset.graph
    if times is not None and graphs is None:
        graph = times.added_to(graph, is_known)
    if saved is not None and graphs is None:
        graph = graph.with_nodes(labels=later_labels(nodes, tables, saved, count))
    elif saved is None and schema.is_as_of:
        graph = graph.with_nodes(labels=dataset.labels.as_floats())
    if early is not None:
        order = slice(None) if graphs is None else graphs.of_nodes.argsort(kind="stable")
        graph = graph.with_nodes(is_early=torch.from_numpy(early.nodes[order]))
    shown = nodes if dataset.level == "node" else edges if dataset.level == "edge" else None
    if saved is None and shown is not None and len(shown) * len(shown.columns) <= _MOST_SHOWN:
        graph = replace(
            graph, cells=shown.at(np.flatnonzero(is_known)) if shown is edges else shown
        )
    return replace(dataset, graph=graph)


def _split_by_time(
    times: NodeTimes,
    labelled: Labelled,
    network: Network,
    graphs: Graphs | None,
    ids: np.ndarray,
    tables: Tables,
) -> tuple[Labelled, Early, Schema]:
    of_rows = times.of_nodes if graphs is None else times.of_graphs(graphs.of_nodes, network)
    parts, end, delay, until = times.timeline(of_rows, labelled.labels, ids, tables)
    is_early = ~(of_rows > end)
    of_edges = (is_early[labelled.of_ends] & (labelled.of_ends >= 0)).all(0)
    if times.of_edges is not None:
        of_edges &= times.of_edges <= end
    schema = replace(
        times.schema,
        delay=delay,
        until=until,
        is_as_of=graphs is None,
        periods=periods_of(of_rows, parts),
    )
    labelled = labelled._replace(labels=replace(labelled.labels, splits=[Split.of(parts)]))
    return labelled, Early(is_early[labelled.of_nodes], of_edges), schema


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
    about: dict[str, Any] = {"features": features_of(schema.node_columns)}
    about |= {"ids": None if graphs else ids, "kinds": _kinds(nodes, tables, graph.num_nodes)}
    if nodes is not None:
        texts = [each for each in schema.node_columns if isinstance(each, Text)]
        about["texts"] = {c.name: c.terms(values.present(nodes, c.name, tables)) for c in texts}
        if (codes := wide_codes(nodes, schema.node_columns, graph.num_nodes)) and graphs:
            codes = codes._replace(values=codes.values[graphs.of_nodes.argsort(kind="stable")])
        about["codes"] = codes
    of_edges: dict[str, Any] = {"features": features_of(schema.edge_columns)}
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

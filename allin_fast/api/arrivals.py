"""Reading the new rows that a served graph is given."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.sparse import coo_array, issparse, vstack
from torch import Tensor
from torch_geometric.data import Data

from ..data.graph_data import GraphData
from ..data.readers.arrays import as_array, as_features, from_arrays, usable_labels
from ..data.tables.files import is_frame, open_table
from ..data.tables.ids import hashed, normal_form
from ..data.tables.labels import classes_among
from ..data.tables.options import Tables
from ..data.tables.reading import read_tables
from ..data.tables.schema import Schema
from ..data.tables.table import key
from ..errors import InputError
from ..serving.growth import Arrival, fingerprints
from ..serving.state import State
from ..tasks.predictions import class_names


def read_arrival(state: State, data: Any, y: Any = None) -> Arrival:
    """`y` gives labels by id, to new nodes or to old ones."""
    labelled = pd.Series(y if y is not None else {}, dtype=object).dropna()
    if y is not None and (state.model.level != "node" or not isinstance(y, Mapping | pd.Series)):
        raise InputError("y is a dict or a Series of labels by id, for a model of nodes")
    schema, more = state.model.preprocessor.schema, labelled.index.tolist()
    found = (
        _of_arrays(state, data, more) if schema is None else _of_tables(state, data, schema, more)
    )
    graph, count = found.graph, len(found.rows)
    if not len(labelled):
        return found
    task, width = state.model.task, state.model.known.labels[:1].numel()
    if task.classes:
        at = classes_among(class_names(task.names, task.classes), labelled.tolist())
        if (at < 0).any():
            raise InputError(
                f"the label {labelled.iloc[at.argmin()]!r} is none of the model's classes"
            )
        values = torch.tensor(task.classes)[at].double()
    else:
        values = torch.from_numpy(np.array(labelled.tolist(), float))
    names = found.rows.numpy() if graph.nodes.ids is None else graph.nodes.ids
    rows = pd.Index(normal_form(names)).get_indexer(normal_form(more))
    labels = (
        torch.full((count, width), torch.nan).double()
        if graph.nodes.labels is None
        else graph.nodes.labels
    )
    labels[rows] = values.reshape(len(rows), width)
    return found._replace(graph=graph.with_nodes(labels=labels))


def rows_in(state: State, ids: list[Any]) -> Tensor:
    """Of nodes that the state has."""
    if state.model.preprocessor.schema is None:
        rows = torch.tensor(pd.to_numeric(pd.Series(ids), "coerce").fillna(-1).to_numpy(np.int64))
    else:
        rows = state.index.find(hashed(normal_form(ids)))
    if (is_lost := (rows < 0) | (rows >= state.count)).any():
        raise InputError(f"the served graph has no node {ids[int(is_lost.int().argmax())]!r}")
    return rows


def _of_tables(state: State, data: Any, schema: Schema, more: list[Any]) -> Arrival:
    if isinstance(data, tuple | list) and len(data) == 2:
        data = Tables(nodes=data[0], edges=data[1])
    if not isinstance(tables := Tables() if data is None else data, Tables):
        raise InputError("the model was fitted on tables, so pass (nodes, edges) or Tables")
    options, encodings = schema.options, [tables.encoding, schema.options.encoding]
    given, header = tables.nodes, tables.id or options.id or "id"
    sources = list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
    if not all(is_frame(each) or isinstance(each, str | PathLike) for each in sources):
        raise InputError("the model was fitted on tables, so the new nodes must be a table too")
    parts = [
        open_table(each, "nodes", {key(header)}, encodings, schema.has_header) for each in sources
    ]
    if not parts and (schema.headers or schema.node_tables):
        empty = pd.DataFrame(columns=[*{header, *schema.headers.values()}], dtype="str")
        parts = [open_table(empty, "nodes", set(), [])] * max(1, len(schema.node_tables))
    edges = tables.edges
    if edges is None:
        needed = (
            options.source or "source",
            options.target or "target",
            schema.clock and schema.clock.name,
        )
        edges = pd.DataFrame(columns=[each for each in needed if each], dtype="str")
    # Old nodes come in as those that only the edges name.
    tables = replace(tables, nodes=parts, edges=edges, unknown_ids="add" if parts else None)
    graph = read_tables(tables, state.model.preprocessor.with_features, "none", schema).graph
    hashes, listed = fingerprints(graph), sum(map(len, parts))
    is_added = ~torch.isin(hashed(normal_form(more)), hashes).numpy()
    if extra := [each for each, is_extra in zip(more, is_added, strict=True) if is_extra]:
        graph, hashes = (
            _with_blank_nodes(graph, extra),
            torch.cat([hashes, hashed(normal_form(extra))]),
        )
    rows, names = state.index.find(hashes), graph.nodes.names
    is_new = torch.arange(len(rows)) < listed if parts else rows < 0
    if (is_wrong := is_new & (rows >= 0)).any():
        raise InputError(
            f"the served graph has the node {names[is_wrong.numpy()].tolist()[0]!r} already. Pass "
            "only the new nodes; for the others, there is `ids`."
        )
    if (is_wrong := ~is_new & (rows < 0)).any():
        raise InputError(
            f"{names[is_wrong.numpy()].tolist()[0]!r} is neither in the served graph nor "
            "among the new nodes"
        )
    rows[is_new] = state.count + torch.arange(int(is_new.sum()))
    if options.weight and graph.edges.weight is None:  # there are no edges
        graph = graph.with_edges(weight=torch.zeros(0).double())
    return Arrival(graph, rows, is_new)


def _with_blank_nodes(graph: GraphData, ids: list[Any]) -> GraphData:
    def padded(values: Any, blank: float = 0) -> Any:
        if values is None:
            return None
        if isinstance(values, Tensor):
            return torch.cat([values, values.new_full((len(ids), *values.shape[1:]), blank)])
        return np.append(values.astype(object), [""] * len(ids))

    nodes, codes = graph.nodes, graph.nodes.codes
    return graph.with_nodes(
        count=nodes.count + len(ids),
        ids=np.concatenate([nodes.names.astype(object), pd.Series(ids).to_numpy(object)]),
        x=padded(nodes.x),
        kinds=padded(nodes.kinds),
        time=padded(nodes.time, -np.inf),
        labels=padded(nodes.labels, np.nan),
        codes=codes and codes._replace(values=padded(codes.values, -1)),
    )


def _of_arrays(state: State, data: Any, more: list[Any]) -> Arrival:
    """The new nodes' numbers follow the graph's, and the edges use those."""
    inputs, count = state.model.preprocessor, state.count
    if isinstance(data, str | PathLike):
        with np.load(data) as stored:
            data = dict(stored)
    if isinstance(data, tuple | list) and len(data) == 2 and not any(map(is_frame, data)):
        data = {"x": data[0], "edge_index": data[1]}
    if not isinstance(data := {} if data is None else data, Data | Mapping):
        raise InputError("the model was fitted on arrays, so pass (x, edge_index), or PyG's Data")
    names = (n for n in ("edge_index", "edge_weight", "edge_attr", "y") if data.get(n) is not None)
    arrays = {name: as_array(data[name]) for name in names}
    edges = arrays.get("edge_index", np.zeros((2, 0), np.int64))
    if edges.ndim != 2 or len(edges) != 2 or (edges.size and edges.dtype.kind not in "iu"):
        raise InputError("edge_index must hold the nodes' numbers, in the shape [2, edges]")
    x = None if data.get("x") is None else as_features(data["x"])
    new = (
        x.shape[0]
        if x is not None
        else 0
        if inputs.columns["x"]
        else max(0, edges.max(initial=0) + 1 - count)
    )
    ends = np.append(edges, np.array(more, np.int64)).astype(np.int64)
    if len(lost := ends[(ends < 0) | (ends >= count + min(new, edges.size if x is None else new))]):
        raise InputError(
            f"{lost[0]} is neither in the served graph nor among the new nodes, which count "
            f"from {count}"
        )
    rows = np.append(count + np.arange(new), np.unique(ends[ends < count]))
    labels, small = arrays.pop("y", None), {"y": np.zeros(len(rows))}
    if inputs.columns["x"]:
        x = np.zeros((0, inputs.columns["x"])) if x is None else x.reshape(new, -1)
        blank = len(rows) - new, x.shape[1]
        small["x"] = (
            vstack([x, coo_array(blank)])
            if issparse(x)
            else np.vstack([x, np.zeros(blank, x.dtype)])
        )
    small["edge_index"] = pd.Index(rows).get_indexer(edges.ravel()).reshape(2, -1)
    graph = from_arrays("the new rows", arrays | small, inputs.with_features, "none").graph
    if labels is not None and state.model.level == "node":
        given = usable_labels(graph.name, {"y": labels}, state.model.task.as_argument, new)
        if given is None:
            raise InputError(f"y must have a label, or −1 or NaN, for each of the {new} new nodes")
        graph = graph.with_nodes(
            labels=torch.nn.functional.pad(given, (0, 0, 0, len(rows) - new), value=torch.nan)
        )
    if state.has_weights != (graph.edges.weight is not None):
        if graph.num_edges:
            raise InputError(
                f"the served graph has {'' if state.has_weights else 'no '}edge weights, unlike "
                "these edges"
            )
        graph = graph.with_edges(weight=torch.zeros(0).double() if state.has_weights else None)
    return Arrival(graph, torch.from_numpy(rows), torch.arange(len(rows)) < new)

"""The quick way to read a few new rows, for frames as programs make them.

`read_tables` takes 25 ms however few the rows, mostly to match ids in any spelling. This gives what
that would, or else None, and so leaves every unusual input and every error to it.
"""

import re
from typing import Any

import numpy as np
import pandas as pd
import torch

from ..data.graph_data import Edges, GraphData, Nodes
from ..data.tables.columns.category import Category
from ..data.tables.columns.column import Column
from ..data.tables.columns.kinds import features_of
from ..data.tables.columns.quantity import Number
from ..data.tables.files import open_table
from ..data.tables.ids import hashed
from ..data.tables.schema import Schema
from ..data.tables.table import key
from .growth import Arrival
from .state import State

_PLAIN_ID = re.compile(r"(?!-?\d+\.0+$)[!-~]+")


def plain_arrival(state: State, data: Any, schema: Schema) -> Arrival | None:
    """Without labels."""
    is_pair = isinstance(data, tuple) and len(data) == 2
    if not is_pair or not all(type(each) is pd.DataFrame and len(each) for each in data):
        return None
    options, columns = schema.options, schema.node_columns + schema.edge_columns
    is_wide = any(isinstance(each, Category) and each.rare for each in columns)
    if state.states is None or is_wide or options.type or options.missing or schema.node_tables:
        return None
    nodes, edges = data
    of_nodes, of_edges = ({key(h): h for h in each.columns.tolist()} for each in data)
    needed = [key(options.source or "source"), key(options.target or "target")]
    needed += [key(options.weight)] * bool(options.weight)
    if (
        (len(of_nodes), len(of_edges)) != (nodes.shape[1], edges.shape[1])
        or {key(options.id or "id"), *(c.name for c in schema.node_columns)} - of_nodes.keys()
        or {*needed, *(c.name for c in schema.edge_columns)} - of_edges.keys()
    ):
        return None
    ids = nodes[of_nodes[key(options.id or "id")]].tolist()
    pairs = zip(*(edges[of_edges[name]].tolist() for name in needed[:2]), strict=True)
    ends = [each for pair in pairs for each in pair]
    names = list(dict.fromkeys(ids + ends))
    if not _are_plain(names) or names[: len(ids)] != ids:
        return None
    rows, is_new = (
        state.index.find(hashed(list(map(str, names)))),
        torch.arange(len(names)) < len(ids),
    )
    x = _encoded(nodes, of_nodes, schema.node_columns, schema, len(names))
    attr = _encoded(edges, of_edges, schema.edge_columns, schema, len(edges))
    weight = None if not options.weight else _numbers(edges, [of_edges[needed[2]]])
    if x is None or attr is None or not torch.equal(rows < 0, is_new):
        return None
    if options.weight and (weight is None or not (weight >= 0).all()):
        return None
    rows[is_new], places = state.count + torch.arange(len(ids)), {n: i for i, n in enumerate(names)}
    index = torch.tensor([places[each] for each in ends]).view(-1, 2).T.contiguous()
    weights = None if weight is None else torch.from_numpy(weight[:, 0] / schema.weight_unit)
    graph = GraphData(
        "the new rows",
        Nodes(
            len(names),
            x if x.numel() else None,
            np.array(names, object if type(ids[0]) is str else None),
            features=features_of(schema.node_columns),
        ),
        Edges(
            index,
            weights,
            attr if attr.numel() else None,
            features=features_of(schema.edge_columns),
        ),
        schema=schema,
    )
    return Arrival(graph, rows, is_new)


def _are_plain(ids: list[Any]) -> bool:
    """Whether each is in its normal form already."""
    if (kinds := set(map(type, ids))) == {int}:
        return max(map(abs, ids)) < 2**63
    return kinds == {str} and all(map(_PLAIN_ID.fullmatch, ids))


def _numbers(frame: pd.DataFrame, headers: list[Any]) -> np.ndarray | None:
    if not headers:
        return np.zeros((len(frame), 0))
    places = {header: i for i, header in enumerate(frame.columns.tolist())}
    found = frame.take([places[each] for each in headers], axis=1).to_numpy()
    if found.dtype.kind not in "iuf":
        return None
    found = found.astype(float)
    return None if np.isinf(found).any() else found


def _encoded(
    frame: pd.DataFrame, headers: dict[str, Any], columns: list[Column], schema: Schema, rows: int
) -> torch.Tensor | None:
    numbers = _numbers(frame, [headers[each.name] for each in columns if isinstance(each, Number)])
    if numbers is None:
        return None
    others = [headers[each.name] for each in columns if not isinstance(each, Number)]
    table = open_table(frame[others], "new", set(), []) if others else None
    out, start, values = np.zeros((rows, sum(each.width for each in columns))), 0, iter(numbers.T)
    for column in columns:
        target = out[:, start : (start := start + column.width)]
        if isinstance(column, Number):
            column.fill(next(values), target)
        elif table is not None:
            column.encode(table, schema.options, target)
    return torch.from_numpy(out)

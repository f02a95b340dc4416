"""Turning the ids in the tables of nodes and edges into row numbers."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ...errors import InputError
from ..graph_data import GraphData
from .ends import is_header
from .ids import normal_form
from .node_tables import KIND
from .options import TableOptions
from .table import Table, as_text, key, rows_of, without_point

log = logging.getLogger(__name__)
_WITHIN = "\x1f"  # joins a graph's id to a node's
_TOTALS = "total", "totals", "grand total", "sum"


@dataclass(frozen=True)
class Network:
    ids: pd.Series  # as written
    keys: pd.Series  # as matched
    edges: np.ndarray  # [2, E], with −1 for an id that the nodes lack
    is_exact: bool  # whether 18.0 and 18 are two nodes

    def rows_of(self, table: Table, column: str) -> np.ndarray:
        return rows_of(_as_ids(table.text(column), self.is_exact), self.keys)

    @staticmethod
    def of(nodes: Table | None, edges: Table, ends: list[str], options: TableOptions) -> "Network":
        # If the edges name their graph, each graph may number its nodes from 0.
        within = options.graph_id if _has_graph_id(edges, options) or nodes is None else None
        # 18.0 is the node 18, unless one column has both.
        holders = (
            [(edges, end) for end in ends]
            if nodes is None
            else [(nodes, nodes.find(options.id or "id", "--id"))]
        )
        is_exact = any(_has_both_forms(table.text(column)) for table, column in holders)
        sides = [_keys(edges, column, within, is_exact) for column in ends]
        ids = keys = pd.Series([], dtype="str")
        if nodes is not None:
            column = nodes.find(options.id or "id", "--id")
            ids, keys = nodes.written(column), _keys(nodes, column, within, is_exact)
            kinds = "" if KIND not in nodes.columns else ". Ids must differ across kinds of node."
            nodes.refuse(column, keys.duplicated(), "is the id of an earlier row too" + kinds)
        rows = np.stack([rows_of(side, keys) for side in sides])
        is_total = len(keys) and key(keys.iloc[-1]).rstrip(":") in _TOTALS
        if nodes is not None and is_total and not (rows == len(keys) - 1).any():
            nodes.fail(column, len(keys) - 1, "has no edges and seems to be a total. Delete it.")
        if nodes is None or options.unknown_ids == "add":
            new = _in_order_of_appearance(
                sides, [_as_ids(edges.written(end), is_exact) for end in ends], rows < 0
            )
            keys = pd.concat([keys, new.key], ignore_index=True)
            ids = pd.concat([ids, new.id.str.strip()], ignore_index=True)
            rows = np.stack([rows_of(side, keys) for side in sides])
            if nodes is not None:
                log.info("Added %d nodes that only the edges name.", len(new))
        elif options.unknown_ids == "drop":
            log.info("Dropped %d edges to unknown ids.", (rows < 0).any(0).sum())
        else:
            for column, side in zip(ends, rows, strict=True):
                problem = f"is not an id in {nodes.name}. Pass --unknown-ids add or drop."
                edges.refuse(column, side < 0, problem)
        return Network(ids, keys, rows, is_exact)


def end_columns(
    edges: Table, nodes: Table | None, options: TableOptions
) -> tuple[Table, list[str]]:
    """The table, with its first row back if that was no header; and the source and target."""
    names = [name for name in edges.columns if not name.startswith("unnamed: ")]
    if options.source or options.target or {"source", "target"} <= set(names):
        ends = [
            edges.find(options.source or "source", "--source"),
            edges.find(options.target or "target", "--target"),
        ]
        if ends[0] == ends[1]:
            raise InputError("--source and --target must be two columns")
        return edges, ends
    if len(names) != 2:
        raise InputError(f"{edges.name} has the columns {names}. Name its --source and --target.")
    first = [cell for cell in edges.header if cell.strip()]
    ids = [edges.text(name) for name in names]
    ids += [] if nodes is None else [nodes.text(nodes.find(options.id or "id", "--id"))]
    if edges.header and not is_header(edges.name, first, ids):
        log.info("%s has no header: its first row %r is an edge.", edges.name, first)
        columns = {
            name: pd.concat([pd.Series([cell]), edges.columns[old]], ignore_index=True)
            for name, old, cell in zip(("source", "target"), names, first, strict=True)
        }
        below = edges.place
        edges = replace(edges, columns=columns, place=lambda r: below(r - 1) if r else "first row")
        return edges, list(columns)
    return edges, names


def ids_as_given(ids: Any, holders: list[tuple[Table, str]]) -> np.ndarray:
    """These written ids in the type that their columns have. Text, unless all of them have one."""
    ids = pd.Series(ids, dtype="str")
    found, is_open = [], np.ones(len(ids), bool)
    for table, column in holders:
        if not is_open.any() or column not in table.typed:
            continue
        rows = rows_of(ids, table.written(column))
        places = np.flatnonzero(is_open & (rows >= 0))
        if len(places) and (given := table.given(column, rows[places])) is not None:
            found.append(given.set_axis(places))
            is_open[places] = False
    if is_open.any() or not found:
        return np.asarray(ids, object)
    if len({each.dtype for each in found}) > 1:  # NumPy would join int64 and uint64 as floats
        found = [each.astype(object) for each in found]
    return pd.concat(found).sort_index().infer_objects().to_numpy()


def rows_named(graph: GraphData, ids: Any) -> np.ndarray:
    """The rows of these nodes or graphs. Without a table, a node's id is its row."""
    unit = "node" if graph.ptr is None else "graph"
    return rows_among(graph.row_ids, ids, f"{graph.name} has no {unit}")


def rows_among(known: Any, ids: Any, complaint: str) -> np.ndarray:
    if ((rows := rows_found(known, ids)) < 0).any():
        raise InputError(f"{complaint} {as_text(ids)[rows < 0].iloc[0]!r}")
    return rows


def rows_found(known: Any, ids: Any) -> np.ndarray:
    """Each id's row among the known ones, or −1. The same spelling comes before the normal form."""
    rows = rows_of(as_text(ids).str.strip(), as_text(known).str.strip())
    if (rows >= 0).all():
        return rows
    return np.where(rows >= 0, rows, rows_of(normal_form(ids), normal_form(known)))


def graph_of_key(keys: pd.Series) -> pd.Series:
    return keys.str.replace(f"(?s){_WITHIN}.*", "", regex=True)


def _has_graph_id(edges: Table, options: TableOptions) -> bool:
    return options.graph_id is not None and key(options.graph_id) in edges.columns


def _has_both_forms(text: pd.Series) -> bool:
    whole = without_point(text)
    return whole is not text and bool(whole[whole != text].isin(text).any())


def _as_ids(text: pd.Series, is_exact: bool) -> pd.Series:
    return text if is_exact else without_point(text)


def _keys(table: Table, column: str, within: str | None, is_exact: bool) -> pd.Series:
    keys = _as_ids(filled_text(table, column), is_exact)
    if within is None:
        return keys
    return without_point(filled_text(table, table.find(within, "--graph-id"))) + _WITHIN + keys


def filled_text(table: Table, column: str) -> pd.Series:
    text = table.text(column)
    table.refuse(column, text == "", "is empty, but must be an id")
    return text


def _in_order_of_appearance(
    keys: list[pd.Series], ids: list[pd.Series], is_new: np.ndarray
) -> pd.DataFrame:
    firsts = [
        pd.DataFrame({"key": side, "id": written})[new].drop_duplicates("key")
        for side, written, new in zip(keys, ids, is_new, strict=True)
    ]
    return pd.concat(firsts).sort_index(kind="stable").drop_duplicates("key")

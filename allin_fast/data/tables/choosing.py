"""Deciding which columns become features, which makes the schema of a fit."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from ...errors import InputError
from ..labels import Labels
from .columns.kinds import choose_columns
from .copies import copies_in
from .edge_rows import EdgeRows
from .options import Tables
from .schema import Schema
from .table import Table, key

# Rare terms lie in a text's trailing components. Only a table of few rows has the room for them.
_NODE_TEXT_WIDTH, _WIDE_TEXT_WIDTH, _FEW_ROWS, _EDGE_TEXT_WIDTH = 256, 500, 30_000, 16
_MOST_RELATIONS = 16
_MOST_TEXT_CELLS = 2**25  # of one text, with its means over each kind of edge


class Labelled(NamedTuple):
    """The labels of nodes or graphs, and the row that belongs to each node and to each end."""

    labels: Labels
    of_nodes: np.ndarray
    of_ends: np.ndarray  # [2, rows of the edges' table], with −1 for an edge that is dropped


class Early(NamedTuple):
    """With --time, what belongs to the training period, from which alone anything is learned."""

    nodes: np.ndarray
    edges: np.ndarray  # for each row of their table


def check_columns(
    nodes: Table | None, edges: Table, ends: list[str], tables: Tables, with_features: bool
) -> None:
    """That the flags name columns that are there, and give none of them two roles."""
    for flag in "features", "ignore", "keep", "categorical", "text":
        for header in getattr(tables, flag):
            holder = edges if nodes is None or key(header) in edges.columns else nodes
            holder.find(header, f"--{flag}")
    if nodes is not None:  # before a mistyped label can be complained about as a feature
        for header in tables.label:
            nodes.find(header, "--label")
    kept_back = {key(name) for name in (tables.edge_label, *tables.history) if name}
    used = (*tables.features, *tables.keep, *tables.text, tables.type, tables.edge_type)
    if both := _answers(tables) & {key(name) for name in used if name}:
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
    if both := set(map(key, tables.keep)) & set(map(key, tables.ignore)):
        raise InputError(f"{both.pop()!r} cannot be --keep, and --ignore too")


def with_columns(
    schema: Schema,
    nodes: Table | None,
    edges: Table,
    ends: list[str],
    tables: Tables,
    rows: EdgeRows,
    labelled: Labelled | None,
    early: Early | None,
) -> Schema:
    node_columns, of_edges = [], _answers(tables) | {*ends, key(tables.weight or "")}
    if nodes is not None:
        taken = _answers(tables) | {key(tables.id or "id")}
        if labelled is not None:
            taken |= copies_in(
                nodes, taken, tables, labelled.labels, [labelled.of_nodes[: len(nodes)]]
            )
        is_fitted = None if early is None else early.nodes[: len(nodes)]
        count = len(nodes) if is_fitted is None else int(is_fitted.sum())
        width = _WIDE_TEXT_WIDTH if count <= _FEW_ROWS else _NODE_TEXT_WIDTH
        if tables.edge_type is not None:
            cells = count * (1 + edges.codes(key(tables.edge_type)).nunique())
            width = min(width, max(_EDGE_TEXT_WIDTH, _MOST_TEXT_CELLS // max(1, cells)))
        node_columns = choose_columns(nodes, taken, tables, width, is_fitted)
    if labelled is not None:
        of_edges |= copies_in(edges, of_edges, tables, labelled.labels, list(labelled.of_ends))
    elif rows.labels is not None:
        y = torch.from_numpy(rows.labels)
        labels = (
            Labels(y.nan_to_num(-1).long()) if rows.classes else Labels(y[:, None], "regression")
        )
        of_edges |= copies_in(edges, of_edges, tables, labels, [np.arange(len(edges))], True)
    edge_columns = choose_columns(edges, of_edges, tables, _EDGE_TEXT_WIDTH, early and early.edges)
    if tables.text_model and not any(each.kind == "text" for each in node_columns + edge_columns):
        raise InputError("--text-model found no column of text. Name one with --text.")
    return replace(
        schema,
        node_columns=node_columns,
        edge_columns=edge_columns,
        history_columns=rows.history_columns(edges, tables, _EDGE_TEXT_WIDTH),
    )


def _answers(tables: Tables) -> set[str]:
    """The columns that are never features."""
    others = tables.edge_label, tables.split_column, tables.graph_id, tables.time
    return {key(name) for name in (*tables.label, *tables.history, *others) if name}

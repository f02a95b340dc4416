"""Nodes or graphs as the rows of a task: their labels, and their split."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ...errors import InputError
from ..labels import Labels, Split
from . import labels, values
from .given import GivenLabels
from .node_ids import Network, filled_text, graph_of_key
from .options import TableOptions
from .schema import Schema
from .table import Table, key, rows_of, without_point


class Graphs(NamedTuple):
    """By --graph-id."""

    ids: pd.Index
    of_rows: np.ndarray  # of the table of nodes, or else of edges
    of_nodes: np.ndarray

    @staticmethod
    def of(nodes: Table | None, edges: Table, network: Network, header: str) -> "Graphs":
        owner = edges if nodes is None else nodes
        of_rows, ids = pd.factorize(
            without_point(filled_text(owner, owner.find(header, "--graph-id")))
        )
        if nodes is None:
            return Graphs(ids, of_rows, rows_of(graph_of_key(network.keys), pd.Series(ids)))
        if len(network.ids) > len(nodes):
            raise InputError("with --graph-id, every node needs a row: use --unknown-ids drop")
        return Graphs(ids, of_rows, of_rows)


def read_node_labels(
    nodes: Table | None,
    edges: Table,
    network: Network,
    graphs: Graphs | None,
    ids: np.ndarray,
    options: TableOptions,
    task: str | None,
    given: GivenLabels | None,
) -> Labels:
    """With their split, for the nodes or graphs that have these ids."""
    if given is None and (not options.label or (nodes is None and graphs is None)):
        raise InputError(
            "pass --label, a column of --nodes; or to `transfer`, --edge-label or --task link"
        )
    owner = edges if nodes is None else nodes
    others = {key(each) for each in (*options.label, options.id or "id", options.graph_id) if each}

    def by_row(header: str, cells: np.ndarray) -> np.ndarray:
        """For each graph, or for each node, added ones included."""
        if graphs is not None:
            return labels.of_graphs(owner, header, cells, graphs.of_rows)
        return np.pad(cells, (0, len(ids) - len(cells)), constant_values=np.nan)

    def evidence() -> np.ndarray | None:
        return None if nodes is None or graphs else labels.numbers_in(nodes, others)

    if given is None:
        found = labels.read_labels(owner, options, task, evidence)
        columns = found.as_floats().numpy().T
        y = torch.from_numpy(np.stack(list(map(by_row, options.label, columns)), 1))
        found = replace(found, y=y[:, 0].nan_to_num(-1).long() if found.names else y.to(found.y))
    else:
        found = given.read(ids, "node" if graphs is None else "graph", options, task, evidence)
        if len(found.y) != len(ids):
            raise InputError(f"there are {len(found.y)} labels for {len(ids)} rows of {owner.name}")
        own = [owner.text(key(each)) != "" for each in options.label if key(each) in owner.columns]
        if own and graphs is None:
            withheld = np.pad(np.any(own, 0), (0, len(ids) - len(owner)))
            found = replace(found, withheld=torch.from_numpy(withheld))
    if (header := options.split_column) is None:
        return found
    splits = [Split.of(by_row(header, labels.read_parts(owner, header)))]
    return replace(found, splits=splits if given is None else given.splits(splits, found))


def later_labels(
    nodes: Table | None, options: TableOptions, saved: Schema, count: int
) -> Tensor | None:
    """`Nodes.labels` for a saved model, if the table has its label's columns.

    Those of a validation or test split are left out, and so are classes that the model lacks.
    """
    if nodes is None or not saved.label or not set(saved.label) <= nodes.columns.keys():
        return None
    found = np.full((count, len(saved.label)), np.nan)
    for name, column in zip(saved.label, found[: len(nodes)].T, strict=True):
        if saved.task == "classes":
            text = nodes.text(name)[nodes.text(name) != ""]
            at = labels.classes_among(saved.node_classes, text) if len(text) else np.zeros(0)
            column[text.index] = np.where(at >= 0, at, np.nan)
        elif saved.task == "binary":
            column[:] = values.booleans(nodes, name, options)
        else:
            column[:] = values.numbers(nodes, name, options)[0]
    header = options.split_column or saved.split_column
    if key(header) in nodes.columns and not saved.is_as_of:  # in time, the delay guards them
        found[: len(nodes)][nodes.text(key(header)).str.lower().map(labels.PARTS) > 0] = np.nan
    return torch.from_numpy(found)

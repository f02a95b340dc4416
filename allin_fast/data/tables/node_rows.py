"""Nodes or graphs as the rows of a task: their labels, and their split."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...errors import InputError
from ..readers.arrays import MASKS
from ..splits import parts_by_time
from . import labels
from .node_ids import Network, filled_text, graph_of_key, rows_of
from .options import TableOptions
from .table import Table, key
from .times import read_times


class Graphs(NamedTuple):
    """By --graph-id."""

    ids: pd.Index
    of_rows: np.ndarray  # of the table of nodes, or else of edges
    of_nodes: np.ndarray

    @staticmethod
    def of(nodes: Table | None, edges: Table, network: Network, header: str) -> "Graphs":
        owner = edges if nodes is None else nodes
        of_rows, ids = pd.factorize(filled_text(owner, owner.find(header, "--graph-id")))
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
    options: TableOptions,
    task: str | None,
) -> tuple[dict[str, np.ndarray], str, list[Any]]:
    """The arrays of y and the masks, the task, and the classes."""
    if not options.label or (nodes is None and graphs is None):
        raise InputError(
            "pass --label, a column of --nodes; or to `transfer`, --edge-label or --task link"
        )
    owner = edges if nodes is None else nodes

    def by_row(header: str, cells: np.ndarray) -> np.ndarray:
        """For each graph, or for each node, added ones included."""
        if graphs is not None:
            return labels.of_graphs(owner, header, cells, graphs.of_rows)
        return np.pad(cells, (0, len(network.ids) - len(cells)), constant_values=np.nan)

    y, task, classes = labels.read_labels(owner, options, task)
    y = np.stack(list(map(by_row, options.label, y.T)), 1)
    if (header := options.split_column) is not None:
        parts = by_row(header, labels.read_parts(owner, header))
    elif options.time is not None:
        times, ids = _first_times(nodes, edges, network, options), network.ids
        if graphs is not None:
            times, ids = pd.Series(times).groupby(graphs.of_nodes).min().to_numpy(), graphs.ids
        is_labelled = ~np.isnan(y).all(1)
        if (is_lost := is_labelled & np.isnan(times)).any():
            raise InputError(f"--time: {np.asarray(ids)[is_lost][0]!r} has a label, but no time")
        parts = np.where(is_labelled, parts_by_time(times, is_labelled), -1)
    else:
        return {"y": y}, task, classes
    return {"y": y} | {name: parts == i for i, name in enumerate(MASKS)}, task, classes


def _first_times(
    nodes: Table | None, edges: Table, network: Network, options: TableOptions
) -> np.ndarray:
    """Each node's own time, or else that of its first edge. NaN for none."""
    times, name = np.full(len(network.ids), np.nan), key(options.time)
    if nodes is not None and (name in nodes.columns or name not in edges.columns):
        times[: len(nodes)] = read_times(nodes, options, may_be_empty=True)[0]
        return times
    of_edges = read_times(edges, options)[0]
    for end in network.edges:
        np.fmin.at(times, end[end >= 0], of_edges[end >= 0])
    return times

"""Nodes or graphs as the rows of a task: their labels, and their split."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from ...errors import InputError
from ..labels import Labels, Split
from ..splits import parts_by_time
from . import labels
from .given import GivenLabels
from .node_ids import Network, filled_text, graph_of_key
from .options import TableOptions
from .table import Table, key, rows_of, without_point
from .times import read_times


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
    if (header := options.split_column) is not None:
        parts = by_row(header, labels.read_parts(owner, header))
    elif options.time is not None:
        times = _first_times(nodes, edges, network, options)
        if graphs is not None:
            times = pd.Series(times).groupby(graphs.of_nodes).min().to_numpy()
        is_labelled = found.is_labelled.numpy()
        if (is_lost := is_labelled & np.isnan(times)).any():
            raise InputError(f"--time: {ids[is_lost].tolist()[0]!r} has a label, but no time")
        parts = np.where(is_labelled, parts_by_time(times, is_labelled), -1)
    else:
        return found
    splits = [Split._make(torch.from_numpy(np.flatnonzero(parts == i)) for i in range(3))]
    return replace(found, splits=splits if given is None else given.splits(splits, found))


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

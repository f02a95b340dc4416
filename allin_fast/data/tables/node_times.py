"""--time for labels on nodes or graphs: when each came to be, and which are for training."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from ...errors import InputError
from ..graph_data import GraphData
from ..labels import Labels
from .node_ids import Network
from .options import TableOptions
from .schema import Schema
from .table import Table, key
from .timeline import Timeline
from .times import read_times


class NodeTimes(NamedTuple):
    of_nodes: np.ndarray  # its own, or else that of its first edge. NaN for none
    of_edges: np.ndarray | None  # for each row of their table
    schema: Schema  # with the clocks

    @staticmethod
    def read(
        nodes: Table | None, edges: Table, network: Network, options: TableOptions, schema: Schema
    ) -> "NodeTimes":
        """A saved schema's clocks say which tables have times."""
        name, times = key(options.time), np.full(len(network.ids), np.nan)
        node_clock, clock, of_edges = schema.node_clock, schema.clock, None
        is_new = node_clock is None and clock is None
        if (clock or (is_new and name in edges.columns)) and len(edges):
            of_edges, clock = read_times(edges, options, clock)
            for end in network.edges:
                np.fmin.at(times, end[end >= 0], of_edges[end >= 0])
        has_own = is_new and nodes is not None and (name in nodes.columns or clock is None)
        if nodes is not None and (node_clock or has_own):
            own, node_clock = read_times(nodes, options, node_clock, may_be_empty=True)
            times[: len(nodes)] = np.where(np.isnan(own), times[: len(nodes)], own)
        elif clock is None:
            edges.find(str(options.time), "--time")
        if clock and node_clock and clock.kind != node_clock.kind:
            raise InputError(f"--time: {options.time!r} has dates in one table, and numbers in one")
        return NodeTimes(times, of_edges, replace(schema, clock=clock, node_clock=node_clock))

    def of_graphs(self, graph_of: np.ndarray, network: Network) -> np.ndarray:
        """A model sees a graph whole, so its time is that of its last node or edge."""
        times = pd.Series(self.of_nodes).groupby(graph_of).max().to_numpy(copy=True)
        if self.of_edges is not None:
            is_known = network.edges[0] >= 0
            np.fmax.at(times, graph_of[network.edges[0, is_known]], self.of_edges[is_known])
        return times

    def timeline(
        self, times: np.ndarray, labels: Labels, ids: np.ndarray, options: TableOptions
    ) -> Timeline:
        """For the rows of these labels, whose split is the user's own if they have one."""
        is_labelled, parts = labels.is_labelled.numpy(), None
        if (is_lost := is_labelled & np.isnan(times)).any():
            raise InputError(f"--time: {ids[is_lost].tolist()[0]!r} has a label, but no time")
        for split in labels.splits:
            parts = np.full(len(times), -1)
            for part, rows in enumerate(split):
                parts[rows.numpy()] = part
        clock = self.schema.node_clock or self.schema.clock
        assert clock is not None
        found = Timeline.of(times, is_labelled, parts, options, clock)
        return found._replace(parts=np.where(is_labelled, found.parts, -1))

    def added_to(self, graph: GraphData, is_kept: np.ndarray) -> GraphData:
        """An edge is there once both its ends are. A node with no time was always there."""
        times = torch.from_numpy(self.of_nodes).nan_to_num(-torch.inf)
        of_edges = times[graph.edges.index.long()].amax(0)
        if self.of_edges is not None:
            of_edges = of_edges.maximum(torch.from_numpy(self.of_edges[is_kept]))
        return graph.with_nodes(time=times).with_edges(time=of_edges)

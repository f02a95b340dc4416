"""Finding the nodes that a model was fitted on in a later version of their graph."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.stats import rankdata
from torch import Tensor

from ..core import memmap
from ..errors import InputError
from .dataset import Dataset
from .graph_data import GraphData
from .tables.ids import are_counters, hashed, normal_form
from .tables.table import as_text

_SAMPLED_NODES, _SAMPLED_COLUMNS = 256, 16
_KEPT_EDGES, _CORRELATION = 0.3, 0.5  # either shows that the same ids are the same nodes


class KnownNodes(NamedTuple):
    """A node is recognised by its id. Without ids, it is recognised by features that no other node
    has. Failing that, it must keep its row number, and its lowest neighbour or its lack of any."""

    fingerprints: Tensor  # of the ids, or the features as read; 0 where they are not unique
    neighbours: Tensor  # each node's lowest; −1 for none
    train: Tensor
    labels: Tensor  # of those rows
    sample: Tensor | None = None  # with ids: the ranks of a few features among a few nodes
    # The rows whose labels the fit had, and did not learn. None if data's own are not its labels.
    held: Tensor | None = None

    @staticmethod
    def of(dataset: Dataset, train: Tensor) -> "KnownNodes":
        graph, labels, withheld = dataset.graph, dataset.labels.y[train], dataset.labels.withheld
        is_held = (dataset.labels.is_labelled | withheld).index_fill(0, train, False)
        held = None if withheld is True else is_held.nonzero()[:, 0]
        lowest = torch.full((graph.num_nodes,), graph.num_nodes)
        for source, target in _both_ways(graph):
            lowest.scatter_reduce_(0, source, target, "amin")
        lowest[lowest == graph.num_nodes] = -1
        if (ids := graph.nodes.ids) is None:
            return KnownNodes(_fingerprints(graph), lowest, train, labels, held=held)
        sample = _ranked_features(graph, _sampled(graph.num_nodes))
        return KnownNodes(hashed(_spellings(ids)[0]), lowest, train, labels, sample, held)

    def stored(self) -> dict[str, Tensor]:
        return {name: value for name, value in self._asdict().items() if value is not None}

    def labels_in(self, graph: GraphData, allow_new_graph: bool) -> tuple[Tensor, Tensor]:
        """The rows whose labels a model may see, and those labels.

        They are the training nodes, unless this is another graph, and any more that it brings.
        """
        is_recognisable = (self.neighbours >= 0) | (self.fingerprints != 0)
        if (ids := graph.nodes.ids) is None:
            rows = self._by_features_or_edges(graph, is_recognisable)
        else:
            rows = torch.stack([self._matching(hashed(each)) for each in _spellings(ids)])
            rows = rows[0].where(rows[0] >= 0, rows[-1])
        found, problem = int((rows[is_recognisable] >= 0).sum()), None
        if 2 * found < is_recognisable.sum():
            problem = f"has only {found} of the {len(rows)} nodes that the model was fitted on"
        elif ids is not None and not self._are_the_same(graph, rows) and are_counters(ids):
            problem = "has the ids of the model's nodes, but neither their edges nor their features"
        if problem and not allow_new_graph:
            raise InputError(
                f"{graph.name} {problem}. Predictions depend on the whole graph, so pass the old "
                "nodes and the new ones together. For a separate graph, use --allow-new-graph "
                "(allow_new_graph=True)."
            )
        is_found = (rows[self.train] >= 0) & (problem is None)
        stored = rows[self.train][is_found], self.labels[is_found]
        if (given := graph.nodes.labels) is None or graph.nodes.time is not None:
            return stored
        is_given = ~given.isnan().all(1)
        if self.held is not None and problem is None:
            is_given[rows[self.held][rows[self.held] >= 0]] = False
        if not self.labels.is_floating_point():  # of a class that the model has no output for
            is_given &= torch.isin(given[:, 0], self.labels.double())
        order = torch.cat([stored[0], is_given.index_fill(0, stored[0], False).nonzero()[:, 0]])
        labels = given[order].reshape(len(order), *self.labels.shape[1:]).to(self.labels)
        is_kept = ~is_given[stored[0]]
        labels[: len(is_kept)][is_kept] = stored[1][is_kept]
        return order, labels

    def told(self, graph: GraphData, allow_new_graph: bool) -> GraphData:
        """For nodes in time: with the stored labels, where the graph brings none of its own."""
        if graph.nodes.time is None:
            return graph
        rows, stored = self.labels_in(graph, allow_new_graph)
        width = self.labels[:1].numel()
        labels = torch.full((graph.num_nodes, width), torch.nan, dtype=torch.float64)
        labels[rows] = stored.double().reshape(len(rows), width)
        given = graph.nodes.labels
        return graph.with_nodes(
            labels=labels if given is None else labels.where(given.isnan(), given)
        )

    def _matching(self, fingerprints: Tensor) -> Tensor:
        """Each known node's row among these, or −1."""
        now, order = fingerprints.sort()
        at = torch.searchsorted(now, self.fingerprints).clamp(max=len(now) - 1)
        return order[at].where((now[at] == self.fingerprints) & (self.fingerprints != 0), -1)

    def _by_features_or_edges(self, graph: GraphData, is_recognisable: Tensor) -> Tensor:
        count = min(graph.num_nodes, len(self.neighbours))
        lowest, is_alone = (torch.full((graph.num_nodes,), each) for each in (-1, False))
        lowest[:count], is_alone[:count] = self.neighbours[:count], ~is_recognisable[:count]
        for source, _ in _both_ways(graph):
            is_alone[source] = False
        kept = (_has_edge_to(graph, lowest) | is_alone).nonzero()[:, 0]
        matched, rows = self._matching(_fingerprints(graph)), torch.full_like(self.neighbours, -1)
        rows[kept] = kept.where(~torch.isin(kept, matched), -1)
        return matched.where(matched >= 0, rows)

    def _are_the_same(self, graph: GraphData, rows: Tensor) -> bool:
        """Whether the nodes at these rows kept their edges or features, or had none to keep."""
        evidence, lowest = [], torch.full((graph.num_nodes,), -1)
        had_edge = (self.neighbours >= 0) & (rows >= 0) & (rows[self.neighbours] >= 0)
        if had_edge.any() and graph.num_edges:
            lowest[rows[had_edge]] = rows[self.neighbours[had_edge]]
            evidence.append(_has_edge_to(graph, lowest).sum() > _KEPT_EDGES * had_edge.sum())
        sampled = rows[_sampled(len(rows))]
        now = _ranked_features(graph, sampled[sampled >= 0])
        if self.sample is not None and now is not None and now.shape[1] == self.sample.shape[1]:
            then, now = (each - each.mean(0) for each in (self.sample[sampled >= 0], now))
            correlations = (then * now).sum(0) / (then.norm(dim=0) * now.norm(dim=0))
            if not correlations.isnan().all():
                evidence.append(correlations.nanquantile(0.5) > _CORRELATION)
        return not evidence or any(evidence)


def _spellings(ids: np.ndarray) -> list[pd.Series]:
    """The ids in their normal form, and as they are written if that differs."""
    normal, written = normal_form(ids), as_text(ids).str.strip()
    if normal.equals(written):
        return [normal]
    return [normal.mask(normal.duplicated(keep=False), written), written]


def _both_ways(graph: GraphData) -> Iterator[tuple[Tensor, Tensor]]:
    for span in memmap.spans(graph.num_edges, 2):
        source, target = graph.edges.index[:, span].long().contiguous()
        if (is_loop := source == target).any():
            source, target = source[~is_loop], target[~is_loop]
        yield from ((source, target), (target, source))


def _has_edge_to(graph: GraphData, others: Tensor) -> Tensor:
    """For each node, whether an edge joins it to its entry of `others`."""
    found = torch.zeros(graph.num_nodes, dtype=torch.bool)
    for source, target in _both_ways(graph):
        found[source[others[source] == target]] = True
    return found


def _sampled(count: int) -> Tensor:
    return torch.arange(0, count, 1 + count // _SAMPLED_NODES)


def _ranked_features(graph: GraphData, rows: Tensor) -> Tensor | None:
    """Ranks tell nothing of the values, and survive a change of unit."""
    if (x := graph.nodes.x) is None or not x.numel() or not len(rows):
        return None
    found = memmap.taken(x, rows).double().nan_to_num(0).numpy()
    if found.shape[1] > (step := _SAMPLED_COLUMNS):
        found = np.stack([found[:, first::step].sum(1) for first in range(step)], 1)
    return torch.from_numpy(rankdata(found, axis=0)).float()


def _fingerprints(graph: GraphData) -> Tensor:
    if (x := graph.nodes.x) is None or not x.numel():
        return torch.zeros(graph.num_nodes, dtype=torch.int64)
    odd = np.random.RandomState(0).randint(2**62, size=x.shape[1], dtype=np.int64) | 1
    if x.is_sparse:  # the same sums, which wrap around
        (rows, columns), values = x.indices(), (x.values().float() + 0).view(torch.int32)
        sums = rows.new_zeros(len(x)).index_add_(0, rows, values * torch.from_numpy(odd)[columns])
    else:
        bits = ((block.float() + 0).view(torch.int32).numpy() for block in memmap.blocks(x))
        sums = torch.cat([torch.from_numpy(np.einsum("ij,j->i", b, odd)) for b in bits])
    _, inverse, counts = sums.unique(return_inverse=True, return_counts=True)
    return sums * (counts[inverse] == 1)

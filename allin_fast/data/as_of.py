"""What a node sees of a graph as it was at the node's own time, as more features.

If every entry points from a later node to an earlier one, a sparse product is an as-of mean. So a
model needs no edges afterwards, and none of its steps can carry anything back in time.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.memory import require_memory
from ..ops.sparse import SparseMatrix
from .graph_data import GraphData
from .past import Past

_NEAR, _FAR = 6, 10  # the second hop goes by so many latest neighbours, to so many of each's own
_MOST_CLASSES = 32


def label_facts(graph: GraphData, is_of_classes: bool) -> dict[str, Any]:
    """Which labels are averaged and how they are scaled, from the training period."""
    assert graph.nodes.labels is not None
    early = graph.early(graph.nodes.labels)
    counts = early[~early.isnan()].long().bincount() if is_of_classes else torch.zeros(0)
    classes = counts.argsort(descending=True, stable=True)[:_MOST_CLASSES].tolist()
    values = _values(early, classes)
    mean = values.nanmean(0).nan_to_num(0)
    deviation = (values - mean).square().nanmean(0).sqrt().nan_to_num(0)
    return {"classes": classes, "mean": mean.tolist(), "size": (deviation + 1e-12).tolist()}


def _values(labels: Tensor, classes: list[int]) -> Tensor:
    if not classes:
        return labels
    return (labels == torch.tensor(classes)).double().where(~labels.isnan(), torch.nan)


class AsOf:
    """Each edge is two entries, one for each end, which sees the other through it."""

    def __init__(self, graph: GraphData, directed: bool) -> None:
        assert graph.nodes.time is not None
        advice = "Use fewer nodes, or fewer edges."
        needed = 200 * graph.num_edges + 60 * _NEAR * _FAR * graph.num_nodes
        require_memory(needed, f"looking back in {graph.name}", advice)
        self.graph, self.directed, self.born = graph, directed, graph.nodes.time.numpy()
        self.asked = np.where(np.isinf(self.born), np.inf, self.born)
        index = graph.edges.index.long().numpy()
        kept = np.flatnonzero(index[0] != index[1])
        self.edges, self.is_incoming = np.tile(kept, 2), np.arange(2 * len(kept)) < len(kept)
        self.others, self.owners = np.concatenate([index[:, kept], index[::-1, kept]], 1)
        self.times = np.zeros(0) if graph.edges.time is None else graph.edges.time.numpy()
        self.times = self.times[self.edges]
        weights = graph.edges.weight
        self.weights = np.ones(len(self.edges)) if weights is None else weights.numpy()[self.edges]
        self.is_seen = self.times <= self.asked[self.owners]
        # Ties go by the ids, so that the order of the rows changes nothing.
        ties = None if graph.nodes.keys is None else graph.nodes.keys.numpy()[self.others]
        self.past = Past(self.owners, self.times, np.zeros((len(self.edges), 0)), ties)
        self.span = self.past.span(np.arange(graph.num_nodes), self.asked, True)
        self.askers, places = self.past.latest(*self.span, _NEAR)
        self.near = self.others[self.past.order[places]]

    def with_means(self, x: Tensor) -> Tensor:
        """x, and its means over neighbours of each kind and way, and over theirs."""
        if x.is_sparse:
            means = [torch.sparse.mm(each.to_tensor(), x) for each in self._means()]
            return torch.cat([x, *means], 1).coalesce()
        return torch.cat([x, *(each.times(x, "torch") for each in self._means())], 1)

    def labels(self, facts: dict[str, Any]) -> Tensor:
        """The mean known label of neighbours, of theirs, and of the node's own categories."""
        graph, schema = self.graph, self.graph.schema
        assert schema is not None and graph.nodes.labels is not None
        values = _values(graph.nodes.labels, facts["classes"]).numpy()
        values = ((values - facts["mean"]) / facts["size"]).clip(-1e3, 1e3)
        is_known = ~np.isnan(values).all(1) & np.isfinite(self.born)
        is_known &= self.born <= (np.inf if schema.until is None else schema.until)
        # Strictly after that, so that no node ever sees its own label.
        values, known = np.nan_to_num(values), np.nextafter(self.born + schema.delay, np.inf)

        def shrunk(past: Past, keys: np.ndarray, times: np.ndarray) -> np.ndarray:
            start, stop = past.span(keys, times, True)
            recent = np.maximum(start, stop - _FAR)
            return np.hstack(
                [past.totals(start, s, stop) / (1 + stop - s)[:, None] for s in (start, recent)]
            )

        others = self.others[told := is_known[self.others]]
        past = Past(self.owners[told], np.maximum(self.times[told], known[others]), values[others])
        blocks = [shrunk(past, np.arange(graph.num_nodes), self.asked)]
        blocks.append(self._pooled(shrunk(past, self.near, self.asked[self.askers])))
        for codes in () if graph.nodes.codes is None else graph.nodes.codes.values.numpy().T:
            told = is_known & (codes >= 0)
            blocks.append(shrunk(Past(codes[told], known[told], values[told]), codes, self.asked))
        return torch.from_numpy(np.hstack(blocks))

    def structure(self, attr: Tensor | None) -> Tensor:
        """Degrees, the time since the latest edge, and the mean of the edges' features."""
        count, (start, stop) = self.graph.num_nodes, self.span
        columns = [
            np.log1p(np.bincount(self.owners[way], weights[way], count))
            for way in self._ways()
            for weights in (np.ones(len(way)), self.weights)[
                : 1 + (self.graph.edges.weight is not None)
            ]
        ]
        with np.errstate(invalid="ignore"):
            waited = np.where(stop > start, self.asked - self.past.times[stop - 1], 0)
        columns.append(np.log1p(np.nan_to_num(waited, nan=0, posinf=0)))
        start, stop = self.past.span(self.near, self.asked[self.askers], True)
        found = np.column_stack([*columns, self._pooled(np.log1p(stop - start)[:, None])])
        blocks = [torch.from_numpy(found)]
        for way in self._ways() if attr is not None else ():
            assert attr is not None
            shape = count, len(attr)
            means = _mean_matrix(self.owners[way], self.edges[way], self.weights[way], shape)
            blocks.append(means.times(attr.float(), "torch").double())
        return torch.cat(blocks, 1)

    def _pooled(self, of_near: np.ndarray) -> np.ndarray:
        sums = np.zeros((self.graph.num_nodes, of_near.shape[1]))
        np.add.at(sums, self.askers, of_near)
        return sums / np.bincount(self.askers, minlength=len(sums)).clip(1)[:, None]

    def _ways(self) -> list[np.ndarray]:
        if not self.directed:
            return [self.is_seen]
        return [self.is_seen & self.is_incoming, self.is_seen & ~self.is_incoming]

    def _means(self) -> Iterator[SparseMatrix]:
        edges, shape = self.graph.edges, (self.graph.num_nodes,) * 2
        kinds: list[Any] = [True]
        for column in edges.relations.values():
            kinds.append(edges.attr is None or edges.attr[:, column].numpy()[self.edges] > 0)
        for kind in kinds:
            for way in self._ways():
                at = way & kind
                yield _mean_matrix(self.owners[at], self.others[at], self.weights[at], shape)
        spans = self.past.span(self.near, self.asked[self.askers], True)
        through, places = self.past.latest(*spans, _FAR)
        askers, far = self.askers[through], self.others[self.past.order[places]]
        through, askers, far = (each[askers != far] for each in (through, askers, far))
        yield _mean_matrix(askers, far, 1 / np.bincount(through)[through], shape)


def _mean_matrix(
    rows: np.ndarray, columns: np.ndarray, weights: np.ndarray, shape: tuple[int, int]
) -> SparseMatrix:
    shares = weights / np.bincount(rows, weights, shape[0]).clip(1e-300)[rows]
    entries = torch.from_numpy(rows), torch.from_numpy(columns), torch.from_numpy(shares).float()
    return SparseMatrix.from_entries(*entries, shape)

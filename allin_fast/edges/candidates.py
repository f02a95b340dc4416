"""The few targets of each source that are worth scoring."""

from functools import cached_property

import numpy as np
import torch
from torch.nn.functional import normalize

from allin_kernels.cpu.runtime import run

from . import walks
from .products import Links
from .snapshot import Snapshot

_FEWEST, _MOST, _ALL = 40, 200, 2_000_000  # from a source's walk; from those of all the nodes
_CELL_NODES, _BLOCK_ROWS = 2048, 1024


class Candidates:
    """Nodes that the source's walk visits most, popular nodes, nodes with like features, and
    where links repeat, its latest partners."""

    def __init__(self, snapshot: Snapshot, least: int = 0, new_only: bool = False) -> None:
        """Each source gets `least` or more, if it has so many targets."""
        self.snapshot, self.least, self.new_only = snapshot, least, new_only
        self.most = max(2 * least, int(np.clip(_ALL / snapshot.links.count, _FEWEST, _MOST)))

    def of(self, sources: np.ndarray) -> np.ndarray:
        """[2, pairs], sorted, all of them open."""
        snapshot, sides = self.snapshot, self.snapshot.sides
        near, budget = np.full((len(sources), self.most), -1), snapshot.view.budget
        graph = snapshot.links.rows, budget, snapshot.present.rows, sides.of, sides.allowed
        run(walks.nearest, len(sources), walks.COST * budget * len(sources), sources, *graph, near)
        is_short = (near >= 0).sum(1) < self.least
        by = snapshot.recent if snapshot.repeats else None
        found = [_as_pairs(sources, near), popular(snapshot, sources, self.most // 8, by, True)]
        found.append(popular(snapshot, sources[is_short], self.least, by, True))
        if snapshot.repeats is not None:
            found.append(snapshot.repeats.partners(sources, self.most))
        if snapshot.x is not None:
            found.append(_as_pairs(sources, self._alike[sources]))
        pairs = np.concatenate(found, 1)
        return Links(
            pairs[:, is_open(snapshot, pairs, self.new_only)], snapshot.links.count, False
        ).pairs

    @cached_property
    def _alike(self) -> np.ndarray:
        """[n, k]: by the cosine of features, among nodes that are nearest to the same pivot."""
        assert self.snapshot.x is not None
        x, sides = normalize(self.snapshot.x), self.snapshot.sides
        pivots = x[::_CELL_NODES]
        cells = torch.cat([(block @ pivots.T).argmax(1) for block in x.split(_BLOCK_ROWS)])
        out, sizes = np.full((len(x), self.most // 8), -1), cells.bincount().tolist()
        for cell in cells.argsort(stable=True).split(sizes):
            for targets in cell.split(4 * _CELL_NODES):  # many nodes may have the same features
                for rows in targets.split(_BLOCK_ROWS):
                    is_allowed = sides.allowed[sides.of[rows.numpy()]][:, sides.of[targets.numpy()]]
                    cosines = (x[rows] @ x[targets].T).masked_fill_(
                        torch.from_numpy(~is_allowed), -2
                    )
                    best = cosines.topk(min(out.shape[1], len(targets))).indices
                    out[rows.numpy(), : best.shape[1]] = targets[best].numpy()
        return out


def is_open(snapshot: Snapshot, pairs: np.ndarray, new_only: bool = False) -> np.ndarray:
    """Whether each pair could be a link to come."""
    is_allowed = snapshot.sides.allow(pairs)
    return (
        is_allowed
        if snapshot.repeats and not new_only
        else is_allowed & ~snapshot.present.has(pairs)
    )


def popularity(snapshot: Snapshot) -> np.ndarray:
    """The links that lead to each node."""
    links = snapshot.present if snapshot.view.with_edges else snapshot.links
    return np.bincount(links.pairs[1], minlength=links.count)


def popular(
    snapshot: Snapshot,
    sources: np.ndarray,
    most: int,
    counts: np.ndarray | None = None,
    new_only: bool = False,
) -> np.ndarray:
    """[2, pairs]: each source's `most` open targets of the highest `counts`, or degree."""
    sides, found = snapshot.sides, [np.zeros((2, 0), np.int64)]
    counts = popularity(snapshot) if counts is None else counts
    for side in np.unique(sides.of[sources]):
        own, targets = sources[sides.of[sources] == side], sides.targets[side]
        targets = targets[np.argsort(-counts[targets], kind="stable")]
        tried = np.minimum(most + 1 + snapshot.present.degrees[own], len(targets))
        repeated = own.repeat(tried)
        pairs = np.stack([repeated, targets[ranks_within(repeated)]])
        pairs = pairs[:, is_open(snapshot, pairs, new_only)]
        found.append(pairs[:, ranks_within(pairs[0]) < most])
    return np.concatenate(found, 1)


def ranks_within(groups: np.ndarray) -> np.ndarray:
    """0, 1, … along each run of equal values."""
    places = np.arange(len(groups))
    return places - np.maximum.accumulate(places * (np.diff(groups, prepend=-1) != 0))


def best(pairs: np.ndarray, scores: np.ndarray, most: int) -> np.ndarray:
    """The places of each source's `most` best pairs, in order. Of equals, the earlier is first."""
    order = np.lexsort((-scores, pairs[0]))
    return order[ranks_within(pairs[0, order]) < most]


def _as_pairs(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.stack([sources.repeat((targets >= 0).sum(1)), targets[targets >= 0]])

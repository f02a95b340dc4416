"""Lists for sources that have no edge yet, of which the trees have never seen the like."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch.nn.functional import normalize

from .candidates import best
from .snapshot import Snapshot

_PEERS, _PRIOR, _BLOCK = 25, 2.0, 256  # recent popularity counts as so many more peers


def first_lists(
    snapshot: Snapshot, sources: np.ndarray, linked: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """[2, pairs], best first, and the share of a source's peers that have each target.

    `linked` are the nodes that could be peers. A source past the graph's nodes has no features.
    Without any, all of `linked` are its peers, and recent links count for more.
    """
    links, x = snapshot.present, snapshot.x
    has = csr_array((np.ones(len(links.keys)), *links.rows[::-1]), (links.count,) * 2)[linked]
    is_target = np.bincount(has.indices, minlength=links.count) > 0
    recent = snapshot.recent * is_target
    prior = (recent / max(1e-300, recent.sum()) * has.nnz / max(1, len(linked))).clip(max=1)
    top = np.argsort(-prior, kind="stable")[: min(most, is_target.sum())]
    found = []
    for block in np.array_split(sources, max(1, -(-len(sources) // _BLOCK))):
        votes, voters = csr_array((len(block), links.count)), np.zeros(len(block))
        if x is not None and (rows := np.flatnonzero(block < links.count)).size:
            cosines = normalize(x[torch.from_numpy(block[rows])]) @ normalize(x[linked]).T
            peers = cosines.topk(min(_PEERS, len(linked))).indices.numpy()
            entries = np.ones(peers.size), (rows.repeat(peers.shape[1]), peers.ravel())
            votes, voters[rows] = (
                csr_array(entries, (len(block), len(linked))) @ has,
                peers.shape[1],
            )
        places = np.arange(len(block)).repeat(len(top)), np.tile(top, len(block))
        votes = (votes + csr_array((np.full(len(places[0]), 1e-300), places), votes.shape)).tocoo()
        pairs = np.stack([block[votes.row], votes.col])
        shares = (votes.data + _PRIOR * prior[votes.col]) / (voters[votes.row] + _PRIOR)
        found.append((pairs[:, kept := best(pairs, shares, most)], shares[kept]))
    return np.concatenate([each[0] for each in found], 1), np.concatenate([e[1] for e in found])

"""Hashed Weisfeiler-Lehman subtrees (Shervashidze et al. 2011), as in molecular fingerprints."""

import torch
from torch import Tensor

from ...data.graph_data import GraphData

_ROUNDS, _BINS = 2, 1024


def subtree_counts(graphs: GraphData, owner: Tensor) -> Tensor:
    """[graphs, bins]. A node begins with its degree and the columns in which it has a 1."""
    assert graphs.ptr is not None and graphs.nodes.x is not None
    source, target = graphs.edges.index
    bonds = 0 if graphs.edges.attr is None else _ones(graphs.edges.attr)
    colours = [_mixed(_ones(graphs.nodes.x) + target.bincount(minlength=len(owner)))]
    for _ in range(_ROUNDS):
        messages = _mixed(colours[-1][source] + bonds)
        colours.append(_mixed(colours[-1].index_add(0, target, messages)))
    cells = (owner * _BINS + torch.stack(colours) % _BINS).flatten()
    return cells.bincount(minlength=(len(graphs.ptr) - 1) * _BINS).view(-1, _BINS).float()


def _ones(features: Tensor) -> Tensor:
    rows, columns = (features == 1).nonzero().T
    return rows.new_zeros(len(features)).index_add_(0, rows, _mixed(columns))


def _mixed(values: Tensor) -> Tensor:
    """Scrambles 64-bit integers, which wrap around. Saved models depend on these constants."""
    for _ in range(2):
        values = (values + 1) * 0x2545F4914F6CDD1D
        values = values ^ (values >> 29)
    return values

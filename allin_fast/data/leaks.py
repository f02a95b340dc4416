"""Noticing a feature that gives the label away."""

import logging
from collections.abc import Sequence

import torch
from torch import Tensor

from ..core.memmap import taken
from ..core.messages import abridged
from .dataset import Dataset
from .labels import Split
from .links import keys_of

_LEAST_ROWS, _CELLS = 20, 4 * 10**6
log = logging.getLogger(__name__)


def notice_copies_of_the_label(dataset: Dataset) -> None:
    """A copy has one value for each class, or rises or falls with the label's values."""
    if (
        dataset.level == "node"
        and (x := dataset.graph.nodes.x) is not None
        and x.is_floating_point()
    ):
        names = [repr(each.name) for each in dataset.graph.nodes.features]
        names = names or [f"x[:, {i}]" for i in range(x.shape[1])]
        _notice(dataset, x, dataset.labels.is_labelled.nonzero()[:, 0], names, "--ignore")


def notice_edge_leaks(dataset: Dataset, split: Split) -> None:
    """A copy among the edges' own columns, or test edges with a twin to be learned from."""
    keys = keys_of(dataset.graph.edges.index, dataset.graph.num_nodes)
    twins = int(torch.isin(keys[split.test], keys[split.train]).sum())
    if twins and dataset.graph.edges.time is None:
        log.warning(
            "%d test edges join the same two nodes as a training edge. If they repeat its label, "
            "the scores are too good.",
            twins,
        )
    if dataset.graph.edges.attr is not None:
        names = [repr(each.name) for each in dataset.graph.edges.features]
        _notice(dataset, dataset.graph.edges.attr, split.train, names, "--ignore, or --history")


def _notice(dataset: Dataset, x: Tensor, rows: Tensor, names: Sequence[str], flags: str) -> None:
    rows = rows[:: 1 + len(rows) * x.shape[1] // _CELLS]
    x, is_copy = taken(x, rows), torch.zeros(len(names), dtype=torch.bool)
    for y in dataset.labels.y[rows].reshape(len(rows), -1).T[:8] if len(rows) else ():
        y, order = y.sort()
        y, order = y[~y.isnan()], order[~y.isnan()]
        steps, is_tie = x[order].diff(dim=0), y.diff() == 0
        if (int(is_tie.sum()) if dataset.labels.task == "classes" else len(y)) < _LEAST_ROWS:
            continue
        is_function = (steps[is_tie] == 0).all(0) & (steps != 0).any(0)
        if dataset.labels.task == "regression":
            is_function &= (steps[~is_tie] > 0).all(0) | (steps[~is_tie] < 0).all(0)
        else:  # a class of one row would be told by any column that is 0 elsewhere
            is_function &= (x != x.median(0).values).sum(0) > 5
        is_copy |= is_function
        if dataset.level == "edge" and int((~is_tie).sum()) == 1:  # two classes, cut from a column
            low, high = x[order[y == y[0]]], x[order[y != y[0]]]
            is_apart = (low.amax(0) < high.amin(0)) | (low.amin(0) > high.amax(0))
            is_copy |= is_apart & (min(len(low), len(high)) > 5)
    if is_copy.any():
        found = dict.fromkeys(names[i] for i in is_copy.nonzero()[:, 0].tolist())
        log.warning(
            "%s seems to be a copy of the label, which would make the scores too good. If it is "
            "not known before the label is, leave it out (%s).",
            abridged(list(found), 5),
            flags,
        )
